// Finds what an earlier daemon left, before this one serves. Reads no weights.
#pragma once

#include "daemon/memory/alarms.h"
#include "daemon/model/limits.h"
#include "daemon/model/model.h"
#include "daemon/state/folder.h"

namespace weightd::state {

struct Inheritance {
  // Mapped, but not locked.
  struct Adopted {
    core::Version version;
    core::Content content;
    core::ArrangementPtr arrangement;
    core::Warmth warmth;
    bool huge_pages_measured = false;
  };
  struct Named {
    core::Model model;  // Which knows its version only by its id.
    bool is_warm = false;
  };

  std::vector<Adopted> versions;
  std::vector<Named> models;         // Hottest first.
  std::vector<core::Wanted> wanted;  // Those that have to be loaded from their sources.
  std::map<std::string, LoadRequest> applied;
  std::vector<std::filesystem::path> rubbish;  // Entries of the store that cannot be served.
  std::optional<Note> damage;
};

// Blocks. `state` may be null. It fails if the catalog or a copy is newer, or cannot be opened just
// now. What is damaged or lost is logged, and loaded again where it has a source. The store's
// entries go with the result, unless the store has been told to keep them.
Result<Inheritance> Adopt(memory::Store& store, Folder* state, const memory::Alarms& alarms,
                          const core::ModelRoots& model_roots);

}  // namespace weightd::state
