#include "client/cli/attachment.h"
#include "client/cli/commands/all.h"
#include "client/cli/daemon.h"
#include "client/cli/output.h"
#include "common/base/text.h"
#include "common/os/process.h"

namespace weightd::cli {
namespace {

constexpr const char* kDetails =
    R"~(An engine that maps the files at this path shares the warm weights.
An evicted model is warmed first.

Example:
  my-engine --model "$(weightctl path gpt2)")~";

class Path final : public Command {
 public:
  Help help() const override {
    return {"path", "Print the path to give an engine that knows nothing of weightd", kDetails};
  }

  void Declare(Arguments& arguments) override {
    arguments.Required("MODEL", model_, "The model's name");
  }

  Status Run(const Globals& globals) const override {
    const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kRead));
    const v1::GetStatusResponse status = TRY(daemon.GetStatus(model_));
    if (status.models().empty()) {
      return Fail(Code::kNotFound, "{} is not loaded; see `weightctl status`", Quoted(model_));
    }
    if (status.models(0).state() == v1::Model::STATE_EVICTED) TRY(Warm(globals));
    const std::string& path = status.models(0).path();
    return Print((os::TerminalColumns(os::Stream::kOutput) ? Printable(path) : path) + "\n");
  }

 private:
  Status Warm(const Globals& globals) const {
    Tell(fmt::format("{} was evicted; warming it again.\n", Quoted(model_)));
    const Result<Daemon> admin = Daemon::Connect(globals, Daemon::Intent::kChange);
    if (admin.ok()) {
      TRY(admin->Prefetch(model_, {}, /*wait=*/true));
    } else {
      // Only the daemon's user may use admin.sock, but anyone's attach warms a model too.
      TRY(Attach(model_, globals));
    }
    return {};
  }

  std::string model_;
};

}  // namespace

std::unique_ptr<Command> PathCommand() { return std::make_unique<Path>(); }

}  // namespace weightd::cli
