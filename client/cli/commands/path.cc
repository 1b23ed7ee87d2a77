#include <algorithm>

#include "client/cli/commands/all.h"
#include "client/cli/rpc/daemon.h"
#include "client/cli/rpc/warming.h"
#include "client/cli/terminal/output.h"
#include "common/base/text.h"
#include "common/os/platform.h"
#include "common/os/process.h"

namespace weightd::cli {
namespace {

constexpr const char* kPathDetails =
    R"~(An engine that maps the files at this path shares the warm weights.
An evicted model is warmed first. It fails if the files of a mapped model have changed
or gone, and the path would not lead to what is served.

Examples:
  my-engine --model "$(weightctl path gpt2)"
  numactl --cpunodebind 1 my-engine --model "$(weightctl path gpt2 --node 1)")~";

Result<std::string> ReplicaPath(const v1::Model& model, NodeId node) {
  std::vector<NodeId> nodes;
  for (const v1::Replica& replica : model.replicas()) {
    if (replica.node() == node) return replica.path();
    nodes.push_back(replica.node());
  }
  std::ranges::sort(nodes);
  const std::string others =
      nodes.empty()
          ? fmt::format("or on any other, as its policy is {}", model.numa())
          : fmt::format("only on node{} {}", nodes.size() == 1 ? "" : "s", FormatIdList(nodes));
  return Fail(Code::kNotFound,
              "{0} has no replica on node {1}, {2}; leave out --node or, if the host has that "
              "node, load it with `--numa replicate` or `--numa bind:{1}`",
              Quoted(model.name()), node, others);
}

class Path final : public Command {
 public:
  Help help() const override {
    return {"path", "Print the path to give an engine that knows nothing of weightd", kPathDetails};
  }

  void Declare(Arguments& arguments) override {
    arguments.Required("MODEL", model_, "The model's name");
    arguments.NodeOption("--node", node_, "The path of the replica on this NUMA node");
  }

  Status Run(const Globals& globals) const override {
    const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kRead));
    v1::Model model = TRY(Find(daemon));
    if (model.backing() == v1::BACKING_COPY && !os::ThisPlatform().has_memory_files) {
      return Fail(
          Code::kUnsupported,
          "{} is a copy, which has no path on {}; attach it with the client library, or load it "
          "with --backing map",
          Quoted(model_), os::ThisPlatform().name);
    }
    if (model.state() == v1::Model::STATE_EVICTED) {
      // Warming may take minutes, and evict others, so a mistake is refused before it.
      if (node_ && !model.replicas().empty()) TRY(ReplicaPath(model, *node_));
      TRY(WarmEvicted(model_, globals));
      model = TRY(Find(daemon));
    }
    const std::string path = node_ ? TRY(ReplicaPath(model, *node_)) : model.path();
    return Print((os::TerminalColumns(os::Stream::kOutput) ? Printable(path) : path) + "\n");
  }

 private:
  Result<v1::Model> Find(const Daemon& daemon) const {
    const v1::GetStatusResponse status = TRY(daemon.GetStatus(model_, true));
    if (!status.models().empty()) return status.models(0);
    return Fail(Code::kNotFound, "{} is not loaded; see `weightctl status`", Quoted(model_));
  }

  std::string model_;
  std::optional<NodeId> node_;
};

}  // namespace

std::unique_ptr<Command> PathCommand() { return std::make_unique<Path>(); }

}  // namespace weightd::cli
