#include "daemon/memory/upload_supply.h"

#include <algorithm>
#include <chrono>

namespace weightd::memory {

Status UploadSupply::Read(Extent extent, std::byte* into, const Job& job) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds kLongestSilence{30};
  constexpr std::chrono::milliseconds kCancellationPeriod{100};

  std::span<std::byte> rest(into, extent.range.bytes);
  if (extent.range.offset < header_.size()) {
    rest =
        rest.subspan(header_.copy(reinterpret_cast<char*>(into), rest.size(), extent.range.offset));
  }
  for (Clock::time_point heard = Clock::now(); !rest.empty();) {
    if (job.cancelled) return Fail(Code::kCancelled, "cancelled");
    const Result<size_t> count = upload_.ReceiveSome(rest, Clock::now() + kCancellationPeriod);
    if (count.ok()) {
      rest = rest.subspan(*count);
      heard = Clock::now();
    } else if (count.error().code != Code::kTimeout) {
      return Fail(Code::kProtocol, "the upload ended {} short of what was offered",
                  FormatSize(checkpoint_.Bytes() - done_bytes_ - extent.range.bytes + rest.size()));
    } else if (Clock::now() - heard > kLongestSilence) {
      return Fail(Code::kTimeout, "the publisher sent nothing for {} s", kLongestSilence.count());
    }
  }
  done_bytes_ += extent.range.bytes;
  return {};
}

}  // namespace weightd::memory
