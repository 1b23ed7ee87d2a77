#include "daemon/catalog/loader.h"

#include <algorithm>
#include <set>

#include "common/base/text.h"
#include "common/os/process.h"
#include "daemon/catalog/guarantee.h"
#include "daemon/catalog/source_check.h"
#include "daemon/catalog/verification.h"

namespace weightd::catalog {
namespace {

using Phase = Version::Phase;

Error ShuttingDown() { return Fail(Code::kUnavailable, "the daemon is shutting down"); }

std::string LocationOf(const Origin& origin) {
  return Printable(origin.request.source().location());
}

// Only an operator may decide that old and new shards belong together.
Status RequireWholeSet(const Origin& before) {
  const SourceChange change = ExamineSource(before);
  if (change.kind == SourceChange::Kind::kUnknown)
    return Fail(Code::kNoRoom, "{} cannot be examined just now; try again", change.file);
  if (change.kind != SourceChange::Kind::kPartial) return {};
  return Fail(Code::kBadFile,
              "{} has changed but other shards have not; let the download finish, or if the set is "
              "complete as it is, run `weightctl load`",
              change.file);
}

}  // namespace

Loader::Request& Loader::Enlist(const v1::LoadRequest& load, const Standing& standing,
                                Intent intent, Done<std::string> done) {
  const Id id = ++last_id_;
  Request& request = requests_[id] = {.id = id,
                                      .intent = intent,
                                      .origin = {load, standing},
                                      .name = load.name(),
                                      .done = std::move(done)};
  if (request.takes_name()) request.loaded_by = id;
  request.origin.request.set_priority(PriorityOf(load, standing));
  return request;
}

Id Loader::Start(const v1::LoadRequest& load, const Standing& standing, Intent intent,
                 Done<std::string> done, std::optional<Origin> before) {
  if (const Status named = load.name().empty() ? Status() : CheckModelName(load.name());
      !named.ok()) {
    done(named.error());
    return 0;
  }
  return Inspect(Enlist(load, standing, intent, std::move(done)), std::move(before));
}

Id Loader::Restore(const Wanted& wanted, Done<std::string> done) {
  const Origin& origin = wanted.origin;
  Request& request = Enlist(origin.request, origin.standing, Intent::kRestore, std::move(done));
  request.warmth = wanted.warmth;
  return Inspect(request, origin);
}

Id Loader::Refresh(const Model& model, Done<std::string> done) {
  Request& request =
      Enlist(model.origin.request, model.origin.standing, Intent::kRefresh, std::move(done));
  request.loaded_by = model.loaded_by;
  return Inspect(request, model.origin);
}

Id Loader::Amend(const Model& model, const v1::LoadRequest& load, Done<std::string> done) {
  Request& request = Enlist(load, model.origin.standing, Intent::kAmend, std::move(done));
  request.loaded_by = model.loaded_by;
  if (!model.version) return Inspect(request, model.origin);
  const Id id = request.id;
  request.origin = model.origin;
  request.origin.request = load;
  request.version = model.version;
  MakeRoomForGuarantees(request);
  return id;
}

Done<std::monostate> Loader::Then(Id id, Stage next) {
  return [this, id, next](const Status& status) {
    const auto found = requests_.find(id);
    if (found == requests_.end()) return;
    status.ok() ? (this->*next)(found->second) : Fail(id, status.error());
  };
}

Id Loader::Publish(const v1::LoadRequest& load, const Standing& standing, const std::string& key,
                   Offer offer, os::Connection upload, Done<std::string> done) {
  Request& request = Enlist(load, standing, Intent::kPublish, std::move(done));
  request.origin.key = key;
  return Begin(request.id, [asked = request.origin.request, key, offer = std::move(offer),
                            upload = std::move(upload)]() mutable {
    return InspectOffer(asked, key, std::move(offer), std::move(upload));
  });
}

Id Loader::Inspect(Request& request, std::optional<Origin> before) {
  return Begin(request.id,
               [&store = context_.store, load = request.origin.request,
                fence = FenceFor(request.origin.standing, context_.model_roots),
                before = std::move(before)]() -> Result<Inspection> {
                 if (before) TRY(RequireWholeSet(*before));
                 return catalog::Inspect(load, fence, store);
               });
}

Id Loader::Begin(Id id, absl::AnyInvocable<Result<Inspection>()> inspect) {
  const Request& request = requests_.at(id);
  const Lane lane = request.origin.standing.member ? Lane::kMemberInspect : Lane::kInspect;
  if (const Status open = closed_ ? ShuttingDown() : RequireRoomForMember(request); !open.ok()) {
    Fail(id, open.error());
    return id;
  }
  context_.scheduler.Run(lane, std::move(inspect), [this, id](Result<Inspection> inspection) {
    const auto found = requests_.find(id);
    if (found == requests_.end()) return;
    const Status joined =
        inspection.ok() ? Join(found->second, *std::move(inspection)) : inspection.error();
    if (!joined.ok()) Fail(id, joined.error());
  });
  return id;
}

// Finds the request its version, or makes one.
Status Loader::Join(Request& request, Inspection inspection) {
  Inventory& inventory = context_.inventory;
  inspection.origin.standing = request.origin.standing;
  request.origin = inspection.origin;
  const v1::LoadRequest& load = request.origin.request;
  if (request.name.empty()) {
    TRY(CheckModelName(inspection.default_name));
    request.name = inspection.default_name;
  }
  TRY(RequireRoomForMember(request));
  SourceFacts& facts = inspection.facts;
  facts.already_copied =
      !facts.uncopyable_because && !inventory.VersionsOf(inspection.copied_id).empty();
  const NumaPolicy& numa = request.origin.numa.policy;
  // Placing a mapped file moves it under everybody who uses it.
  if (request.origin.standing.member && !numa.is_none() && !facts.option_needing_copy &&
      std::ranges::count(inventory.VersionsOf(inspection.mapped_id), numa, &Version::numa) == 0) {
    facts.option_needing_copy = "a group member's --numa";
  }
  // An attach that names no backing takes the files in whichever form is already warm.
  const bool reuse = request.intent == Intent::kReuse;
  const bool take_copy = reuse && load.backing() == v1::BACKING_AUTO && facts.already_copied;
  const BackingChoice choice = TRY(
      ChooseBacking(take_copy ? v1::BACKING_COPY : load.backing(), facts, budget_.MeasureRoom()));
  request.origin.backing_reason = request.origin.key ? "a client published it" : choice.reason;
  if (choice.backing == v1::BACKING_MAP) request.origin.ForgetRestOfFolder();
  inspection.origin = request.origin;

  const std::string content_id =
      choice.backing == v1::BACKING_COPY ? inspection.copied_id : inspection.mapped_id;
  const Wish wish{content_id, numa, reuse && numa.is_none(), request.intent == Intent::kRefresh,
                  [&](const Version& version) { return OtherPlacer(request, version); }};
  request.version = TRY(FindShareable(inventory, wish).About(LocationOf(request.origin)));
  if (request.version) {
    // Closing files and freeing descriptors by the thousand is no work for this thread.
    context_.scheduler.Offload(Lane::kInspect, [spent = std::move(inspection)] {});
    if (request.version->phase == Phase::kServing) Verify(request);
    return {};
  }
  request.version = std::make_shared<Version>(Version{.id = NewVersionId(inventory, content_id),
                                                      .content_id = content_id,
                                                      .backing = choice.backing,
                                                      .numa = numa,
                                                      .priority = load.priority(),
                                                      .last_name = request.name});
  inventory.versions.push_back(request.version);
  Admit(request, std::move(inspection));
  return {};
}

Status Loader::RequireRoomForMember(const Request& request) const {
  if (!request.origin.standing.member) return {};
  std::map<std::string_view, size_t> files_by_name;
  MemberUse use;
  const auto count = [&](const std::string& name, const Origin& origin) {
    size_t& files = files_by_name[name];
    files = std::max({files, size_t{1}, origin.files.size() * origin.numa.copy_count()});
  };
  for (const auto& [name, model] : context_.inventory.models) {
    if (model.origin.standing.member) count(name, model.origin);
  }
  for (const auto& [id, other] : requests_) {
    if (!other.origin.standing.member) continue;
    ++use.loads;
    count(other.name, other.origin);
  }
  use.models = files_by_name.size();
  for (const auto& [name, files] : files_by_name) use.open_files += files;
  return CheckMemberUse(use, os::OpenFileLimit());
}

// A name that the request is about to replace has no say. An operator need not mind a member's
// policy, and a member must mind an operator's, even if that is to have none.
std::optional<Placer> Loader::OtherPlacer(const Request& request, const Version& version) const {
  const auto minds = [&](const std::string& name, const Origin& origin) {
    const bool by_member = request.origin.standing.member.has_value();
    if (by_member != origin.standing.member.has_value()) return by_member;
    return !origin.numa.policy.is_none() &&
           (name != request.name || request.intent == Intent::kReuse);
  };
  for (const auto& [name, model] : context_.inventory.models) {
    if (model.version.get() == &version && minds(name, model.origin))
      return Placer{name, model.origin.numa.policy};
  }
  for (const auto& [id, other] : requests_) {
    if (id == request.id || other.version.get() != &version) continue;
    if (minds(other.name, other.origin)) return Placer{other.name, other.origin.numa.policy};
  }
  return std::nullopt;
}

// Asks for room for the request's new version, and then has it read.
void Loader::Admit(Request& request, Inspection inspection) {
  const std::shared_ptr<Version> version = request.version;
  const SourceFacts& facts = inspection.facts;
  const int32_t priority = request.origin.request.priority();
  Demand demand{true, facts.copied_bytes, facts.copied_bytes, priority};
  demand.mappable = !facts.option_needing_copy && !request.origin.key;
  if (!version->is_copy()) {
    const memory::Layout layout = memory::LayoutOf(request.origin.files);
    demand = {false, BytesOf(GuaranteedSegments(request.origin, layout), layout),
              facts.mapped_bytes, priority, true};
  }
  demand.spares_equals = request.intent == Intent::kRestore;
  const Result<Model*> replaced = context_.inventory.FindModel(request.name);
  const bool replaces = replaced.ok() && request.intent != Intent::kReuse;
  budget_.Request(
      version, replaces ? (*replaced)->version : nullptr, demand,
      [this, version, inspection = std::move(inspection),
       hottest = request.warmth.kept](Result<uint64_t> granted) mutable {
        const std::string location = LocationOf(inspection.origin);
        if (!granted.ok()) return OnRead(version, std::move(granted).About(location).error());
        context_.events.Emit(v1::Event::KIND_LOADING, version->last_name, version->id, location);
        const Lane lane = LaneForReading(inspection.origin);
        context_.scheduler.Run(
            lane, PlanReading(context_, *version, std::move(inspection), hottest, *granted),
            [this, version](Result<Loaded> loaded) { OnRead(version, std::move(loaded)); });
      });
}

void Loader::OnRead(const std::shared_ptr<Version>& version, Result<Loaded> loaded) {
  const std::vector<Id> waiting = RequestsFor(*version);
  if (!loaded.ok()) {
    version->phase = Phase::kLeaving;
    budget_.Forget(version);
    for (const Id id : waiting) Fail(id, loaded.error());
    return;
  }
  version->content = std::move(loaded->content);
  version->arrangement = std::move(loaded->arrangement);
  if (waiting.empty()) return budget_.Release(version, [] {});

  StartServing(*version);
  for (const Id id : waiting) Then(id, &Loader::Verify)(Status());
}

void Loader::Verify(Request& request) {
  if (!request.origin.request.verify()) return Place(request);
  request.own_job = std::make_shared<memory::Job>();
  request.own_stage = v1::Progress::STAGE_VERIFYING;
  context_.scheduler.Run(
      Lane::kBulk,
      [content = request.version->content, origin = request.origin, job = request.own_job]()
          -> Status { return RequireSound(TRY(catalog::Verify(*content, origin, *job))); },
      Then(request.id, &Loader::Place));
}

// There is work here only when the version was loaded with another policy.
void Loader::Place(Request& request) {
  const std::shared_ptr<Version> version = request.version;
  if (version->moving) {
    return mover_.AfterMove(
        *version, [again = Then(request.id, &Loader::Place)]() mutable { again(Status()); });
  }
  const NumaPolicy& wanted = request.origin.numa.policy;
  const std::optional<Placer> other = OtherPlacer(request, *version);
  const bool yields =
      (other && other->policy != wanted) || (wanted.is_none() && !request.takes_name());
  if (version->numa == wanted || yields) return MakeRoomForGuarantees(request);
  request.own_job = std::make_shared<memory::Job>();
  request.own_stage = v1::Progress::STAGE_MOVING;
  // Should the load then fail, the model that it was to replace is on the new nodes all the same.
  auto adopt = [this, version, name = request.name, plan = request.origin.numa] {
    const Result<Model*> replaced = context_.inventory.FindModel(name);
    if (replaced.ok() && (*replaced)->version == version) (*replaced)->origin.Adopt(plan);
  };
  mover_.Move(version, request.origin.numa, request.own_job, std::move(adopt),
              [this, version, next = Then(request.id, &Loader::MakeRoomForGuarantees),
               location = LocationOf(request.origin)](const Result<v1::MoveResult>& moved) mutable {
                next(moved.ok() ? Status() : Status(moved.error()).About(location));
                owner_.Collect(version, [] {});  // It may have been unloaded meanwhile.
              });
}

// There is work here only when the version was loaded for someone who asked for less.
void Loader::MakeRoomForGuarantees(Request& request) {
  const Version& version = *request.version;
  const memory::Layout& layout = version.content->image().layout();
  std::vector<size_t> segments = GuaranteedSegments(request.origin, layout);
  if (BytesOf(segments, layout) <= context_.limits.budget_bytes) {
    std::erase_if(segments, [&](size_t segment) { return version.segments[segment].kept; });
  }
  const uint64_t bytes = SubtractOrZero(BytesOf(segments, layout), BytesGivenUpBy(request));
  if (bytes == 0) return Claim(request);
  budget_.Request(request.version, nullptr,
                  {false, bytes, bytes, request.origin.request.priority(), true},
                  [next = Then(request.id, &Loader::Claim),
                   location = LocationOf(request.origin)](const Result<uint64_t>& granted) mutable {
                    next(granted.ok() ? Status() : Status(granted.error()).About(location));
                  });
}

// What the model that `request` replaces is guaranteed now, and will not be.
uint64_t Loader::BytesGivenUpBy(const Request& request) const {
  const auto replaced = context_.inventory.models.find(request.name);
  if (request.intent == Intent::kReuse || replaced == context_.inventory.models.end() ||
      replaced->second.version != request.version)
    return 0;
  const memory::Layout& layout = request.version->content->image().layout();
  std::vector<size_t> given_up;
  std::ranges::set_difference(GuaranteedSegments(replaced->second.origin, layout),
                              GuaranteedSegments(request.origin, layout),
                              std::back_inserter(given_up));
  return BytesOf(given_up, layout);
}

void Loader::Claim(Request& request) {
  request.claiming = true;
  UpdateClaims(*request.version);
  if (!request.origin.request.pin() && request.origin.hot_segments.empty()) return Finish(request);
  keeper_.Secure(request.version,
                 [next = Then(request.id, &Loader::LockGuarantees)]() mutable { next(Status()); });
}

void Loader::LockGuarantees(Request& request) {
  const Version& version = *request.version;
  for (const size_t segment :
       GuaranteedSegments(request.origin, version.content->image().layout())) {
    if (version.segments[segment].kept) continue;
    return Fail(request.id, weightd::Fail(Code::kNoRoom,
                                          "{}: its hot or pinned part does not fit beside the "
                                          "other guarantees, in the budget or in "
                                          "the memory to spare; guarantee less, or unload a model",
                                          LocationOf(request.origin)));
  }
  std::vector<size_t> others;
  for (size_t segment = 0; segment < version.segments.size(); ++segment) {
    if (version.segments[segment].kept && !version.segments[segment].hot) others.push_back(segment);
  }
  context_.scheduler.Run(
      Lane::kUpkeep,
      [content = version.content, hot = request.origin.hot_segments, others = std::move(others),
       location = LocationOf(request.origin)] {
        return LockFirst(content->image(), hot, others).About(location);
      },
      Then(request.id, &Loader::Finish));
}

void Loader::Finish(Request& request) {
  Result<std::string> name = owner_.Bind(request);
  if (!name.ok()) return Fail(request.id, name.error());
  request.version->SetHeat(request.warmth.heat);
  auto ended = requests_.extract(request.id);
  ended.mapped().done(std::move(name));
  owner_.Collect(ended.mapped().version, [] {});  // The name may have led to another version.
}

void Loader::Fail(Id id, const Error& why) {
  auto ended = requests_.extract(id);
  if (ended.empty()) return;
  Request& request = ended.mapped();
  if (request.own_job) request.own_job->cancelled = true;
  if (Version* version = request.version.get();
      version != nullptr && version->phase == Phase::kLoading && RequestsFor(*version).empty()) {
    version->phase = Phase::kLeaving;
    version->job->cancelled = true;
  }
  context_.events.Emit(v1::Event::KIND_LOAD_FAILED, request.name, {}, why.message);
  if (!request.version) return request.done(why);
  owner_.Collect(request.version, [done = std::move(request.done), why]() mutable { done(why); });
}

void Loader::Close() {
  closed_ = true;
  while (!requests_.empty()) Fail(requests_.begin()->first, ShuttingDown());
}

void Loader::UpdateClaims(Version& version) {
  std::vector<const Origin*> claims;
  std::set<std::string_view> being_replaced;
  for (const auto& [id, request] : requests_) {
    if (request.version.get() != &version || !request.claiming) continue;
    claims.push_back(&request.origin);
    if (request.takes_name() || request.intent == Intent::kAmend) {
      being_replaced.insert(request.name);
    }
  }
  for (const auto& [name, model] : context_.inventory.models) {
    if (model.version.get() == &version && !being_replaced.contains(name))
      claims.push_back(&model.origin);
  }
  if (claims.empty()) return;
  version.priority = INT32_MIN;
  version.pinned = false;
  for (SegmentState& state : version.segments) state.hot = false;
  for (const Origin* claim : claims) {
    version.priority = std::max(version.priority, claim->request.priority());
    version.pinned |= claim->request.pin();
    for (const size_t segment : claim->hot_segments) version.segments[segment].hot = true;
  }
  keeper_.Reconsider();
}

std::vector<Id> Loader::RequestsNamed(std::string_view name) const {
  std::vector<Id> ids;
  for (const auto& [id, request] : requests_) {
    if (!name.empty() && request.name == name) ids.push_back(id);
  }
  return ids;
}

std::vector<Id> Loader::RequestsFor(const Version& version) const {
  std::vector<Id> ids;
  for (const auto& [id, request] : requests_) {
    if (request.version.get() == &version) ids.push_back(id);
  }
  return ids;
}

v1::Progress Loader::ProgressOf(const Request& request) {
  if (request.own_job) return Describe(request.own_stage, *request.own_job);
  if (request.version) return Describe(v1::Progress::STAGE_READING, *request.version->job);
  return Describe(v1::Progress::STAGE_INSPECTING, {});
}

v1::Progress Describe(v1::Progress::Stage stage, const memory::Job& job) {
  v1::Progress progress;
  progress.set_stage(stage);
  progress.set_done_bytes(job.done_bytes);
  progress.set_total_bytes(job.total_bytes);
  return progress;
}

}  // namespace weightd::catalog
