// What a NUMA policy comes to on a host, and which replica a client gets. Pure functions.
#pragma once

#include "common/os/platform.h"
#include "daemon/model/model.h"

namespace weightd::core {

// `allowed` says whether the kernel lets us place pages. A policy that names its nodes gets them or
// fails; one that does not makes do with what there is, and says so.
Result<NumaPlan> PlanNuma(const NumaPolicy& policy, os::Topology topology, const Status& allowed);

// The copy that `request` should get, as a position in plan.Homes(), or 0 if that is empty.
Result<size_t> ChooseReplica(const NumaPlan& plan, const AttachRequest& request);

// These refuse what the platform cannot do.
Status CheckPlaceable(const NumaPlan& plan, const os::Platform& platform);
Status CheckMovable(const os::Platform& platform);
// Replicas are made by a load, so a move can only put those that there are back on their nodes.
Status RequireSameReplicas(const NumaPolicy& from, const NumaPolicy& to);

}  // namespace weightd::core
