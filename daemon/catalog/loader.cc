#include "daemon/catalog/loader.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/os/host_memory.h"
#include "common/wire/descriptors.h"
#include "daemon/catalog/verification.h"

namespace weightd::catalog {
namespace {

using Phase = Version::Phase;

Result<std::shared_ptr<Content>> ReadContent(const memory::LoadOrder& order, v1::Backing backing,
                                             memory::Store& store) {
  auto content = std::make_shared<Content>();
  content->resident = TRY(backing == v1::BACKING_COPY ? LoadCopy(order, store) : LoadMapped(order));
  content->attach_frames = wire::EncodeAttachFrames(order.source.checkpoint);
  return content;
}

}  // namespace

Id Loader::Start(const v1::LoadRequest& load, Intent intent, Done<std::string> done) {
  const Id id = ++last_id_;
  Request& request = requests_[id];
  request = {id, intent, {.request = load}, load.name(), std::move(done)};
  scheduler_.Run(
      Lane::kInspect, [&store = store_, load] { return Inspect(load, store.folder().path()); },
      [this, id](Result<Inspection> inspection) {
        const auto found = requests_.find(id);
        if (found == requests_.end()) return;
        const Status status = OnInspected(found->second, std::move(inspection));
        if (!status.ok()) Fail(id, status.error());
      });
  return id;
}

Status Loader::OnInspected(Request& request, Result<Inspection> inspection) {
  request.inspection = TRY(std::move(inspection));
  request.origin = std::move(request.inspection->origin);
  if (request.name.empty()) request.name = request.inspection->source.checkpoint.default_name;
  if (const Status named = CheckModelName(request.name); !named.ok()) {
    request.name.clear();
    return named;
  }
  return TryToAdmit(request);
}

Status Loader::TryToAdmit(Request& request) {
  Inspection& inspection = request.inspection.value();
  const std::string location = Printable(request.origin.request.source().location());
  const Room room = TRY(MeasureRoom());
  inspection.facts.already_copied = inventory_.FindVersion(inspection.copied_id) != nullptr;
  // An attach that names no backing takes the files in whichever form is already warm.
  v1::Backing requested = request.origin.request.backing();
  if (request.intent == Intent::kReuse && requested == v1::BACKING_AUTO &&
      inspection.facts.already_copied) {
    requested = v1::BACKING_COPY;
  }
  const BackingChoice choice = TRY(ChooseBacking(requested, inspection.facts, room));
  request.origin.backing_reason = choice.reason;

  const bool copy = choice.backing == v1::BACKING_COPY;
  const std::string& id = copy ? inspection.copied_id : inspection.mapped_id;
  request.version = inventory_.FindVersion(id);
  if (!request.version) {
    const uint64_t bytes = copy ? inspection.facts.copied_bytes : inspection.facts.mapped_bytes;
    if (Status admitted = Admit(choice.backing, bytes, room); !admitted.ok()) {
      const bool room_is_coming = std::ranges::any_of(
          inventory_.versions, [](const auto& other) { return other->phase == Phase::kLeaving; });
      return room_is_coming ? Status() : std::move(admitted).About(location);
    }
    request.version = std::make_shared<Version>(Version{id, choice.backing, bytes});
    request.version->job->total_bytes = inspection.facts.mapped_bytes;
    inventory_.versions.push_back(request.version);
    events_.Emit(v1::Event::KIND_LOADING, request.name, id, location);
    Read(request.version, std::move(inspection.source));
  }
  // Closing files and freeing descriptors by the thousand is no work for this thread.
  scheduler_.Offload(Lane::kInspect, [spent = std::exchange(request.inspection, {})] {});
  if (request.version->phase == Phase::kServing) Finish(request.id);
  return {};
}

Result<Room> Loader::MeasureRoom() const {
  Room room{limits_.budget_bytes, inventory_.ChargedBytes(),
            SubtractOrZero(TRY(os::ReadHostMemory()).available, limits_.floor_bytes),
            TRY(store_.folder().FreeBytes())};
  for (const auto& version : inventory_.versions) {
    if (version->phase != Phase::kLoading) continue;
    const uint64_t unfilled = SubtractOrZero(version->charged_bytes, version->job->done_bytes);
    room.memory_bytes = SubtractOrZero(room.memory_bytes, unfilled);
    if (version->backing == v1::BACKING_COPY) {
      room.store_bytes = SubtractOrZero(room.store_bytes, unfilled);
    }
  }
  return room;
}

void Loader::Read(const std::shared_ptr<Version>& version, formats::OpenCheckpoint source) {
  scheduler_.Run(
      Lane::kBulk,
      [&store = store_, floor = limits_.floor_bytes, id = version->id, backing = version->backing,
       job = version->job, source = std::move(source)]() mutable {
        Result<std::shared_ptr<Content>> content =
            ReadContent({id, source, floor, *job}, backing, store);
        if (content.ok()) (*content)->checkpoint = std::move(source.checkpoint);
        return content;
      },
      [this, version](Result<std::shared_ptr<Content>> content) {
        OnRead(version, std::move(content));
      });
}

void Loader::OnRead(const std::shared_ptr<Version>& version,
                    Result<std::shared_ptr<Content>> content) {
  const std::vector<Id> waiting = RequestsFor(version.get());
  if (!content.ok()) {
    Forget(version);
    for (const Id id : waiting) Fail(id, content.error());
    return;
  }
  version->content = *std::move(content);
  if (waiting.empty()) return Release(version, [] {});
  version->phase = Phase::kServing;
  for (const Note& note : version->content->resident.notes) {
    spdlog::warn("{}: {}; {}", Quoted(requests_.at(waiting.front()).name), note.message,
                 note.remedy);
  }
  for (const Id id : waiting) Finish(id);
}

void Loader::Finish(Id id) {
  const auto found = requests_.find(id);
  if (found == requests_.end()) return;
  if (found->second.origin.request.verify() && !found->second.verifying) {
    return VerifyThenFinish(found->second);
  }
  Result<std::string> name = owner_.Bind(found->second);
  if (!name.ok()) return Fail(id, name.error());
  requests_.extract(found).mapped().done(std::move(name));
}

void Loader::VerifyThenFinish(Request& request) {
  request.verifying = std::make_shared<memory::Job>();
  scheduler_.Run(
      Lane::kBulk,
      [content = request.version->content, parts = request.origin.parts, job = request.verifying]()
          -> Status { return RequireSound(TRY(Verify(*content, parts, *job))); },
      [this, id = request.id](const Status& sound) {
        sound.ok() ? Finish(id) : Fail(id, sound.error());
      });
}

void Loader::Fail(Id id, const Error& why) {
  auto ended = requests_.extract(id);
  if (ended.empty()) return;
  Request& request = ended.mapped();
  if (request.verifying) request.verifying->cancelled = true;
  if (Version* version = request.version.get();
      version != nullptr && version->phase == Phase::kLoading && RequestsFor(version).empty()) {
    version->phase = Phase::kLeaving;
    version->job->cancelled = true;
  }
  events_.Emit(v1::Event::KIND_LOAD_FAILED, request.name, {}, why.message);
  if (request.version) owner_.Abandoned(request.version);
  request.done(why);
}

void Loader::Release(const std::shared_ptr<Version>& version, Task then) {
  version->phase = Phase::kLeaving;
  scheduler_.Run(
      Lane::kUpkeep, [last_reference = std::move(version->content)] { return Status(); },
      [this, version, then = std::move(then)](const Status&) mutable {
        Forget(version);
        then();
      });
}

void Loader::Forget(const std::shared_ptr<Version>& version) {
  std::erase(inventory_.versions, version);
  for (const Id id : RequestsFor(nullptr)) {
    const auto found = requests_.find(id);
    if (found == requests_.end() || !found->second.inspection) continue;
    if (const Status status = TryToAdmit(found->second); !status.ok()) Fail(id, status.error());
  }
}

std::vector<Id> Loader::RequestsFor(const Version* version) const {
  std::vector<Id> ids;
  for (const auto& [id, request] : requests_) {
    if (request.version.get() == version) ids.push_back(id);
  }
  return ids;
}

v1::Progress Loader::ProgressOf(const Request& request) {
  if (request.verifying) return Describe(v1::Progress::STAGE_VERIFYING, *request.verifying);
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
