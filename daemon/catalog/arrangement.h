#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "common/sources/checkpoint.h"
#include "daemon/catalog/numa_plan.h"
#include "daemon/memory/placement.h"
#include "weightd/v1/model.pb.h"

namespace weightd::catalog {

// How a version lies on the NUMA nodes, and the descriptors that say so. A move replaces it whole.
struct Arrangement {
  NumaPlan plan;
  std::shared_ptr<const memory::Placement> placement;
  std::string attach_frames;

  void Encode(const formats::Tensor& tensor, v1::Tensor& message) const;
};

// These two may block.
Result<NumaPlan> PlanNumaOnThisHost(std::string_view policy);
std::shared_ptr<const Arrangement> Arrange(NumaPlan plan, const sources::Checkpoint& checkpoint);

}  // namespace weightd::catalog
