#include "client/cli/rpc/member_load.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>
#include <optional>

#include "client/cli/rpc/reach.h"
#include "client/cli/views/describe.h"
#include "common/base/frame.h"
#include "common/base/text.h"
#include "common/os/interruption.h"
#include "common/os/paths.h"
#include "weightd/v1/attach.pb.h"

namespace weightd::cli {
namespace {

constexpr std::chrono::seconds kLongestSilence(30);
constexpr std::chrono::seconds kLongestFarewell(1);
constexpr std::chrono::milliseconds kInterruptionCheck(50);

os::Deadline After(std::chrono::milliseconds time) {
  return std::chrono::steady_clock::now() + time;
}

// An attach that wants no weights: the kernel closes the descriptors that come with the frames.
class LoadingAttach {
 public:
  explicit LoadingAttach(os::Connection connection) : connection_(std::move(connection)) {}

  // Gives the model's name.
  Result<std::string> Run(const v1::LoadRequest& request, const Daemon::Sink<v1::Progress>& sink) {
    // Merely hanging up would let the load finish.
    const os::Interruption deferred;
    v1::ClientFrame frame;
    frame.mutable_attach()->set_protocol(kAttachProtocol);
    frame.mutable_attach()->set_name(request.name());
    *frame.mutable_attach()->mutable_load() = request;
    TRY(Send(frame));
    for (os::Deadline deadline = After(kLongestSilence); !os::Interruption::IsRequested();) {
      const std::optional<v1::DaemonFrame> answer = TRY(Hear(deadline));
      if (!answer) continue;
      if (answer->has_attached()) return answer->attached().name();
      if (answer->has_progress()) TRY(sink(answer->progress()));
      deadline = After(kLongestSilence);
    }
    return Cancel();
  }

 private:
  Status Send(const v1::ClientFrame& frame) const {
    // A daemon that refuses us may hang up first. Its reason is then waiting to be read.
    const Status sent = connection_.Send(Frame(frame.SerializeAsString()), After(kLongestSilence));
    return sent.ok() || sent.error().code == Code::kUnavailable ? Status() : sent;
  }

  // Waits briefly for the answer: a daemon that found us gone would not read the request.
  Error Cancel() {
    v1::ClientFrame frame;
    frame.mutable_cancel();
    const os::Deadline deadline = After(kLongestFarewell);
    for (bool open = Send(frame).ok(); open && std::chrono::steady_clock::now() < deadline;) {
      open = Hear(deadline).ok();
    }
    return Fail(Code::kCancelled, "the load was cancelled");
  }

  // Returns within moments, with nothing if no frame is complete yet.
  Result<std::optional<v1::DaemonFrame>> Hear(os::Deadline deadline) {
    if (std::optional<v1::DaemonFrame> frame = TRY(TakeFrame())) return frame;
    std::array<char, 16 * kKiB> piece{};
    const Result<size_t> count = connection_.ReceiveSome(std::as_writable_bytes(std::span(piece)),
                                                         After(kInterruptionCheck));
    if (count.ok()) {
      received_.append(piece.data(), *count);
    } else if (count.error().code != Code::kTimeout) {
      return Fail(count.error().code, "{}; its log may say why", count.error().message);
    } else if (std::chrono::steady_clock::now() >= deadline) {
      return Fail(Code::kTimeout,
                  "the daemon has said nothing for {} s; check whether its process is stopped",
                  kLongestSilence.count());
    }
    return TakeFrame();
  }

  Result<std::optional<v1::DaemonFrame>> TakeFrame() {
    std::optional<v1::DaemonFrame> frame;
    FramePrefix prefix{};
    const std::optional<size_t> dropped = os::DropPassedFiles(received_);
    received_.erase(0, dropped.value_or(0));
    if (!dropped || received_.size() < prefix.size()) return frame;
    std::copy_n(received_.begin(), prefix.size(), prefix.begin());
    const uint32_t bytes = TRY(PayloadBytes(prefix, kMaxDaemonFrameBytes));
    if (received_.size() - prefix.size() < bytes) return frame;
    if (!frame.emplace().ParseFromArray(received_.data() + prefix.size(),
                                        static_cast<int>(bytes))) {
      return Fail(Code::kProtocol, "{} sent a malformed frame", os::kAttachSocket);
    }
    received_.erase(0, prefix.size() + bytes);
    if (!frame->has_error()) return frame;
    return Error{static_cast<Code>(frame->error().code()), frame->error().message()};
  }

  os::Connection connection_;
  std::string received_;
};

Status RequireSource(const v1::Model& model, const v1::Source& wanted) {
  const v1::Source& served = model.source();
  std::error_code unknown;
  const bool same_place =
      (served.location() == wanted.location() && served.cache_dir() == wanted.cache_dir()) ||
      std::filesystem::equivalent(served.location(), wanted.location(), unknown);
  if (same_place && served.variant() == wanted.variant() && served.raw() == wanted.raw() &&
      std::ranges::equal(served.exclude(), wanted.exclude()))
    return {};
  return Fail(Code::kConflict,
              "{} is already loaded from {}, and only an operator (the daemon's user or root) can "
              "replace a model; choose another --name",
              Quoted(model.name()), Quoted(Describe(served)));
}

}  // namespace

Result<v1::Model> LoadAsMember(const Globals& globals, const v1::LoadRequest& request,
                               const Daemon::Sink<v1::Progress>& sink) {
  const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kRead));
  const v1::GetStatusResponse before = TRY(daemon.GetStatus(""));
  // The attach would warm that model in vain, if it is evicted.
  if (const v1::Model* taken = FindNamed(before.models(), request.name())) {
    TRY(RequireSource(*taken, request.source()));
  }

  os::Connection connection = TRY(ReachForAttaching(globals, After(kLongestSilence)));
  const std::string name = TRY(LoadingAttach(std::move(connection)).Run(request, sink));
  const v1::GetStatusResponse after = TRY(daemon.GetStatus(name));
  if (after.models().empty()) {
    return Fail(Code::kConflict, "{} was unloaded as soon as it was loaded", Quoted(name));
  }
  v1::Model model = after.models(0);
  TRY(RequireSource(model, request.source()));
  if (FindNamed(before.models(), name) != nullptr) {
    v1::Note& note = *model.add_notes();
    note.set_topic("access");
    note.set_message("it was loaded already, and keeps its options: only an operator changes them");
  }
  return model;
}

}  // namespace weightd::cli
