#include "daemon/catalog/admission.h"

#include <algorithm>

#include "common/base/size.h"
#include "common/os/platform.h"

namespace weightd::catalog {
namespace {

uint64_t FreeBytes(const Room& room) {
  return std::min(SubtractOrZero(room.budget_bytes, room.charged_bytes), room.memory_bytes);
}

void Vacate(uint64_t bytes, bool copy, Room& room) {
  room.charged_bytes -= bytes;
  room.memory_bytes += bytes;
  if (copy) room.store_bytes += std::min(bytes, UINT64_MAX - room.store_bytes);
}

// `room` is as it would be with all that can make way gone.
Status RequireFit(const Demand& demand, const Room& room) {
  const std::string needs =
      fmt::format("{} {}", demand.copy ? "a copy needs" : "its hot or pinned part needs",
                  FormatSize(demand.required_bytes));
  std::string_view less =
      demand.copy ? "use --backing map, which serves a model of any size, " : "guarantee less, ";
  if (!demand.mappable) less = "";
  const uint64_t unused = SubtractOrZero(room.budget_bytes, room.charged_bytes);
  if (demand.required_bytes > unused) {
    return Fail(Code::kNoRoom,
                "{}, but only {} of the {} budget can be freed for it; {}unload a model, "
                "give this one a higher priority, or start weightd with a larger --budget",
                needs, FormatSize(unused), FormatSize(room.budget_bytes), less);
  }
  if (demand.copy && demand.required_bytes > room.store_bytes) {
    return Fail(Code::kNoRoom, "{}, but the store has room for {}; {}unload a copy, or {}", needs,
                FormatSize(room.store_bytes), less, os::ThisPlatform().to_enlarge_store);
  }
  if (demand.required_bytes > room.memory_bytes) {
    return Fail(Code::kNoRoom,
                "{}, but the host or the daemon's cgroup has {} of memory to spare; {}free some "
                "memory, or raise the cgroup's limit",
                needs, FormatSize(room.memory_bytes), less);
  }
  return {};
}

}  // namespace

std::vector<size_t> EvictionOrder(std::span<const Tenant> tenants) {
  std::vector<size_t> order;
  for (size_t i = 0; i < tenants.size(); ++i) {
    if (tenants[i].idle && tenants[i].charged_bytes > 0) order.push_back(i);
  }
  std::ranges::stable_sort(
      order, {}, [&](size_t i) { return std::pair(tenants[i].priority, tenants[i].last_used); });
  return order;
}

Result<Grant> Admit(const Demand& demand, std::span<const Tenant> tenants, Room room) {
  Grant grant;
  for (const size_t i : EvictionOrder(tenants)) {
    const Tenant& tenant = tenants[i];
    const bool frees_store = demand.copy && tenant.copy && room.store_bytes < demand.required_bytes;
    const bool spared = tenant.priority > demand.priority ||
                        (tenant.priority == demand.priority && demand.spares_equals);
    if (spared || (FreeBytes(room) >= demand.wanted_bytes && !frees_store)) continue;
    // A large mapped model need not go whole for the sake of a little room.
    if (!frees_store && demand.wanted_bytes - FreeBytes(room) <= tenant.yielding_bytes / 4) {
      grant.trim = i;
      break;
    }
    grant.evict.push_back(i);
    Vacate(tenant.charged_bytes, tenant.copy, room);
  }

  // What is only wanted takes from lower priorities. Among equals, heat decides later.
  const uint64_t free = FreeBytes(room);
  Room for_required = room;
  for (size_t i = 0; i < tenants.size(); ++i) {
    const Tenant& tenant = tenants[i];
    if (std::ranges::count(grant.evict, i) != 0) continue;
    if (tenant.priority < demand.priority || grant.trim == i)
      Vacate(tenant.yielding_bytes, false, room);
    if (tenant.priority <= demand.priority || demand.guarantee)
      Vacate(tenant.yielding_bytes, false, for_required);
  }
  TRY(RequireFit(demand, for_required));
  grant.bytes = std::clamp(FreeBytes(room), demand.required_bytes, demand.wanted_bytes);
  grant.displace_bytes = SubtractOrZero(grant.bytes, free);
  return grant;
}

Result<BackingChoice> ChooseBacking(v1::Backing requested, const SourceFacts& source,
                                    const Room& room) {
  if (!v1::Backing_IsValid(requested)) {
    return Fail(Code::kUnsupported, "this daemon does not know backing {}; use auto, map or copy",
                static_cast<int>(requested));
  }
  if (requested == v1::BACKING_MAP && source.unmappable_because) {
    return Fail(Code::kUnsupported, "{}; use --backing copy", *source.unmappable_because);
  }
  if (requested == v1::BACKING_MAP && source.option_needing_copy) {
    return Fail(Code::kInvalid, "{} needs a copy; leave out --backing map",
                *source.option_needing_copy);
  }
  if (source.uncopyable_because && requested != v1::BACKING_MAP) {
    if (requested == v1::BACKING_COPY || source.option_needing_copy || source.unmappable_because)
      return *source.uncopyable_because;
    return BackingChoice{v1::BACKING_MAP,
                         "it cannot be copied: " + source.uncopyable_because->message};
  }
  if (requested != v1::BACKING_AUTO) return BackingChoice{requested, "as requested"};
  if (source.option_needing_copy) {
    return BackingChoice{v1::BACKING_COPY, *source.option_needing_copy + " needs one"};
  }
  if (source.unmappable_because) {
    return BackingChoice{v1::BACKING_COPY, "its file system cannot map files"};
  }
  if (!source.remote) {
    return BackingChoice{v1::BACKING_MAP, "it is on a local file system, and needs no conversion"};
  }
  if (source.already_copied || source.copied_bytes <= std::min(FreeBytes(room), room.store_bytes)) {
    return BackingChoice{v1::BACKING_COPY, "it is on a network or FUSE file system"};
  }
  return BackingChoice{v1::BACKING_MAP,
                       "it is on a network or FUSE file system, but a copy would not fit"};
}

}  // namespace weightd::catalog
