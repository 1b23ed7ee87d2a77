#include <weightd/weightd.h>

#include "client/cli/commands/all.h"
#include "client/cli/rpc/attachment.h"
#include "client/cli/rpc/daemon.h"
#include "client/cli/terminal/output.h"
#include "client/probe/gpu_survey.h"
#include "client/probe/model_pages.h"
#include "client/probe/records.h"
#include "client/probe/survey.h"
#include "client/probe/views.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "common/os/terminal.h"

namespace weightd::cli {
namespace {

constexpr const char* kDetails =
    R"(Latency is that of dependent loads on one CPU, and bandwidth that of a thread on each CPU of a
node. A GPU's latency is that of one thread, and its bandwidth that of uploads. Ranges and strides
are powers of two. Only --model needs a daemon.

Examples:
  weightctl probe
  weightctl probe --device cpu:0 --memory-node 1 --page-type thp
  weightctl probe --range 4KiB:1GiB --stride 64:4096 --order strided --csv > latency.csv
  weightctl probe --device gpu:0
  weightctl probe --model gpt2)";

// Not lazily: the library then maps what is in memory, and nothing else.
Result<Attachment> AttachResident(const std::string& name, std::optional<NodeId> replica,
                                  const Globals& globals) {
  weightd_attach_options options = WEIGHTD_ATTACH_OPTIONS_INIT;
  if (replica) options.flags = WEIGHTD_ATTACH_NODE;
  options.node = replica.value_or(0);
  if (!globals.runtime_dir.empty()) options.runtime_dir = globals.runtime_dir.c_str();
  weightd_model* model = nullptr;
  const weightd_status status = weightd_attach(name.c_str(), &options, &model);
  if (status != WEIGHTD_OK) return Error{static_cast<Code>(status), weightd_last_error()};
  return Attachment(model, weightd_detach);
}

probe::Extents MappedFiles(const weightd_model* model) {
  probe::Extents files;
  for (size_t i = 0; i < weightd_file_count(model); ++i) {
    const weightd_file* file = weightd_file_at(model, i);
    files.emplace_back(static_cast<const std::byte*>(file->data), file->bytes);
  }
  return files;
}

// A model with one copy gives a single nothing.
Result<std::vector<std::optional<NodeId>>> ReplicasToProbe(const std::string& name,
                                                           const Globals& globals) {
  const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kRead));
  const v1::GetStatusResponse status = TRY(daemon.GetStatus(name));
  std::vector<std::optional<NodeId>> nodes;
  for (const v1::Model& model : status.models()) {
    for (const v1::Replica& replica : model.replicas()) nodes.emplace_back(replica.node());
  }
  if (nodes.size() < 2) nodes = {std::nullopt};
  return nodes;
}

void TellProbeNotes(const probe::Report& report) {
  for (const Note& note : report.notes) {
    Tell(fmt::format("note: {}\n", Printable(note.message)));
    if (!note.remedy.empty()) Tell(fmt::format("  remedy: {}\n", note.remedy));
  }
}

class Probe final : public Command {
 public:
  Help help() const override {
    return {"probe", "Measure memory latency and bandwidth, by NUMA node and page type", kDetails};
  }

  void Declare(Arguments& arguments) override {
    arguments.Option("--range", "MIN:MAX", flags_.range,
                     "Bytes to roam over (default: 4KiB to well past the caches)");
    arguments.Option("--stride", "MIN[:MAX]", flags_.stride, "Bytes between loads (default: 64)");
    arguments.Option("--order", "strided|random", flags_.order,
                     "Ascending, or one shuffled cycle (default: random)");
    arguments.Option("--device", "cpu:N|gpu:N", flags_.device,
                     "Read only from the CPUs of node N, or from a GPU");
    arguments.Option("--memory-node", "N", flags_.memory_node, "Read only the memory of node N");
    arguments.Option("--page-type", "small|thp|hugetlb", flags_.page_type,
                     "Use only that type of page");
    arguments.Option("--repeat", "N", flags_.repeat, "Runs after each warm-up (default: 5)");
    arguments.Option("--model", "MODEL", model_, "Measure bandwidth to a loaded model's own pages");
    arguments.Flag("--csv", csv_, "Print a row for each run");
    arguments.Flag("--json", json_, "Print JSON");
  }

  Status Run(const Globals& globals) const override {
    if (csv_ && json_) return Fail(Code::kInvalid, "choose one of --csv and --json");
    const probe::Request request = TRY(probe::ParseFlags(flags_));
    const probe::Host host = TRY(probe::ReadHost());
    return model_.empty() ? ProbeMemory(request, host) : ProbeModel(request, host, globals);
  }

 private:
  Status ProbeMemory(const probe::Request& request, const probe::Host& host) const {
    if (request.device && request.device->kind == probe::DeviceId::Kind::kGpu) {
      return Show(TRY(probe::SurveyGpu(request, host)), std::nullopt);
    }
    const probe::Plan plan = TRY(probe::MakePlan(request, host));
    probe::Scope scope = json_ ? probe::Scope::kAll : probe::Scope::kOverview;
    if (csv_) scope = probe::Scope::kLatency;
    return Show(TRY(probe::Survey(plan, scope)), plan.home);
  }

  Status ProbeModel(const probe::Request& request, const probe::Host& host,
                    const Globals& globals) const {
    if (!(flags_.range + flags_.stride + flags_.order + flags_.page_type).empty()) {
      return Fail(Code::kInvalid,
                  "--model reads the model's pages as they are; leave out --range, --stride, "
                  "--order and --page-type");
    }
    // A node outside our cpuset can still be read, so only one that is absent is refused.
    if (request.memory_node && host.topology.Find(*request.memory_node) == nullptr) {
      TRY(host.topology.RequireMemoryOn(*request.memory_node).About("--memory-node"));
    }
    const std::vector<probe::CpuGroup> groups = TRY(probe::ChooseGroups(host, request.device));
    probe::Report report = probe::StartReport(groups);
    report.model = model_;
    const std::vector<std::optional<NodeId>> replicas = TRY(ReplicasToProbe(model_, globals));
    for (const std::optional<NodeId> replica : replicas) {
      const Attachment model = TRY(AttachResident(model_, replica, globals));
      TRY(probe::MeasureModel(MappedFiles(model.get()), replica, request, host, groups, report));
    }
    if (!report.bandwidth.empty()) return Show(report, std::nullopt);
    TellProbeNotes(report);
    return Fail(
        Code::kNotFound, "found no page of {} {}; see `weightctl status`", Quoted(model_),
        request.memory_node ? fmt::format("on node {}", *request.memory_node) : "in memory");
  }

  Status Show(const probe::Report& report, std::optional<NodeId> charted_node) const {
    TellProbeNotes(report);
    if (csv_) return Print(probe::Csv(report));
    if (json_) return Print(probe::Json(report));
    if (report.devices.front().id.kind == probe::DeviceId::Kind::kGpu) {
      return Print(probe::GpuTables(report));
    }
    const probe::ChartStyle style{os::TerminalColumns(os::Stream::kOutput).value_or(80),
                                  os::LocaleIsUtf8()};
    return Print(probe::NodeTable(report) + probe::RangeCharts(report, charted_node, style));
  }

  probe::Flags flags_;
  std::string model_;
  bool csv_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> ProbeCommand() { return std::make_unique<Probe>(); }

}  // namespace weightd::cli
