#include "daemon/catalog/patrol.h"

#include <algorithm>

#include "common/base/text.h"

namespace weightd::catalog {
namespace {

using namespace std::chrono_literals;
using Kind = SourceChange::Kind;

constexpr Clock::duration kPeriod = 1s;
constexpr Clock::duration kPeriodPerFile = 3ms;  // Keeps the cost flat for models of many shards.
constexpr auto kRetry = 30s;
constexpr auto kLongestUpdate = 1h;

std::optional<Note> Describe(const SourceChange& change, bool will_refresh) {
  const auto note = [&](std::string_view what, std::string remedy) {
    return Note{"source", fmt::format("{} {}", change.file, what), std::move(remedy)};
  };
  if (change.file.empty()) return std::nullopt;
  if (will_refresh)
    return note("has changed; the new version is served once it is complete and warm", "");
  switch (change.kind) {
    case Kind::kGone:
      return note(
          "is gone; what was loaded is still served, and unless it is a member's, never evicted",
          "");
    case Kind::kPartial:
      return note("has changed but other shards have not, so the new files are not served yet",
                  "if the set is complete as it is, load it again");
    case Kind::kOverwritten:
      return note("was overwritten; the copy is untouched",
                  "to serve the new bytes, load it again");
    default:
      return std::nullopt;
  }
}

}  // namespace

Patrol::Patrol(Context& context, Budget& budget, Keeper& keeper, Refresh refresh)
    : context_(context), budget_(budget), keeper_(keeper), refresh_(std::move(refresh)) {
  context_.scheduler.PostAfter(kPeriod, [this] { Round(); });
}

void Patrol::Round() {
  budget_.Enforce();
  std::vector<Visit> visits;
  std::vector<std::pair<std::optional<Origin>, std::shared_ptr<const Content>>> subjects;
  size_t files = 0;
  for (const auto& version : context_.inventory.versions) {
    if (!version->content) continue;
    EvictIfIdle(version);
    visits.push_back({"", version});
    subjects.emplace_back(std::nullopt, version->content);
  }
  for (const auto& [name, model] : context_.inventory.models) {
    if (!model.version) continue;
    visits.push_back({name, model.version});
    subjects.emplace_back(model.origin, nullptr);
    files += model.origin.files.size() + model.origin.side_files.size();
  }

  using Finding = std::pair<SourceChange, std::optional<std::string>>;
  context_.scheduler.Run(
      Lane::kInspect,
      [subjects = std::move(subjects)] {
        std::vector<Finding> findings;
        findings.reserve(subjects.size());
        for (const auto& [origin, content] : subjects) {
          findings.emplace_back(origin ? ExamineSource(*origin) : SourceChange(),
                                content ? FindOverwritten(*content, false) : std::nullopt);
        }
        return findings;
      },
      [this, visits = std::move(visits), files](const std::vector<Finding>& findings) {
        for (size_t i = 0; i < visits.size(); ++i) {
          const auto& [name, version] = visits[i];
          const auto& [change, overwritten] = findings[i];
          if (overwritten) ReportOverwritten(*version, *overwritten);
          const auto found = context_.inventory.models.find(name);
          if (found != context_.inventory.models.end() && found->second.version == version) {
            React(name, found->second, change);
          }
        }
        context_.scheduler.PostAfter(
            std::max(kPeriod, kPeriodPerFile * static_cast<int64_t>(files)), [this] { Round(); });
      });
}

void Patrol::ReportOverwritten(Version& version, const std::string& file) {
  if (version.overwritten_file) return;
  version.overwritten_file = file;
  context_.events.Emit(v1::Event::KIND_SOURCE_CHANGED, version.last_name, version.id,
                       file + " was overwritten in place, under every process that maps it");
  keeper_.Reconsider();
}

void Patrol::React(const std::string& name, Model& model, SourceChange change) {
  if (change.kind == Kind::kUnknown) return;
  if (change.kind == Kind::kNone && model.version->overwritten_file) {
    change = {Kind::kOverwritten, *model.version->overwritten_file};  // And since restored.
  }
  SourceWatch& watch = model.watch;
  const Clock::time_point now = context_.scheduler.Now();
  if (change.kind == Kind::kNone && model.origin.incomplete) change.kind = Kind::kReplaced;
  // A copy exists to be safe from writes to its weights. But one that has just followed part of an
  // update must follow the rest, or it would keep a new tokenizer with old weights.
  const bool follows_writes =
      !model.version->is_copy() || (watch.followed_at && now - *watch.followed_at < kLongestUpdate);
  const bool refresh =
      change.kind == Kind::kReplaced || (change.kind == Kind::kOverwritten && follows_writes);
  const bool settled = std::exchange(watch.last_seen, change.seen) == change.seen;
  if (!settled || !refresh) watch.retry_at.reset();

  if (const std::optional<Note> note = Describe(change, refresh);
      !watch.retry_at && note != watch.note) {
    watch.note = note;
    if (note)
      context_.events.Emit(v1::Event::KIND_SOURCE_CHANGED, name, model.version_id, note->message);
  }
  if (!refresh || !settled || now < watch.retry_at.value_or(now)) return;

  watch.retry_at = Clock::time_point::max();
  refresh_(model, [this, name, before = model.version_id,
                   changed = !change.file.empty()](const Result<std::string>& loaded) {
    const auto found = context_.inventory.models.find(name);
    if (found == context_.inventory.models.end()) return;
    if (loaded.ok() && changed && found->second.version_id != before)
      found->second.watch.followed_at = context_.scheduler.Now();
    if (!found->second.watch.retry_at) return;
    found->second.watch.retry_at = context_.scheduler.Now() + kRetry;
    if (loaded.ok()) return;
    found->second.watch.note = {
        "source", "its source changed, but cannot be loaded yet: " + loaded.error().message};
  });
}

void Patrol::EvictIfIdle(const std::shared_ptr<Version>& version) {
  const Clock::time_point now = context_.scheduler.Now();
  std::vector<const Model*> names;
  for (const auto& [name, model] : context_.inventory.models) {
    if (model.version == version) names.push_back(&model);
  }
  // Members' names count only for a version that has no other.
  const auto is_members = [](const Model* model) {
    return model->origin.standing.member.has_value();
  };
  if (!std::ranges::all_of(names, is_members)) std::erase_if(names, is_members);
  const bool due = !names.empty() && std::ranges::all_of(names, [&](const Model* model) {
    const std::chrono::seconds timeout = model->IdleTimeout(context_.limits);
    return timeout != 0s && now - version->last_used >= timeout;
  });
  if (!due || !version->leases.empty() || version->pinned) return;
  budget_.TryToEvict(version, false, "after its idle timeout",
                     [this, version](const Result<uint64_t>& freed) {
                       if (!freed.ok()) version->last_used = context_.scheduler.Now();
                     });
}

}  // namespace weightd::catalog
