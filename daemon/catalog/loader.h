#pragma once

#include <functional>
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
  };

  // Gives a warm version its name, and returns that name.
  using Bind = std::function<Result<std::string>(Request&)>;

  Loader(Scheduler& scheduler, memory::Store& store, const Limits& limits, Inventory& inventory,
         const Events& events, Bind bind)
      : scheduler_(scheduler),
        store_(store),
        limits_(limits),
        inventory_(inventory),
        events_(events),
        bind_(std::move(bind)) {}

  Id Start(const v1::LoadRequest& load, Intent intent, Done<std::string> done);
  // Ends a request with `why`, unless it has ended.
  void Fail(Id id, const Error& why);

  // Frees a version's memory on a lane, takes it off the budget, and then calls `then`.
  void Release(const std::shared_ptr<Version>& version, Task then);

  const std::map<Id, Request>& requests() const { return requests_; }
  static v1::Progress ProgressOf(const Request& request);

 private:
  Status OnInspected(Request& request, Result<Inspection> inspection);
  Status TryToAdmit(Request& request);
  Result<Room> MeasureRoom() const;
  void Read(const std::shared_ptr<Version>& version, formats::OpenCheckpoint source);
  void OnRead(const std::shared_ptr<Version>& version, Result<std::shared_ptr<Content>> content);
  void Finish(Id id);
  void Forget(const std::shared_ptr<Version>& version);
  std::vector<Id> RequestsFor(const Version* version) const;

  Scheduler& scheduler_;
  memory::Store& store_;
  const Limits& limits_;
  Inventory& inventory_;
  const Events& events_;
  Bind bind_;
  std::map<Id, Request> requests_;
  Id last_id_ = 0;
};

}  // namespace weightd::catalog
