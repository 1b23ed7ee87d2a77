#pragma once

#include "daemon/async/await.h"
#include "daemon/model/inventory.h"
#include "daemon/state/folder.h"

namespace weightd::state {

// Keeps the saved state up with the inventory: after each change, and now and then for the sake of
// heat and of a write that failed.
class Saver {
 public:
  Saver(core::Inventory& inventory, const memory::Store& store)
      : inventory_(inventory), store_(store) {}

  // Nothing is saved until this is called. `folder` must outlive the scheduler's threads.
  void Begin(Folder& folder);

  // For a change that emits no event.
  void Mark();
  // Returns once all changes so far have reached the drive, or have failed to.
  core::Async<> Flush();
  // Needs no event thread, and calls `then` on a lane.
  void SaveLast(core::Callback then);

  const Status& outcome() const { return outcome_; }
  uint64_t failures() const { return failures_; }

 private:
  absl::AnyInvocable<Status()> PlanWrite(bool whole) const;
  core::Async<> Serve(core::Task& task);

  core::Inventory& inventory_;
  const memory::Store& store_;
  Folder* folder_ = nullptr;
  std::string boot_id_;
  core::Hold subscription_;
  core::Signal marked_;
  core::Signal written_;
  uint64_t written_marks_ = 0;
  std::optional<core::Clock::time_point> writing_since_;
  Status outcome_;
  uint64_t failures_ = 0;
};

Note ExplainUnsaved(const Error& error);

}  // namespace weightd::state
