#include "daemon/catalog/catalog.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/base/text.h"
#include "daemon/catalog/report.h"
#include "daemon/catalog/verification.h"

namespace weightd::catalog {
namespace {

constexpr auto kCollectionPeriod = std::chrono::milliseconds(500);

Error ShuttingDown() { return Fail(Code::kUnavailable, "the daemon is shutting down"); }

std::string Describe(const os::Peer& peer) {
  return fmt::format("pid {}, uid {}", peer.process_id, peer.user_id);
}

// Unmodified engines hold no lease, so only the kernel knows whether a copy is in use.
bool IsOpenElsewhere(const Content& content) {
  if (!content.resident.entry) return false;
  const Result<bool> open = content.resident.image->IsOpenElsewhere();
  if (!open.ok()) {
    spdlog::warn("{}: {}, so it counts as unused", content.resident.entry->path().string(),
                 open.error().message);
  }
  return open.ok() && *open;
}

}  // namespace

Catalog::Catalog(Scheduler& scheduler, memory::Store& store, Limits limits)
    : scheduler_(scheduler),
      store_(store),
      limits_(limits),
      loader_(scheduler, store, limits_, inventory_, events_, *this) {}

Id Catalog::Load(const v1::LoadRequest& request, Done<std::string> done) {
  return Start(request, Loader::Intent::kReplace, std::move(done));
}

Id Catalog::Prepare(const v1::AttachRequest& request, Done<std::string> done) {
  const Result<const Model*> model = inventory_.FindModel(request.name());
  if (model.ok()) {
    done(request.name());
    return 0;
  }
  std::optional<v1::LoadRequest> load;
  if (request.has_load()) load = request.load();
  for (const auto& [id, pending] : loader_.requests()) {
    if (!request.name().empty() && pending.name == request.name()) load = pending.origin.request;
  }
  if (!load) {
    done(model.error());
    return 0;
  }
  load->set_name(request.name());
  return Start(*load, Loader::Intent::kReuse, std::move(done));
}

Id Catalog::Start(const v1::LoadRequest& request, Loader::Intent intent, Done<std::string> done) {
  Status status = request.name().empty() ? Status() : CheckModelName(request.name());
  if (closed_) status = ShuttingDown();
  if (status.ok()) return loader_.Start(request, intent, std::move(done));
  done(status.error());
  return 0;
}

std::optional<v1::Progress> Catalog::ProgressOf(Id load) const {
  const auto found = loader_.requests().find(load);
  if (found == loader_.requests().end()) return std::nullopt;
  return Loader::ProgressOf(found->second);
}

void Catalog::Cancel(Id load) {
  loader_.Fail(load, Fail(Code::kCancelled, "the load was cancelled"));
}

Result<std::string> Catalog::Bind(Loader::Request& request) {
  if (request.intent == Loader::Intent::kReuse) {
    if (std::optional<std::string> name = NameToReuse(request)) {
      CollectLater();  // The name may have gone to another version in the meantime.
      return *std::move(name);
    }
  }
  const auto taken = inventory_.models.find(request.name);
  std::shared_ptr<Version> previous;
  if (taken != inventory_.models.end()) {
    previous = taken->second.version;
    if (taken->second.loaded_by > request.id && previous != request.version) {
      return Fail(Code::kConflict, "a later load took the name {} first", Quoted(request.name));
    }
  }

  Model model{request.origin, request.intent == Loader::Intent::kReplace ? request.id : 0,
              request.version};
  TRY(Publish(request.name, model));
  inventory_.models.insert_or_assign(request.name, std::move(model));
  request.version->last_name = request.name;
  request.version->last_source = request.origin.request.source();
  events_.Emit(v1::Event::KIND_LOADED, request.name, request.version->id,
               request.origin.request.source().location());
  if (previous) Collect(previous, [] {});
  return request.name;
}

// An existing model that satisfies an attach. Failing that, leaves the request with a free name.
std::optional<std::string> Catalog::NameToReuse(Loader::Request& request) const {
  if (!request.origin.request.name().empty()) {
    return inventory_.models.contains(request.name) ? std::optional(request.name) : std::nullopt;
  }
  for (const auto& [name, model] : inventory_.models) {
    if (model.version == request.version) return name;
  }
  const std::string derived = request.name;
  for (int number = 2; inventory_.models.contains(request.name); ++number) {
    request.name = fmt::format("{}-{}", derived, number);
  }
  return std::nullopt;
}

// Points the model's stable path at its files.
Status Catalog::Publish(const std::string& name, Model& model) {
  const Origin& origin = model.origin;
  std::filesystem::path target = origin.real_folder;
  if (const auto& copy = model.version->content->resident.entry) {
    target = copy->path();
  } else if (origin.real_folder.empty()) {
    model.view = TRY(store_.Stage(model.version->id));
    for (size_t i = 0; i < origin.parts.size(); ++i) {
      TRY(os::ReplaceLink(model.view->path() / origin.parts[i].name, origin.real_parts[i]));
    }
    TRY(model.view->Commit());
    target = model.view->path();
  }
  model.path = origin.entry.empty() ? store_.LinkOf(name) : store_.LinkOf(name) / origin.entry;
  return store_.Link(name, target);
}

void Catalog::Unload(std::string_view name, Done<v1::UnloadResponse> done) {
  std::vector<Id> loading;
  for (const auto& [id, request] : loader_.requests()) {
    if (!name.empty() && request.name == name) loading.push_back(id);
  }
  for (const Id id : loading) {
    loader_.Fail(id, Fail(Code::kCancelled, "{} was unloaded while it was loading", Quoted(name)));
  }
  const Result<const Model*> model = inventory_.FindModel(name);
  if (!model.ok()) return loading.empty() ? done(model.error()) : done(v1::UnloadResponse());

  const std::shared_ptr<Version> version = (*model)->version;
  version->last_name = name;
  store_.Unlink(name);
  inventory_.models.erase(std::string(name));
  events_.Emit(v1::Event::KIND_UNLOADED, name, version->id);
  Collect(version, [this, version, done = std::move(done)]() mutable {
    v1::UnloadResponse response;
    response.set_still_in_use(version->content && !inventory_.IsNamed(*version));
    done(response);
  });
}

void Catalog::Verify(std::string_view name, std::shared_ptr<memory::Job> job,
                     Done<v1::Verification> done) {
  const Result<const Model*> model = inventory_.FindModel(name);
  if (!model.ok()) return done(model.error());
  scheduler_.Run(
      Lane::kBulk,
      [content = (*model)->version->content, parts = (*model)->origin.parts, job = std::move(job)] {
        return catalog::Verify(*content, parts, *job);
      },
      std::move(done));
}

Result<Snapshot> Catalog::Find(std::string_view name) const {
  const Version& version = *TRY(inventory_.FindModel(name))->version;
  return Snapshot{version.id, version.content};
}

Result<Attachment> Catalog::Attach(std::string_view name, os::Peer peer) {
  Version& version = *TRY(inventory_.FindModel(name))->version;
  version.leases[++last_lease_] = {std::string(name), peer, Clock::now()};
  events_.Emit(v1::Event::KIND_ATTACHED, name, version.id, Describe(peer));
  return Attachment{last_lease_, {version.id, version.content}};
}

void Catalog::Detach(Id lease) {
  for (const std::shared_ptr<Version>& version : inventory_.versions) {
    const auto ended = version->leases.extract(lease);
    if (ended.empty()) continue;
    events_.Emit(v1::Event::KIND_DETACHED, ended.mapped().name, version->id,
                 Describe(ended.mapped().peer));
    return Collect(version, [] {});
  }
}

bool Catalog::IsWanted(const Version& version) const {
  return version.phase != Version::Phase::kServing || !version.leases.empty() ||
         inventory_.IsNamed(version) || !loader_.RequestsFor(&version).empty();
}

// Releases a version if it has no name and no user, and then calls `then` either way.
void Catalog::Collect(const std::shared_ptr<Version>& version, Task then) {
  if (IsWanted(*version)) return then();
  scheduler_.Run(
      Lane::kUpkeep, [content = version->content] { return IsOpenElsewhere(*content); },
      [this, version, then = std::move(then)](bool open) mutable {
        if (!open && !IsWanted(*version)) return loader_.Release(version, std::move(then));
        CollectLater();
        then();
      });
}

// Nothing tells us when an unmodified engine lets go, so look again until it has.
void Catalog::CollectLater() {
  if (std::exchange(collection_due_, true)) return;
  scheduler_.PostAfter(kCollectionPeriod, [this] {
    collection_due_ = false;
    for (const auto& version : inventory_.versions) Collect(version, [] {});
  });
}

void Catalog::Report(std::string_view name, Done<v1::GetStatusResponse> done) {
  Result<StatusDraft> draft = DraftStatus(inventory_, loader_, name);
  if (!draft.ok()) return done(draft.error());
  draft->response.set_budget_bytes(limits_.budget_bytes);
  draft->response.set_store_dir(ToUtf8(store_.folder().path().string()));
  scheduler_.Run(
      Lane::kQuery, [draft = *std::move(draft)]() mutable { return CompleteStatus(draft); },
      std::move(done));
}

Id Catalog::Watch(const Events::Watcher& watcher) {
  for (const auto& [name, model] : inventory_.models) {
    watcher(Events::Make(v1::Event::KIND_PRESENT, name, model.version->id,
                         model.origin.request.source().location()));
  }
  watcher(Events::Make(v1::Event::KIND_SYNCED, {}));
  return events_.Add(watcher);
}

void Catalog::Close() {
  closed_ = true;
  while (!loader_.requests().empty()) {
    loader_.Fail(loader_.requests().begin()->first, ShuttingDown());
  }
}

}  // namespace weightd::catalog
