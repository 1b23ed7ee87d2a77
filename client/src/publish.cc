#include "client/src/publish.h"

#include <algorithm>
#include <protozero/exception.hpp>
#include <span>
#include <vector>

#include "client/src/tensor.h"
#include "common/base/frame.h"

namespace weightd::client {
namespace {

// Writes tensors to the upload socket. Small and strided ones are gathered first, so that a system
// call carries many; the rest go from where they lie.
class Uploader {
 public:
  Uploader(Conversation& conversation, os::Connection socket, const Pace& pace)
      : conversation_(conversation),
        socket_(std::move(socket)),
        pace_(pace),
        gathered_(kGatheredBytes) {}

  Status Add(const weightd_tensor& tensor) {
    if (tensor.contiguous != 0 && (pace_ || tensor.packed_bytes >= kGatheredBytes / 4)) {
      TRY(Flush());
      return Write({static_cast<const char*>(tensor.data), tensor.packed_bytes});
    }
    for (uint64_t done = 0; done < tensor.packed_bytes && !closed_;) {
      const size_t count = std::min<uint64_t>(tensor.packed_bytes - done, kGatheredBytes - used_);
      TRY(ReadPacked(tensor, done, std::span(gathered_).subspan(used_, count)));
      done += count;
      used_ += count;
      if (used_ == kGatheredBytes) TRY(Flush());
    }
    return {};
  }

  Status Flush() {
    return Write({reinterpret_cast<const char*>(gathered_.data()), std::exchange(used_, 0)});
  }

 private:
  static constexpr size_t kGatheredBytes = 256 * kKiB;

  Status Write(std::string_view bytes) {
    while (!closed_ && !bytes.empty()) {
      const std::string_view ready = pace_ ? bytes.substr(0, TRY(pace_(sent_))) : bytes;
      closed_ = !TRY(conversation_.Upload(socket_, ready));
      sent_ += ready.size();
      bytes.remove_prefix(ready.size());
    }
    return {};
  }

  Conversation& conversation_;
  const os::Connection socket_;
  const Pace& pace_;
  uint64_t sent_ = 0;
  std::vector<std::byte> gathered_;
  size_t used_ = 0;
  bool closed_ = false;  // By the daemon, which is about to say why.
};

Result<std::vector<uint64_t>> AwaitOrder(Conversation& conversation, size_t tensor_count) try {
  const DaemonFrame frame = TRY(conversation.Await(DaemonFrame::Kind::kUpload));
  if (frame.kind != DaemonFrame::Kind::kUpload || conversation.files().size() != 1) {
    return conversation.Malformed();
  }
  std::vector<uint64_t> order = DecodeUpload(frame.body);
  if (order.size() != tensor_count) return conversation.Malformed();
  std::vector<bool> seen(tensor_count);
  for (const uint64_t position : order) {
    if (position >= tensor_count || seen[position]) return conversation.Malformed();
    seen[position] = true;
  }
  return order;
} catch (const protozero::exception&) {
  return conversation.Malformed();
}

Status Upload(std::span<const weightd_tensor> tensors, Conversation& conversation,
              const Pace& pace) {
  const std::vector<uint64_t> order = TRY(AwaitOrder(conversation, tensors.size()));
  Uploader uploader(conversation, TRY(os::Connection::Adopt(conversation.files().front())), pace);
  for (const uint64_t position : order) TRY(uploader.Add(tensors[position]));
  return uploader.Flush();
}

}  // namespace

Status Publish(const Draft& draft, Conversation& conversation, const Pace& pace) {
  if (conversation.is_in_forked_child()) {
    return Fail(Code::kInvalid,
                "a forked child cannot publish its parent's claim; claim after the fork");
  }
  conversation.RestartClock();
  for (const std::string& payload : draft.Offer()) TRY(conversation.Send(Frame(payload)));
  TRY(Upload(draft.tensors(), conversation, pace));
  TRY(conversation.Await(DaemonFrame::Kind::kAttached));
  return {};
}

Status ReportUse(const Attachment& model, uint64_t bytes) {
  const Status sent = model.daemon().connection.Send(Frame(EncodeUse(bytes)), {});
  return sent.ok() ? sent : ExplainFailure(model.daemon().socket, sent.error());
}

}  // namespace weightd::client
