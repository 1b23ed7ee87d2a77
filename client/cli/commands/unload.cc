#include <set>

#include "client/cli/commands/all.h"
#include "client/cli/rpc/daemon.h"
#include "client/cli/terminal/output.h"
#include "client/cli/views/json.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

constexpr const char* kUnloadDetails =
    R"(The name is free at once. Processes that use the model are not disturbed:
its memory stays, and counts against the budget, until the last one is gone.

--all also ends every load that is queued, under way or failed.

Examples:
  weightctl unload gpt2
  weightctl unload --all)";

std::set<std::string> NamesIn(const v1::GetStatusResponse& status) {
  std::set<std::string> names;
  for (const v1::Model& model : status.models()) names.insert(model.name());
  for (const v1::PendingLoad& load : status.loading()) names.insert(load.name());
  for (const v1::FailedLoad& load : status.failed()) names.insert(load.name());
  names.erase("");  // A load that has not found its name yet.
  return names;
}

class Unload final : public Command {
 public:
  Help help() const override { return {"unload", "Stop serving a model", kUnloadDetails}; }

  void Declare(Arguments& arguments) override {
    arguments.Optional("MODEL", model_, "The model's name");
    arguments.Flag("--all", all_, "Every model");
    arguments.Flag("--json", json_, "Print JSON");
  }

  Status Run(const Globals& globals) const override {
    if (all_ != model_.empty()) return Fail(Code::kInvalid, "give either a MODEL or --all");
    const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kChange));
    v1::UnloadResponse total;
    for (const std::string& name : all_ ? NamesIn(TRY(daemon.GetStatus(""))) : std::set{model_}) {
      const Result<v1::UnloadResponse> response = daemon.Unload(name);
      if (!response.ok() && all_ && response.error().code == Code::kNotFound) continue;
      const bool in_use = TRY(response).still_in_use();
      total.set_still_in_use(total.still_in_use() || in_use);
      if (json_) continue;
      TRY(Print(fmt::format("Unloaded {}{}\n", Printable(name),
                            in_use ? "; it is still in use, so its memory is not free yet" : "")));
    }
    return json_ ? Print(JsonLine(total)) : Status();
  }

 private:
  bool all_ = false;
  std::string model_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> UnloadCommand() { return std::make_unique<Unload>(); }

}  // namespace weightd::cli
