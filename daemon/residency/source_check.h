// What has become of a model's files since they were loaded.
#pragma once

#include "daemon/async/await.h"
#include "daemon/memory/alarms.h"
#include "daemon/model/inventory.h"

namespace weightd::core {

struct SourceChange {
  enum class Kind : uint8_t {
    kNone,
    kGone,      // Some file is missing.
    kPartial,   // Some shards are new and some are not, which may be a download under way.
    kTouched,   // Only times have changed, going by samples.
    kWritten,   // All that changed was written in place.
    kReplaced,  // New files stand at the old paths.
    kMoved,     // A link, or a cache's ref, points elsewhere.
    kUnknown,   // We lack the descriptors or the memory to look.
  };
  Kind kind = Kind::kNone;
  std::string file;         // One that changed.
  std::string seen;         // Differs for as long as the files are still changing.
  bool unfinished = false;  // One is open for writing, or has holes.
};

// These two block. Where nothing differs from what was seen `before`, that is the answer.
SourceChange ExamineSource(const Origin& origin, const SourceChange& before = {});
// A file in whose place the model's own path would now find another, or none.
std::optional<std::string> FindDisplaced(const Origin& origin);

// The mount that its source depends on now. It asks no server.
Async<std::string> FindMount(Task& task, const Origin& origin);

// Whether a mapped version is due for the next check. It asks no server.
bool MayBeOverwritten(const Version& version);
// Marks a copy that has left the store. Marks a mapped version, and stops its clients, if its size
// or samples prove that it has changed.
Async<> CheckFiles(Task& task, Inventory& inventory, const memory::Alarms& alarms,
                   VersionPtr version);

}  // namespace weightd::core
