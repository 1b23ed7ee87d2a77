#include "client/cli/commands/all.h"
#include "client/cli/rpc/daemon.h"
#include "client/cli/terminal/output.h"
#include "client/cli/views/json.h"
#include "common/base/size.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

constexpr const char* kEvictDetails =
    R"(The model stays known, and the next attach, `prefetch` or `path` warms it again.
Refused for a model that is pinned, has clients or cannot be rebuilt from its source,
and for a copy that is in use.

Example:
  weightctl evict gpt2)";

class Evict final : public Command {
 public:
  Help help() const override {
    return {"evict", "Free a model's memory, and keep its name", kEvictDetails};
  }

  void Declare(Arguments& arguments) override {
    arguments.Required("MODEL", model_, "The model's name");
    arguments.Flag("--json", json_, "Print JSON");
  }

  Status Run(const Globals& globals) const override {
    const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kChange));
    const v1::EvictResponse response = TRY(daemon.Evict(model_));
    if (json_) return Print(JsonLine(response));
    return Print(fmt::format("Evicted {}: {} of the budget freed\n", Printable(model_),
                             FormatSize(response.freed_bytes())));
  }

 private:
  std::string model_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> EvictCommand() { return std::make_unique<Evict>(); }

}  // namespace weightd::cli
