#include "common/os/scatter.h"

#include <sys/uio.h>

#include <algorithm>
#include <climits>
#include <vector>

#include "common/os/linux/posix.h"

namespace weightd::os {

Result<uint64_t> ReadScattered(const File& file, uint64_t offset,
                               std::span<const std::span<std::byte>> buffers) {
  std::vector<iovec> vectors;
  vectors.reserve(buffers.size());
  for (const std::span<std::byte> buffer : buffers) {
    if (!buffer.empty()) vectors.push_back({buffer.data(), buffer.size()});
  }
  uint64_t done = 0;
  for (std::span<iovec> rest = vectors; !rest.empty();) {
    const auto batch = static_cast<int>(std::min<size_t>(rest.size(), IOV_MAX));
    const ssize_t count = RetryInterrupted([&] {
      return preadv(file.handle().get(), rest.data(), batch, static_cast<off_t>(offset + done));
    });
    if (count < 0) return SystemError("read it");
    if (count == 0) break;
    done += count;
    // A read may stop in the middle of a buffer.
    for (size_t left = count; left > 0;) {
      iovec& next = rest.front();
      const size_t filled = std::min(left, next.iov_len);
      next = {static_cast<std::byte*>(next.iov_base) + filled, next.iov_len - filled};
      if (next.iov_len == 0) rest = rest.subspan(1);
      left -= filled;
    }
  }
  return done;
}

}  // namespace weightd::os
