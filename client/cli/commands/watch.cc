#include <fmt/chrono.h>
#include <ctime>
#include "client/cli/commands/all.h"
#include "client/cli/rpc/daemon.h"
#include "client/cli/terminal/output.h"
#include "client/cli/views/describe.h"
#include "client/cli/views/json.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

constexpr const char* kWatchDetails =
    R"(Prints "present" for each model, then "synced", then every change until Ctrl-C.

Examples:
  weightctl watch
  weightctl watch gpt2 --json)";

std::string Line(const v1::Event& event) {
  const std::string line =
      fmt::format("{:%T}  {:<11}  {}  {}", fmt::localtime(std::time(nullptr)),
                  EnumWord(v1::Event::Kind_Name(event.kind())), event.name(), event.detail());
  return Printable(Trim(line)) + "\n";
}

class Watch final : public Command {
 public:
  Help help() const override {
    return {"watch", "Follow loads, unloads and clients as they happen", kWatchDetails};
  }

  void Declare(Arguments& arguments) override {
    arguments.Optional("MODEL", model_, "Only this model, which need not be loaded yet");
    arguments.Flag("--json", json_, "Print one JSON object on each line");
  }

  Status Run(const Globals& globals) const override {
    const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kRead));
    return daemon.Watch(model_, [&](const v1::Event& event) {
      return Print(json_ ? JsonLine(event) : Line(event));
    });
  }

 private:
  std::string model_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> WatchCommand() { return std::make_unique<Watch>(); }

}  // namespace weightd::cli
