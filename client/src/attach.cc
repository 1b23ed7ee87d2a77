#include "client/src/attach.h"

#include <algorithm>
#include <chrono>
#include <protozero/exception.hpp>
#include <tuple>

#include "client/src/messages.h"
#include "common/base/frame.h"
#include "common/base/text.h"
#include "common/os/paths.h"

namespace weightd::client {
namespace {

using Clock = std::chrono::steady_clock;
using Kind = DaemonFrame::Kind;

// A daemon that is loading reports every second, so one this quiet is stuck.
constexpr std::chrono::seconds kLongestSilence{30};
constexpr std::chrono::seconds kLongestCancel{1};

using Bytes = char[];  // NOLINT(modernize-avoid-c-arrays): sized at run time.

// Reads frames, each of which is valid until the next.
class FrameReader {
 public:
  explicit FrameReader(const os::Connection& connection) : connection_(connection) {}

  Result<DaemonFrame> Next(os::Deadline deadline) {
    // Receive looks at the clock only when it has to wait, which a busy daemon never makes it.
    if (Clock::now() >= deadline) return Fail(Code::kTimeout, "timed out");
    files_.clear();
    FramePrefix prefix{};
    TRY(connection_.Receive(std::as_writable_bytes(std::span(prefix)), files_, deadline));
    const uint32_t size = TRY(PayloadBytes(prefix, kMaxDaemonFrameBytes));
    if (size > capacity_) {
      // Not zeroed, so that a length costs no memory until its bytes arrive.
      buffer_ = std::make_unique_for_overwrite<Bytes>(size);
      capacity_ = size;
    }
    TRY(connection_.Receive(std::as_writable_bytes(std::span(buffer_.get(), size)), files_,
                            deadline));
    return DecodeFrame({buffer_.get(), size});
  }

  // The files that came with the frame.
  std::span<const os::File> files() const { return files_; }

 private:
  const os::Connection& connection_;
  std::unique_ptr<Bytes> buffer_;
  uint32_t capacity_ = 0;
  std::vector<os::File> files_;
};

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
    const std::string socket = Quoted(model_.daemon().socket.string());
    if (error.code != Code::kTimeout) return Fail(error.code, "{}: {}", socket, error.message);
    if (!request_.timeout) {
      return Fail(Code::kTimeout, "the daemon at {} has said nothing for {} s; see its log", socket,
                  kLongestSilence.count());
    }
    return Fail(Code::kTimeout, "timed out after {} ms waiting for the daemon at {}{}",
                request_.timeout->count(), socket,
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
        return model_.Finish(DecodeAttached(frame.body));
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
    return Fail(Code::kProtocol, "{} sent a malformed frame; is it weightd that listens there?",
                Quoted(model->daemon().socket.string()));
  }
  return model;
}

}  // namespace weightd::client
