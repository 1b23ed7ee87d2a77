#include <set>
#include <vector>

#include "client/cli/commands/all.h"
#include "client/cli/rpc/attachment.h"
#include "client/cli/terminal/output.h"
#include "client/cli/terminal/progress_bar.h"
#include "client/cli/terminal/table.h"
#include "client/cli/views/json.h"
#include "client/cli/weights/statistics.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

constexpr const char* kStatsDetails =
    R"(Reads F64, F32, F16, BF16 and the F8 types, and applies a tensor's scale.
MIN, MEAN and MAX are of the finite values. Other tensors are skipped, but their
weights count in the total.

Examples:
  weightctl stats gpt2
  weightctl stats gpt2 '*.bias' --json | jq -r .values.nan_count)";

std::vector<const weightd_tensor*> Matching(const weightd_model* model, std::string_view glob) {
  std::vector<const weightd_tensor*> tensors;
  for (size_t i = 0; i < weightd_tensor_count(model); ++i) {
    const weightd_tensor* tensor = weightd_tensor_at(model, i);
    if (MatchesGlob(glob, {tensor->name, tensor->name_bytes})) tensors.push_back(tensor);
  }
  return tensors;
}

Result<v1::ModelStats> Gather(std::span<const weightd_tensor* const> tensors) {
  ProgressBar bar;
  return GatherStats(tensors,
                     [&](uint64_t done, uint64_t all) { bar.Update("reading", done, all); });
}

std::vector<std::string> StatsRow(const v1::TensorStats& tensor) {
  const std::string count = std::to_string(tensor.weight_count());
  if (!tensor.has_values()) return {tensor.name(), tensor.dtype(), count, "skipped"};
  const v1::ValueStats& values = tensor.values();
  const auto figure = [&](double value) {
    return values.finite_count() == 0 ? "-" : fmt::format("{:.6g}", value);
  };
  return {tensor.name(),
          tensor.dtype(),
          count,
          figure(values.min()),
          figure(values.mean()),
          figure(values.max()),
          std::to_string(values.nan_count()),
          std::to_string(values.infinity_count())};
}

std::string Totals(const v1::ModelStats& stats) {
  std::string text = fmt::format("Total: {} in {}\n", CountOf(stats.weight_count(), "weight"),
                                 CountOf(stats.tensors_size(), "tensor"));
  uint64_t skipped = 0;
  std::set<std::string> dtypes;
  for (const v1::TensorStats& tensor : stats.tensors()) {
    if (tensor.has_values()) continue;
    ++skipped;
    dtypes.insert(tensor.dtype());
  }
  if (skipped != 0) {
    text += fmt::format("Skipped: {}, as not plain floats ({})\n", CountOf(skipped, "tensor"),
                        ListOf(std::vector(dtypes.begin(), dtypes.end())));
  }
  const v1::ValueStats& values = stats.values();
  if (values.finite_count() + values.nan_count() + values.infinity_count() == 0) return text;
  text += "Overall: ";
  if (values.finite_count() != 0) {
    text += fmt::format("min {:.6g}, mean {:.6g}, max {:.6g}, ", values.min(), values.mean(),
                        values.max());
  }
  return text + fmt::format("{} NaN, {} infinite\n", values.nan_count(), values.infinity_count());
}

std::string Report(const v1::ModelStats& stats) {
  Table table({{"NAME"},
               {"DTYPE"},
               {"WEIGHTS", Table::kRight},
               {"MIN", Table::kRight},
               {"MEAN", Table::kRight},
               {"MAX", Table::kRight},
               {"NAN", Table::kRight},
               {"INF", Table::kRight}});
  for (const v1::TensorStats& tensor : stats.tensors()) table.Add(StatsRow(tensor));
  return table.Render() + "\n" + Totals(stats);
}

class Stats final : public Command {
 public:
  Help help() const override {
    return {"stats", "Show the range of a model's weights, and count NaN and infinity",
            kStatsDetails};
  }

  void Declare(Arguments& arguments) override {
    arguments.Required("MODEL", model_, "The model's name");
    arguments.Optional("GLOB", glob_, "Only names that match: * is any text, ? any one byte");
    arguments.Flag("--json", json_, "Print JSON");
  }

  Status Run(const Globals& globals) const override {
    const Attachment model = TRY(Attach(model_, globals));
    const v1::ModelStats stats = TRY(Gather(Matching(model.get(), glob_)));
    if (json_) return Print(JsonLine(stats));
    if (stats.tensors().empty()) {
      Tell(fmt::format("No tensor of {} matches {}.\n", Quoted(model_), Quoted(glob_)));
      return {};
    }
    return Print(Report(stats));
  }

 private:
  std::string model_;
  std::string glob_ = "*";
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> StatsCommand() { return std::make_unique<Stats>(); }

}  // namespace weightd::cli
