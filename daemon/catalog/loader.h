#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "daemon/catalog/events.h"
#include "daemon/catalog/inspection.h"
#include "daemon/catalog/inventory.h"
#include "daemon/catalog/scheduler.h"

namespace weightd::catalog {

// Takes each request from a source to a warm version: inspect, admit, read. Requests for the same
// files share one version, which is read once and cancelled only when none of them waits.
class Loader {
 public:
  // An operator's load takes its name from whichever model has it. An attach never does.
  enum class Intent : uint8_t { kReplace, kReuse };

  struct Request {
    Id id = 0;
    Intent intent = Intent::kReplace;
    Origin origin;
    std::string name;  // Empty until a derived one is known.
    Done<std::string> done;
    std::optional<Inspection> inspection;  // Held while it waits for room.
    std::shared_ptr<Version> version;      // Set once admitted.
    std::shared_ptr<memory::Job> verifying;
  };

  // The one who decides about names.
  class Owner {
   public:
    virtual ~Owner() = default;
    // Gives a warm version its name, and returns that name.
    virtual Result<std::string> Bind(Request& request) = 0;
    // A request for `version` failed, which may leave nobody who wants it.
    virtual void Abandoned(const std::shared_ptr<Version>& version) = 0;
  };

  Loader(Scheduler& scheduler, memory::Store& store, const Limits& limits, Inventory& inventory,
         const Events& events, Owner& owner)
      : scheduler_(scheduler),
        store_(store),
        limits_(limits),
        inventory_(inventory),
        events_(events),
        owner_(owner) {}

  Id Start(const v1::LoadRequest& load, Intent intent, Done<std::string> done);
  // Ends a request with `why`, unless it has ended.
  void Fail(Id id, const Error& why);

  // Frees a version's memory on a lane, takes it off the budget, and then calls `then`.
  void Release(const std::shared_ptr<Version>& version, Task then);

  const std::map<Id, Request>& requests() const { return requests_; }
  std::vector<Id> RequestsFor(const Version* version) const;
  static v1::Progress ProgressOf(const Request& request);

 private:
  Status OnInspected(Request& request, Result<Inspection> inspection);
  Status TryToAdmit(Request& request);
  Result<Room> MeasureRoom() const;
  void Read(const std::shared_ptr<Version>& version, formats::OpenCheckpoint source);
  void OnRead(const std::shared_ptr<Version>& version, Result<std::shared_ptr<Content>> content);
  void Finish(Id id);
  void VerifyThenFinish(Request& request);
  void Forget(const std::shared_ptr<Version>& version);

  Scheduler& scheduler_;
  memory::Store& store_;
  const Limits& limits_;
  Inventory& inventory_;
  const Events& events_;
  Owner& owner_;
  std::map<Id, Request> requests_;
  Id last_id_ = 0;
};

v1::Progress Describe(v1::Progress::Stage stage, const memory::Job& job);

}  // namespace weightd::catalog
