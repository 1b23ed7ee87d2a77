#include "daemon/catalog/mover.h"

#include "common/base/text.h"
#include "common/wire/descriptors.h"
#include "daemon/memory/migration.h"

namespace weightd::catalog {
namespace {

using Stay = v1::MoveResult::Stay;

std::vector<bool> KeptSegments(const Version& version) {
  std::vector<bool> kept(version.segments.size());
  for (size_t i = 0; i < kept.size(); ++i) kept[i] = version.segments[i].kept;
  return kept;
}

struct Excuse {
  Stay::Cause cause;
  std::string_view why;
  const char* remedy;
};

Excuse ExcuseFor(os::MoveObstacle obstacle) {
  if (obstacle == os::MoveObstacle::kShared) {
    return {Stay::CAUSE_SHARED, "other processes map them",
            "give the daemon CAP_SYS_NICE, or stop those processes, and move again"};
  }
  if (obstacle == os::MoveObstacle::kNoRoom) {
    return {Stay::CAUSE_NO_ROOM, "their node had no room", "free memory on it, and move again"};
  }
  return {Stay::CAUSE_BUSY, "they were busy at every attempt",
          "move again; pages that a GPU or a network card has pinned cannot move"};
}

v1::MoveResult DescribeMove(const NumaPlan& plan, const memory::MoveTally& tally) {
  v1::MoveResult result;
  result.set_numa(FormatNumaPolicy(plan.policy));
  result.set_page_bytes(os::PageBytes());
  result.set_moved_pages(tally.moved);
  result.set_in_place_pages(tally.in_place);
  result.set_absent_pages(tally.absent);
  if (plan.fallback) *result.add_notes() = wire::Encode(*plan.fallback);
  for (const auto& [obstacle, pages] : tally.stayed) {
    const Excuse excuse = ExcuseFor(obstacle);
    Stay& stay = *result.add_stays();
    stay.set_cause(excuse.cause);
    stay.set_pages(pages);
    result.set_stayed_pages(result.stayed_pages() + pages);
    *result.add_notes() =
        wire::Encode(Note{"numa",
                          fmt::format("{} ({}) stayed, because {}", CountOf(pages, "page"),
                                      FormatSize(pages * os::PageBytes()), excuse.why),
                          excuse.remedy});
  }
  return result;
}

struct Migrated {
  memory::MoveTally tally;
  Result<uint64_t> huge_bytes;
};

}  // namespace

void Mover::Move(const std::shared_ptr<Version>& version, NumaPlan plan,
                 std::shared_ptr<memory::Job> job, Task on_adopted, Done<v1::MoveResult> done) {
  const Status able = plan.Effective().is_none() ? Status() : CheckMovable(os::ThisPlatform());
  if (!able.ok()) return done(able.error());
  if (std::exchange(version->moving, true)) {
    return done(Fail(Code::kConflict, "it is being moved already; try again when that has ended"));
  }
  context_.scheduler.Run(
      Lane::kInspect,
      [content = version->content, plan = std::move(plan),
       kept = KeptSegments(*version)]() mutable -> Result<std::shared_ptr<const Arrangement>> {
        auto arrangement = Arrange(std::move(plan), *content->checkpoint);
        TRY(RequireRoomToMove(content->image(), *arrangement->placement, kept));
        return arrangement;
      },
      [this, version, job = std::move(job), on_adopted = std::move(on_adopted),
       done = std::move(done)](Result<std::shared_ptr<const Arrangement>> arrangement) mutable {
        if (!arrangement.ok()) return End(*version, std::move(done), arrangement.error());
        version->arrangement = *std::move(arrangement);
        version->numa = version->arrangement->plan.policy;
        version->content->image().set_placement(version->arrangement->placement);
        on_adopted();
        Migrate(version, std::move(job), std::move(done));
      });
}

void Mover::Migrate(const std::shared_ptr<Version>& version, std::shared_ptr<memory::Job> job,
                    Done<v1::MoveResult> done) {
  context_.scheduler.Run(
      Lane::kBulk,
      [content = version->content, kept = KeptSegments(*version),
       job = std::move(job)]() -> Result<Migrated> {
        return Migrated{TRY(MoveImage(content->image(), kept, *job)), content->image().HugeBytes()};
      },
      [this, version, done = std::move(done)](const Result<Migrated>& migrated) mutable {
        if (!migrated.ok()) return End(*version, std::move(done), migrated.error());
        v1::MoveResult result = DescribeMove(version->arrangement->plan, migrated->tally);
        if (migrated->huge_bytes.ok() && migrated->tally.moved > 0) {
          const uint64_t before = std::exchange(version->huge_bytes, *migrated->huge_bytes);
          if (const uint64_t lost = SubtractOrZero(before, version->huge_bytes);
              lost > before / 20) {
            *result.add_notes() = wire::Encode(
                Note{"huge-pages",
                     FormatSize(lost) + " is no longer on huge pages: its node had none free",
                     "evict the model and let it be read again"});
          }
        }
        context_.events.Emit(
            v1::Event::KIND_MOVED, version->last_name, version->id,
            fmt::format("{}; {} moved, {} stayed", result.numa(),
                        CountOf(result.moved_pages(), "page"), result.stayed_pages()));
        End(*version, std::move(done), std::move(result));
      });
}

void Mover::End(Version& version, Done<v1::MoveResult> done, Result<v1::MoveResult> result) {
  version.moving = false;
  auto waiting = waiters_.extract(&version);
  done(std::move(result));
  if (waiting.empty()) return;
  for (Task& then : waiting.mapped()) then();
}

Status RequireSameReplicas(const NumaPolicy& from, const NumaPolicy& to) {
  if (from == to || (!from.replicates() && !to.replicates())) return {};
  return Fail(Code::kInvalid,
              "a move neither makes nor drops replicas; load it again with --numa {}",
              FormatNumaPolicy(to));
}

v1::MoveResult DescribeIdleMove(const NumaPlan& plan, const sources::Checkpoint& checkpoint) {
  memory::MoveTally tally;
  for (const sources::SourceFile& file : checkpoint.files) {
    tally.absent += DivideUp(file.identity.bytes, os::PageBytes()) * plan.copy_count();
  }
  return DescribeMove(plan, tally);
}

}  // namespace weightd::catalog
