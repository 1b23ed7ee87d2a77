#include "client/cli/commands/all.h"
#include "client/cli/rpc/daemon.h"
#include "client/cli/terminal/output.h"
#include "client/cli/views/json.h"
#include "common/base/size.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

constexpr const char* kPrefetchDetails =
    R"(Reads only what is cold, and returns when it is in memory. The tensors count as used,
so they are favoured when memory is short. An evicted model is warmed again.

Examples:
  weightctl prefetch gpt2
  weightctl prefetch gpt2 wte.weight 'h.0.*' --no-wait)";

class Prefetch final : public Command {
 public:
  Help help() const override {
    return {"prefetch", "Read a model, or some of its tensors, into memory", kPrefetchDetails};
  }

  void Declare(Arguments& arguments) override {
    arguments.Required("MODEL", model_, "The model's name");
    arguments.Optional("GLOB", tensors_, "Tensors' names or globs (default: the whole model)");
    arguments.Flag("--no-wait", no_wait_, "Return as soon as the work is queued");
    arguments.Flag("--json", json_, "Print JSON");
  }

  Status Run(const Globals& globals) const override {
    const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kChange));
    const v1::PrefetchResponse response = TRY(daemon.Prefetch(model_, tensors_, !no_wait_));
    if (json_) return Print(JsonLine(response));
    const std::string what =
        fmt::format("{}: {}, {}", Printable(model_), CountOf(response.tensor_count(), "tensor"),
                    FormatSize(response.bytes()));
    if (no_wait_) return Print(fmt::format("Prefetching {}\n", what));
    const uint64_t cold = response.cold_bytes();
    return Print(fmt::format("Prefetched {}; {} was cold\n", what,
                             cold == 0 ? "nothing" : FormatSize(cold)));
  }

 private:
  std::string model_;
  std::vector<std::string> tensors_;
  bool no_wait_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> PrefetchCommand() { return std::make_unique<Prefetch>(); }

}  // namespace weightd::cli
