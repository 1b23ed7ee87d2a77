#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/catalog/budget.h"
#include "daemon/catalog/context.h"
#include "daemon/catalog/keeper.h"
#include "daemon/catalog/loader.h"
#include "daemon/catalog/names.h"
#include "daemon/catalog/patrol.h"
#include "daemon/catalog/prefetcher.h"
#include "daemon/catalog/publisher.h"
#include "daemon/catalog/sampler.h"
#include "weightd/v1/attach.pb.h"
#include "weightd/v1/service.pb.h"

namespace weightd::catalog {

// A model as of one moment. Holding its content keeps the memory, so hold it briefly.
struct Snapshot {
  std::string version;
  std::shared_ptr<const formats::Checkpoint> checkpoint;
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

// All that both endpoints can ask for. Call it only on the scheduler's own thread. No method
// blocks.
class Catalog {
 public:
  Catalog(Scheduler& scheduler, memory::Store& store, Limits limits);

  // Gives `done` the model's name once it is warm. The id serves ProgressOf and Cancel.
  Id Load(const v1::LoadRequest& request, Done<std::string> done);
  // The same for a client, which warms an evicted model, waits for a load under way, or starts one
  // if it named a source.
  Id Prepare(const v1::AttachRequest& request, Done<std::string> done);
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
  void Detach(Id lease);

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
  Result<Model*> FindWarm(std::string_view name);
  // As FindModel, unless a load under way could undo a change to its options.
  Result<Model*> FindAtRest(std::string_view name);
  // Counts a reader of `version` until `done` is called.
  template <typename T>
  Done<T> Reading(std::shared_ptr<Version> version, Done<T> done);

  Context context_;
  Keeper keeper_;
  Sampler sampler_;
  Prefetcher prefetcher_;
  Budget budget_;
  Mover mover_;
  Names names_;
  Loader loader_;
  Publisher publisher_;
  Patrol patrol_;
  Id last_lease_ = 0;
};

}  // namespace weightd::catalog
