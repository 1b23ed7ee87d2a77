#include "client/cli/commands/all.h"
#include "client/cli/daemon.h"
#include "client/cli/json.h"
#include "client/cli/output.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

constexpr const char* kUnloadDetails =
    R"(The name is free at once. Processes that use the model are not disturbed:
its memory stays, and counts against the budget, until the last one is gone.

Example:
  weightctl unload gpt2)";

class Unload final : public Command {
 public:
  Help help() const override { return {"unload", "Stop serving a model", kUnloadDetails}; }

  void Declare(Arguments& arguments) override {
    arguments.Required("MODEL", model_, "The model's name");
    arguments.Flag("--json", json_, "Print JSON");
  }

  Status Run(const Globals& globals) const override {
    const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kChange));
    const v1::UnloadResponse response = TRY(daemon.Unload(model_));
    if (json_) return Print(JsonLine(response));
    return Print(fmt::format(
        "Unloaded {}{}\n", Printable(model_),
        response.still_in_use() ? "; it is still in use, so its memory is not free yet" : ""));
  }

 private:
  std::string model_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> UnloadCommand() { return std::make_unique<Unload>(); }

}  // namespace weightd::cli
