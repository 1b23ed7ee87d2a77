#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "daemon/catalog/events.h"
#include "daemon/catalog/inventory.h"
#include "daemon/catalog/loader.h"
#include "daemon/catalog/scheduler.h"
#include "weightd/v1/attach.pb.h"
#include "weightd/v1/service.pb.h"

namespace weightd::catalog {

// A model's content as of one moment. Holding it keeps the memory, so hold it briefly.
struct Snapshot {
  std::string version;
  std::shared_ptr<const Content> content;
};

struct Attachment {
  Id lease;
  Snapshot snapshot;
};

// Names, versions and leases: all that both endpoints can ask for. Call it only on the
// scheduler's own thread. No method blocks.
class Catalog final : private Loader::Owner {
 public:
  Catalog(Scheduler& scheduler, memory::Store& store, Limits limits);

  // Gives `done` the model's name once it is warm. The id serves ProgressOf and Cancel.
  Id Load(const v1::LoadRequest& request, Done<std::string> done);
  // The same for a client, which waits for a load under way, or starts one if it named a source.
  Id Prepare(const v1::AttachRequest& request, Done<std::string> done);
  // Nothing once the load has ended.
  std::optional<v1::Progress> ProgressOf(Id load) const;
  void Cancel(Id load);

  void Unload(std::string_view name, Done<v1::UnloadResponse> done);

  // `job` shows the progress, and cancels.
  void Verify(std::string_view name, std::shared_ptr<memory::Job> job, Done<v1::Verification> done);

  Result<Snapshot> Find(std::string_view name) const;
  // The lease keeps the model's present version until Detach, whatever becomes of its name.
  Result<Attachment> Attach(std::string_view name, os::Peer peer);
  void Detach(Id lease);

  // For one model, or for all if `name` is empty.
  void Report(std::string_view name, Done<v1::GetStatusResponse> done);

  // Tells `watcher` of the present models at once, and of each change until Unwatch.
  Id Watch(const Events::Watcher& watcher);
  void Unwatch(Id watch) { events_.Remove(watch); }

  // Fails the loads under way, and refuses new ones.
  void Close();

 private:
  Id Start(const v1::LoadRequest& request, Loader::Intent intent, Done<std::string> done);
  Result<std::string> Bind(Loader::Request& request) override;
  void Abandoned(const std::shared_ptr<Version>& version) override {
    Collect(version, [] {});
  }
  std::optional<std::string> NameToReuse(Loader::Request& request) const;
  Status Publish(const std::string& name, Model& model);
  bool IsWanted(const Version& version) const;
  void Collect(const std::shared_ptr<Version>& version, Task then);
  void CollectLater();

  Scheduler& scheduler_;
  memory::Store& store_;
  Limits limits_;
  Inventory inventory_;
  Events events_;
  Loader loader_;
  Id last_lease_ = 0;
  bool collection_due_ = false;
  bool closed_ = false;
};

}  // namespace weightd::catalog
