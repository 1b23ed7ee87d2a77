#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/catalog/adoption.h"
#include "daemon/catalog/budget.h"
#include "daemon/catalog/context.h"
#include "daemon/catalog/keeper.h"
#include "daemon/catalog/loader.h"
#include "daemon/catalog/names.h"
#include "daemon/catalog/patrol.h"
#include "daemon/catalog/prefetcher.h"
#include "daemon/catalog/preparer.h"
#include "daemon/catalog/publisher.h"
#include "daemon/catalog/roster.h"
#include "daemon/catalog/sampler.h"
#include "daemon/catalog/saver.h"
#include "weightd/v1/attach.pb.h"
#include "weightd/v1/service.pb.h"

namespace weightd::catalog {

// A model as of one moment. Holding its content keeps the memory, so hold it briefly.
struct Snapshot {
  std::string version;
  std::shared_ptr<const sources::Checkpoint> checkpoint;
  // Both are null while it is evicted.
  std::shared_ptr<const Content> content;
  std::shared_ptr<const Arrangement> arrangement;
};

struct Attachment {
  Id lease;
  std::string name;
  Snapshot snapshot;
  size_t first_file = 0;  // Of its replica, in the image.
  std::optional<NodeId> node;
  std::filesystem::path path;
};

// What a reload can change.
struct Configuration {
  Limits limits;
  ModelRoots model_roots;
  std::vector<v1::LoadRequest> models;
  v1::Setup setup;
};

// How the daemon is doing, for its service manager.
struct Pulse {
  bool ready = false;
  std::string summary;
};

// All that both endpoints can ask for. Call it only on the scheduler's own thread. No method
// blocks.
class Catalog {
 public:
  Catalog(Scheduler& scheduler, memory::Store& store, Limits limits);

  // Takes over from an earlier daemon, and from then on saves to `state`, unless that is null.
  // Calls `on_locked` once what was adopted is locked again; it is served even before.
  void Open(Inheritance inheritance, const Configuration& configuration, state::Folder* state,
            Task on_locked);
  // Returns a line for each model that this loads or unloads.
  std::vector<std::string> Configure(const Configuration& configuration);
  // Shows a note about the daemon in status, in place of any on its topic.
  void AddNote(const Note& note) { context_.notes[note.topic] = note; }
  void RemoveNote(const std::string& topic) { context_.notes.erase(topic); }
  v1::Counters& counters() { return context_.events.counters(); }
  Pulse TakePulse() const;

  // Calls `done` once all that has changed so far is saved. Loads leave that to their callers, who
  // first want the model as it was at that moment; every other change includes it.
  void Save(Done<std::monostate> done) { saver_.Save(std::move(done)); }

  // Gives `done` the model's name once it is warm. The id serves ProgressOf and Cancel.
  Id Load(const v1::LoadRequest& request, Done<std::string> done);
  // The same for a client, which warms an evicted model, waits for a load under way, or starts one
  // if it named a source.
  Id Prepare(const v1::AttachRequest& request, Done<std::string> done,
             const Standing& standing = {});
  Publisher& publisher() { return publisher_; }
  // Nothing once the load has ended.
  std::optional<v1::Progress> ProgressOf(Id load) const;
  void Cancel(Id load);

  void Unload(std::string_view name, Done<v1::UnloadResponse> done);
  // Gives `done` the bytes freed.
  void Evict(std::string_view name, Done<uint64_t> done);
  void Pin(std::string_view name, bool pin, Done<std::string> done);
  // `job` shows the progress, and cancels.
  void Verify(std::string_view name, std::shared_ptr<memory::Job> job, Done<v1::Verification> done);
  // Applies to every name of the model's version.
  void Move(std::string_view name, NumaPlan plan, std::shared_ptr<memory::Job> job,
            Done<v1::MoveResult> done);

  Result<Snapshot> Find(std::string_view name);
  // The lease keeps the model's present version until Detach, whatever becomes of its name.
  Result<Attachment> Attach(std::string_view name, os::Peer peer,
                            const v1::AttachRequest& request = {});
  // A lease for a client that has the version mapped from before a restart.
  Result<Id> Renew(const v1::Renew& request, os::Peer peer);
  void Detach(Id lease);
  Result<v1::Locked> FindLocked(const v1::QueryLocked& request) const;

  // Both count as a use of `extents`. Prefetch gives `done` the bytes that were cold.
  void Hint(std::string_view version, std::vector<memory::Extent> extents);
  void Prefetch(std::string_view version, std::vector<memory::Extent> extents,
                std::shared_ptr<const memory::Job> job, Done<uint64_t> done);

  // For one model, or for all if `name` is empty.
  void Report(std::string_view name, Done<v1::GetStatusResponse> done);
  // Up to `count` segments of a warm version, with all but their residency.
  v1::ListSegmentsResponse DescribeSegments(std::string_view version, size_t first,
                                            size_t count) const;

  // Tells `watcher` of the present models at once, and of each change until Unwatch.
  Id Watch(const Events::Watcher& watcher);
  void Unwatch(Id watch) { context_.events.Remove(watch); }

  void CheckPressure() { keeper_.CheckPressure(); }

  // Fails the loads under way, and refuses new ones.
  void Close();

 private:
  // Null unless it is warm. Unlike Inventory::FindVersion, this finds an overwritten one too.
  std::shared_ptr<Version> FindServing(std::string_view version) const;
  Id GrantLease(Version& version, std::string_view name, os::Peer peer, std::optional<NodeId> node);
  Result<Model*> FindWarm(std::string_view name);
  // As FindModel, unless a load under way could undo a change to its options.
  Result<Model*> FindAtRest(std::string_view name);
  // Counts a reader of `version` until `done` is called.
  template <typename T>
  Done<T> Reading(std::shared_ptr<Version> version, Done<T> done);
  // Holds a success back until it is saved, and makes it a failure if it cannot be.
  template <typename T>
  Done<T> Saved(Done<T> done);

  Context context_;
  Saver saver_;
  Keeper keeper_;
  Sampler sampler_;
  Prefetcher prefetcher_;
  Budget budget_;
  Mover mover_;
  Names names_;
  Loader loader_;
  Publisher publisher_;
  Patrol patrol_;
  Roster roster_;
  Preparer preparer_;
  Id last_lease_ = 0;
};

}  // namespace weightd::catalog
