#include "daemon/catalog/reading.h"

#include <spdlog/spdlog.h>

#include "common/base/text.h"
#include "daemon/catalog/guarantee.h"
#include "daemon/catalog/inventory_codec.h"
#include "daemon/memory/file_supply.h"
#include "daemon/memory/load_copy.h"

namespace weightd::catalog {

Lane LaneForReading(const Origin& origin) {
  if (origin.standing.member) return Lane::kMemberBulk;
  return origin.key ? Lane::kUpload : Lane::kBulk;
}

absl::AnyInvocable<Result<Loaded>()> PlanReading(Context& context, const Version& version,
                                                 Inspection inspection,
                                                 std::span<const size_t> hottest,
                                                 uint64_t granted) {
  const Origin& origin = inspection.origin;
  const memory::Layout layout =
      memory::LayoutOf(inspection.served().files, origin.numa.copy_count());
  std::vector<size_t> segments =
      FirstSegments(GuaranteedSegments(origin, layout), hottest, layout, granted);
  version.job->total_bytes = BytesOf(segments, layout);
  if (version.is_copy() && !inspection.supply) {
    inspection.supply = std::make_unique<memory::FileSupply>(std::move(inspection.source));
  }
  saved::Record record = version.is_copy() ? BeginRecord(version, origin) : saved::Record();

  return [&store = context.store, floor = context.limits.floor_bytes, id = version.id,
          job = version.job, inspection = std::move(inspection), record = std::move(record),
          segments = std::move(segments)]() mutable -> Result<Loaded> {
    auto arrangement = Arrange(std::move(inspection.origin.numa), inspection.served());
    const memory::LoadOrder order{id, arrangement->placement, floor, *job};
    auto content = std::make_shared<Content>();
    if (inspection.supply) {
      const std::string sealed = SealRecord(std::move(record), inspection.served());
      content->resident = TRY(LoadCopy(order, *inspection.supply, sealed, store));
    } else {
      content->resident = TRY(LoadMapped(order, inspection.source, segments));
    }
    content->checkpoint = std::make_shared<sources::Checkpoint>(inspection.served());
    return Loaded{std::move(content), std::move(arrangement)};
  };
}

void StartServing(Version& version) {
  const memory::Resident& resident = version.content->resident;
  version.phase = Version::Phase::kServing;
  version.huge_bytes = resident.huge_bytes;
  version.segments.resize(resident.image->segments().size());
  for (const size_t segment : resident.kept) version.segments[segment].kept = true;
  const uint64_t kept_bytes = BytesOf(resident.kept, resident.image->layout());
  if (!version.is_copy()) version.charged_bytes = kept_bytes;

  std::vector<Note> notes = resident.notes;
  if (const std::optional<Note>& fallback = version.arrangement->plan.fallback)
    notes.push_back(*fallback);
  if (resident.image->was_refused_a_lock())
    notes.push_back(memory::ExplainUnlocked(kept_bytes - resident.image->LockedBytes()));
  for (const Note& note : notes)
    spdlog::warn("{}: {}{}{}", Quoted(version.last_name), note.message,
                 note.remedy.empty() ? "" : "; ", note.remedy);
}

}  // namespace weightd::catalog
