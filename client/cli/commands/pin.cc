#include "client/cli/commands/all.h"
#include "client/cli/rpc/daemon.h"
#include "client/cli/terminal/output.h"
#include "client/cli/views/json.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

constexpr Help kPin = {
    "pin", "Keep all of a model in memory, and never evict it",
    R"(Returns when the model is warm. Refused if the budget cannot guarantee all of it.

Example:
  weightctl pin gpt2)"};

constexpr Help kUnpin = {"unpin", "Let a pinned model share the budget again",
                         R"(Tensors that were loaded with --hot stay guaranteed.

Example:
  weightctl unpin gpt2)"};

class Pin final : public Command {
 public:
  explicit Pin(bool pin) : pin_(pin) {}

  Help help() const override { return pin_ ? kPin : kUnpin; }

  void Declare(Arguments& arguments) override {
    arguments.Required("MODEL", model_, "The model's name");
    arguments.Flag("--json", json_, "Print JSON");
  }

  Status Run(const Globals& globals) const override {
    const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kChange));
    const v1::PinResponse response = TRY(daemon.Pin(model_, pin_));
    if (json_) return Print(JsonLine(response));
    return Print(fmt::format("{} {}\n", pin_ ? "Pinned" : "Unpinned", Printable(model_)));
  }

 private:
  const bool pin_;
  std::string model_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> PinCommand() { return std::make_unique<Pin>(true); }
std::unique_ptr<Command> UnpinCommand() { return std::make_unique<Pin>(false); }

}  // namespace weightd::cli
