#include "daemon/policy/sharing.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/os/platform.h"

namespace weightd::core {
namespace {

// Somebody else who asked for a version's placement.
struct Placer {
  std::string name;
  NumaPolicy policy;
};

// A name that the load is about to replace has no say. An operator need not mind a member's policy,
// and a member must mind an operator's, even if that is to have none.
std::optional<Placer> OtherPlacer(const Inventory& inventory, const PendingLoad& load,
                                  const VersionPtr& version) {
  const auto minds = [&](const std::string& name, const Origin& origin) {
    const bool by_member = load.origin->standing.member.has_value();
    if (by_member != origin.standing.member.has_value()) return by_member;
    return !origin.numa.policy.is_none() && (name != load.name || load.intent == Intent::kReuse);
  };
  for (const std::string& name : version->names) {
    const Origin& origin = *inventory.FindModel(name)->origin;
    if (minds(name, origin)) return Placer{name, origin.numa.policy};
  }
  for (const auto& [id, other] : inventory.loads()) {
    if (id != load.id && other.version == version && minds(other.name, *other.origin))
      return Placer{other.name, other.origin->numa.policy};
  }
  return std::nullopt;
}

}  // namespace

Result<VersionPtr> FindShareable(const Inventory& inventory, const PendingLoad& load,
                                 std::string_view content_id) {
  const NumaPolicy& numa = load.origin->numa.policy;
  VersionPtr adaptable;
  for (const VersionPtr& version : inventory.VersionsOf(content_id)) {
    const std::optional<Placer> placer = OtherPlacer(inventory, load, version);
    const bool opposed = placer && !numa.is_none() && placer->policy != numa;
    if (opposed && !version->is_copy()) {
      // A model that is warmed again takes a mapped file as it is now placed.
      if (load.intent == Intent::kRefresh) return version;
      return Fail(Code::kConflict,
                  "{} maps the same files with --numa {}, and a mapped file has one placement; "
                  "use --backing copy, or `weightctl move`",
                  Quoted(placer->name), FormatNumaPolicy(placer->policy));
    }
    if (opposed) continue;
    if (version->numa == numa) return version;
    // A second copy is then the only way to another node.
    if (!os::ThisPlatform().moves_pages && version->is_copy() && !numa.is_none()) continue;
    // An attach that names no policy takes whatever is warm.
    const bool fits = (load.intent == Intent::kReuse && numa.is_none()) ||
                      (!version->numa.replicates() && !numa.replicates());
    if (!adaptable && fits) adaptable = version;
  }
  return adaptable;
}

bool NeedsMove(const Inventory& inventory, const PendingLoad& load) {
  const NumaPolicy& wanted = load.origin->numa.policy;
  if (load.version->numa == wanted || (wanted.is_none() && !load.takes_name())) return false;
  const std::optional<Placer> other = OtherPlacer(inventory, load, load.version);
  return !other || other->policy == wanted;
}

std::string NewVersionId(const Inventory& inventory, const std::string& content_id) {
  std::string id = content_id;
  const auto has_it = [&](const VersionPtr& version) {
    return version->id == id && version->phase != Version::Phase::kLeaving;
  };
  for (int number = 2; std::ranges::any_of(inventory.versions(), has_it); ++number)
    id = fmt::format("{}.{}", content_id, number);
  return id;
}

}  // namespace weightd::core
