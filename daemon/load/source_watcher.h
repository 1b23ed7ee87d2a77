#pragma once

#include "daemon/load/loader.h"
#include "daemon/residency/source_check.h"

namespace weightd::core {

// Visits each version and each source about once a second, and by itself, so that one on a hung
// mount delays no other. Loads again what has changed or has left the store, and evicts what is
// idle.
class SourceWatcher {
 public:
  SourceWatcher(Inventory& inventory, Loader& loader, Budget& budget, PathLinker& linker,
                const memory::Alarms& alarms);

  // It finds by itself those that are loaded.
  void Add(const VersionPtr& version);
  void Add(const std::string& name);

 private:
  struct Finding {
    SourceChange change;
    bool settled = false;    // It is as it was at the last visit.
    bool displaced = false;  // See FindDisplaced.
  };

  Async<> WatchVersion(Task& task, VersionPtr version);
  bool IsOverdue(const Version& version) const;
  Async<> WatchSource(Task& task, std::string name);
  // Says whether to load it again now.
  bool React(const Model& model, Finding finding);
  bool IsWorthRemaking(const Model& model) const;
  Async<> Follow(Task& task, std::string name);
  Clock::duration PeriodFor(const sources::Checkpoint& checkpoint) const;

  Inventory& inventory_;
  Loader& loader_;
  Budget& budget_;
  PathLinker& linker_;
  const memory::Alarms& alarms_;
  std::set<VersionPtr> versions_;
  std::set<std::string> names_;
  Hold subscription_;
};

}  // namespace weightd::core
