#include "client/src/attach.h"

#include <algorithm>
#include <chrono>
#include <protozero/exception.hpp>
#include <tuple>

#include "client/src/frame_reader.h"
#include "client/src/messages.h"
#include "common/base/frame.h"
#include "common/base/text.h"
#include "common/os/paths.h"

namespace weightd::client {
namespace {

using Clock = std::chrono::steady_clock;
using Kind = DaemonFrame::Kind;

constexpr std::chrono::seconds kLongestCancel{1};

class Conversation {
 public:
  Conversation(const Request& request, Clock::time_point start, Attachment& model)
      : request_(request), start_(start), model_(model), reader_(connection()) {}

  Status Run() {
    // A daemon that refuses us may hang up first. Its reason is then waiting to be read.
    const Status sent = connection().Send(request_.frame, NextDeadline());
    if (!sent.ok() && sent.error().code != Code::kUnavailable) return Explain(sent.error());
    while (true) {
      const Result<DaemonFrame> frame = reader_.Next(NextDeadline());
      if (!frame.ok()) return Explain(frame.error());
      TRY(Accept(*frame));
      if (frame->kind == Kind::kAttached) return {};
    }
  }

 private:
  const os::Connection& connection() const { return model_.daemon().connection; }

  os::Deadline NextDeadline() const {
    return request_.timeout ? start_ + *request_.timeout : Clock::now() + kLongestSilence;
  }

  Error Explain(const Error& error) const {
    const std::filesystem::path& socket = model_.daemon().socket;
    if (error.code != Code::kTimeout || !request_.timeout) return ExplainFailure(socket, error);
    return Fail(Code::kTimeout, "timed out after {} ms waiting for the daemon at {}{}",
                request_.timeout->count(), Quoted(socket.string()),
                loading_ ? "; the load goes on, so attach again later" : "");
  }

  Status Accept(const DaemonFrame& frame) {
    switch (frame.kind) {
      case Kind::kError:
        return DecodeFailure(frame.body);
      case Kind::kProgress:
        return AcceptProgress(DecodeProgress(frame.body));
      case Kind::kFiles:
        return AcceptFiles(SplitBatch(frame.body));
      case Kind::kTensors:
        return AcceptTensors(SplitBatch(frame.body));
      case Kind::kMetadata:
        model_.AddMetadata(DecodeMetadata(frame.body));
        break;
      case Kind::kAttached:
        return AcceptAttached(DecodeAttached(frame.body));
      case Kind::kPrefetched:
      case Kind::kUnknown:
        break;
    }
    return {};
  }

  Status AcceptProgress(const weightd_progress& progress) {
    loading_ = true;
    if (request_.progress == nullptr || request_.progress(&progress, request_.progress_user) == 0) {
      return {};
    }
    Cancel();
    return Fail(Code::kCancelled, "the progress callback cancelled the load");
  }

  // Waits briefly for the answer: a daemon that found us gone before it read the request would let
  // the load finish.
  void Cancel() {
    const os::Deadline deadline = std::min(NextDeadline(), Clock::now() + kLongestCancel);
    std::ignore = connection().Send(Frame(EncodeCancel()), deadline);
    while (true) {
      const Result<DaemonFrame> frame = reader_.Next(deadline);
      if (!frame.ok() || frame->kind != Kind::kProgress) return;
    }
  }

  Status AcceptFiles(std::span<const std::string_view> entries) {
    const std::span<const os::File> files = reader_.files();
    if (files.size() != entries.size()) {
      return Fail(Code::kProtocol, "the daemon named {} but passed {}",
                  CountOf(entries.size(), "file"), CountOf(files.size(), "descriptor"));
    }
    for (size_t i = 0; i < files.size(); ++i) {
      FileEntry entry = DecodeFile(entries[i]);
      if (request_.lazy) entry.resident.clear();
      TRY(model_.AddFile(entry, files[i], request_.access));
    }
    return {};
  }

  Status AcceptTensors(std::span<const std::string_view> entries) {
    TensorEntry tensor;
    for (const std::string_view entry : entries) {
      DecodeTensor(entry, tensor);
      TRY(model_.AddTensor(tensor));
    }
    return {};
  }

  Status AcceptAttached(const Attached& attached) {
    // A daemon that knows nothing of nodes skips the field, and sends what it has.
    if (request_.node && attached.node != request_.node) {
      return Fail(Code::kUnsupported,
                  "the daemon at {} did not send the replica on node {}; it may be older than "
                  "libweightd {}",
                  Quoted(model_.daemon().socket.string()), *request_.node, WEIGHTD_VERSION);
    }
    return model_.Finish(attached);
  }

  const Request& request_;
  const Clock::time_point start_;
  Attachment& model_;
  FrameReader reader_;
  bool loading_ = false;
};

}  // namespace

Result<std::unique_ptr<weightd_model>> Attach(const Request& request) {
  const Clock::time_point start = Clock::now();
  auto model = std::make_unique<weightd_model>(
      TRY(os::FindDaemon(request.runtime_folders, os::kAttachSocket,
                         start + request.timeout.value_or(kLongestSilence))));
  try {
    TRY(Conversation(request, start, *model).Run());
  } catch (const protozero::exception&) {
    return MalformedFrame(model->daemon().socket);
  }
  return model;
}

}  // namespace weightd::client
