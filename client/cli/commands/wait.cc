#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <set>
#include <thread>

#include "client/cli/commands/all.h"
#include "client/cli/rpc/daemon.h"
#include "client/cli/rpc/warming.h"
#include "client/cli/terminal/output.h"
#include "client/cli/views/describe.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

constexpr const char* kWaitDetails =
    R"(A model is warm when it is served, and no load of that name is under way or queued.
An evicted model is warmed first. Fails if the daemon could not load one of them.
Without a model, waits until the daemon is ready, and fails if any of its models did.

It waits for a daemon that is not up yet or that restarts, and for a name that is not
known yet. That suits ExecStartPre= in an engine's unit, and an init container.

Examples:
  weightctl wait
  weightctl wait gpt2 embedder --timeout 10m)";

constexpr std::chrono::milliseconds kFirstPause(10);
constexpr std::chrono::milliseconds kLongestPause(250);
// A daemon that is starting opens its folder and its sockets to its group a moment after it makes
// them.
constexpr std::chrono::seconds kLongestDenial(3);

// What is still waited for, in words. Nothing once the wait is over.
using Obstacle = std::optional<std::string>;

Result<Obstacle> JudgeDaemon(const v1::GetStatusResponse& status) {
  if (!status.ready()) return Obstacle("the daemon is not ready; see `weightctl status`");
  if (status.failed().empty()) return Obstacle();
  std::vector<std::string> names;
  for (const v1::FailedLoad& failed : status.failed()) {
    Complain(fmt::format("{}: {}", Quoted(failed.name()), failed.message()));
    names.push_back(failed.name());
  }
  return Fail(Code::kBadFile, "the daemon is ready, but could not load {}", ListOf(names));
}

class Vigil {
 public:
  Vigil(const Globals& globals, std::span<const std::string> models, std::chrono::seconds timeout)
      : globals_(globals),
        models_(models.begin(), models.end()),
        timeout_(timeout),
        deadline_(timeout.count() == 0 ? os::Deadline::max() : Now() + timeout) {}

  Status Keep() {
    for (auto pause = kFirstPause; Now() < deadline_; pause = std::min(2 * pause, kLongestPause)) {
      const Result<Obstacle> obstacle = Look();
      if (obstacle.ok() && !*obstacle) return {};
      if (obstacle.ok()) {
        reason_ = **obstacle;
      } else {
        TRY(Endure(obstacle.error()));
      }
      std::this_thread::sleep_until(std::min(Now() + pause, deadline_));
    }
    return Fail(Code::kTimeout, "gave up after {}: {}", Duration(timeout_.count()), reason_);
  }

 private:
  static os::Deadline Now() { return std::chrono::steady_clock::now(); }

  // Connects anew each time, and so finds a daemon that has restarted.
  Result<Obstacle> Look() {
    const Result<Daemon> daemon = Daemon::Connect(globals_, Daemon::Intent::kRead, deadline_);
    if (!daemon.ok() && daemon.error().code == Code::kDenied) {
      if (!denied_since_) denied_since_ = Now();
      if (Now() - *denied_since_ < kLongestDenial) return Obstacle(daemon.error().message);
    }
    denied_since_.reset();
    const v1::GetStatusResponse status = TRY(TRY(daemon).GetStatus(""));
    if (models_.empty()) return JudgeDaemon(status);
    Obstacle first;
    for (const std::string& name : models_) {
      const Obstacle obstacle = TRY(JudgeModel(status, name));
      if (!first) first = obstacle;
    }
    // Last, or a model could go idle again while the others load.
    return first ? first : WarmOne(status);
  }

  Result<Obstacle> JudgeModel(const v1::GetStatusResponse& status, const std::string& name) {
    if (const v1::PendingLoad* load = FindNamed(status.loading(), name)) {
      return Obstacle(
          fmt::format("{} is still loading ({})", Quoted(name), Describe(load->progress())));
    }
    const v1::FailedLoad* failed = FindNamed(status.failed(), name);
    if (FindNamed(status.models(), name) != nullptr) {
      if (failed != nullptr) {
        SayOnce(fmt::format("{} is served as it was, because its replacement failed: {}",
                            Quoted(name), failed->message()));
      }
      return Obstacle();
    }
    if (failed != nullptr) {
      return Fail(Code::kBadFile, "{} could not be loaded: {}", Quoted(name), failed->message());
    }
    SayOnce(fmt::format("No model is named {} yet; waiting for one.", Quoted(name)));
    return Obstacle(fmt::format("no model is named {}; see `weightctl status`", Quoted(name)));
  }

  Result<Obstacle> WarmOne(const v1::GetStatusResponse& status) {
    for (const v1::Model& model : status.models()) {
      if (model.state() != v1::Model::STATE_EVICTED || !models_.contains(model.name())) continue;
      if (warmed_.contains(model.name())) {
        return Fail(Code::kNoRoom,
                    "{} was evicted again as soon as it was warm; raise the daemon's budget, so "
                    "that these models fit together",
                    Quoted(model.name()));
      }
      reason_ = fmt::format("{} is still being warmed", Quoted(model.name()));
      TRY(WarmEvicted(model.name(), globals_, deadline_));
      warmed_.insert(model.name());
      return Obstacle(reason_);
    }
    return Obstacle();
  }

  // Passes on an error that waiting cannot mend.
  Status Endure(const Error& error) {
    constexpr std::array kPassing = {Code::kUnavailable, Code::kTimeout, Code::kCancelled};
    if (std::ranges::count(kPassing, error.code) == 0) return error;
    // A call that our own deadline cut short says less than the one before it.
    if (Now() >= deadline_ && !reason_.empty()) return {};
    if (Now() < deadline_) SayOnce("Waiting for the daemon.");
    reason_ = error.message;
    warmed_.clear();
    return {};
  }

  void SayOnce(const std::string& line) {
    if (said_.insert(line).second) Tell(Printable(line) + "\n");
  }

  const Globals& globals_;
  const std::set<std::string> models_;
  const std::chrono::seconds timeout_;
  const os::Deadline deadline_;
  std::string reason_;  // Why the wait is not over.
  std::optional<os::Deadline> denied_since_;
  std::set<std::string> warmed_;
  std::set<std::string> said_;
};

class Wait final : public Command {
 public:
  Help help() const override {
    return {"wait", "Wait until models are warm, or the daemon is ready", kWaitDetails};
  }

  void Declare(Arguments& arguments) override {
    arguments.Optional("MODEL", models_, "The models' names (default: wait for the daemon)");
    arguments.Option("--timeout", "DURATION", timeout_,
                     "Fail after this long, such as 10m (default: 0, which is never)");
  }

  Status Run(const Globals& globals) const override {
    return Vigil(globals, models_, timeout_.value_or(std::chrono::seconds(0))).Keep();
  }

 private:
  std::vector<std::string> models_;
  std::optional<std::chrono::seconds> timeout_;
};

}  // namespace

std::unique_ptr<Command> WaitCommand() { return std::make_unique<Wait>(); }

}  // namespace weightd::cli
