#include "client/cli/commands/all.h"
#include "client/cli/rpc/daemon.h"
#include "client/cli/terminal/output.h"
#include "client/cli/views/json.h"
#include "client/cli/views/tensor_table.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

using TensorList = v1::ListTensorsResponse;

constexpr const char* kTensorsDetails =
    R"(Shapes are row-major. JSON adds strides, offsets and alignment.
For a model that is split over NUMA nodes, ROWS@NODE says which node holds which rows.

Examples:
  weightctl tensors gpt2 --resident
  weightctl tensors gpt2 'h.?.attn.*' --json)";

class Tensors final : public Command {
 public:
  Help help() const override { return {"tensors", "List a model's tensors", kTensorsDetails}; }

  void Declare(Arguments& arguments) override {
    arguments.Required("MODEL", model_, "The model's name");
    arguments.Optional("GLOB", glob_, "Only names that match: * is any text, ? any one byte");
    arguments.Flag("--resident", resident_,
                   "Show how much of each is in memory; ~ marks an estimate");
    arguments.Flag("--json", json_, "Print JSON");
  }

  Status Run(const Globals& globals) const override {
    const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kRead));
    const TensorList list = TRY(daemon.ListTensors(model_, glob_, resident_));
    if (json_ && resident_) {
      return Print(JsonLine(
          list, {TensorList::kTensorsFieldNumber, TensorList::kResidentEstimatedFieldNumber}));
    }
    if (json_) return Print(JsonLine(list, {TensorList::kTensorsFieldNumber}));
    if (list.tensors().empty() && !glob_.empty()) {
      Tell(fmt::format("No tensor of {} matches {}.\n", Quoted(model_), Quoted(glob_)));
      return {};
    }
    return Print(TensorTable(list.tensors(), list.resident_estimated()));
  }

 private:
  std::string model_;
  std::string glob_;
  bool resident_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> TensorsCommand() { return std::make_unique<Tensors>(); }

}  // namespace weightd::cli
