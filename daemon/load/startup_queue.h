#pragma once

#include "daemon/load/loader.h"

namespace weightd::core {

// Loads the configured and the restored models one after another, so that the first is warm as
// early as it can be. It passes over one that stalls, and tries again, ever more slowly, one that
// fails.
class StartupQueue {
 public:
  StartupQueue(Inventory& inventory, Loader& loader) : inventory_(inventory), loader_(loader) {}

  // Makes these the configuration file's models. Returns a line for each that this changes.
  std::vector<std::string> Configure(std::span<const LoadRequest> entries);
  // Nothing is loaded unasked before this. Calls `on_settled` once, when each model has been
  // loaded, has failed or has stalled.
  Async<> Serve(Task& task, Callback on_settled);
  // Starts the load of this model now, if it is wanted: a client is waiting.
  void Hurry(const std::string& name);

 private:
  struct Pace {
    Progress progress;             // As last seen,
    Clock::time_point stirred_at;  // and when that last changed.
    Clock::duration pause{};
    Clock::time_point retry_at;
  };

  bool Want(const LoadRequest& entry);
  bool IsCarriedOut(const LoadRequest& entry) const;
  void Drop(const std::string& name);
  bool Advance();
  void Start(const Wanted& wanted);
  Async<> Attempt(Task& task, std::string name, Async<std::string> load);

  Inventory& inventory_;
  Loader& loader_;
  std::map<std::string, Pace> paces_;
  Signal due_;
  bool begun_ = false;
};

}  // namespace weightd::core
