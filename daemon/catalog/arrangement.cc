#include "daemon/catalog/arrangement.h"

#include "common/os/page_nodes.h"
#include "common/wire/descriptors.h"

namespace weightd::catalog {

void Arrangement::Encode(const formats::Tensor& tensor, v1::Tensor& message) const {
  wire::Encode(tensor, message);
  for (const memory::RowRange& range : placement->RowRangesOf(tensor)) {
    v1::RowRange& rows = *message.add_row_ranges();
    rows.set_first_row(range.first_row);
    rows.set_row_count(range.row_count);
    rows.set_node(range.node);
  }
}

Result<NumaPlan> PlanNumaOnThisHost(std::string_view policy) {
  const NumaPolicy parsed = TRY(ParseNumaPolicy(policy));
  // Some seccomp filters kill the caller, so the calls are tried only when they are wanted.
  os::Topology topology = TRY(os::ReadTopology());
  const bool wanted = !parsed.is_none() && !topology.OnlyMemoryNode();
  NumaPlan plan =
      TRY(PlanNuma(parsed, std::move(topology), wanted ? os::CheckPlacementAllowed() : Status()));
  TRY(CheckPlaceable(plan, os::ThisPlatform()));
  return plan;
}

std::shared_ptr<const Arrangement> Arrange(NumaPlan plan, const sources::Checkpoint& checkpoint) {
  auto arrangement = std::make_shared<Arrangement>();
  arrangement->placement = std::make_shared<memory::Placement>(plan.Effective(), checkpoint.tensors,
                                                               checkpoint.files.size());
  arrangement->plan = std::move(plan);
  arrangement->attach_frames = wire::EncodeAttachFrames(
      checkpoint, std::bind_front(&Arrangement::Encode, arrangement.get()));
  return arrangement;
}

}  // namespace weightd::catalog
