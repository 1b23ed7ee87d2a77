#pragma once

#include <string>

#include "daemon/memory/load.h"
#include "daemon/memory/supply.h"

namespace weightd::memory {

// Makes an entry in the store, with as many replicas as the placement has, and with `record` for
// the next daemon. Blocks. A failure or a cancellation leaves nothing behind.
Result<Resident> LoadCopy(const LoadOrder& order, Supply& supply, std::string_view record,
                          Store& store);

// Maps the files of an entry that an earlier daemon made. Reads nothing, and locks nothing.
Result<std::unique_ptr<Image>> MapCopy(const std::filesystem::path& entry,
                                       const sources::Checkpoint& checkpoint,
                                       const Placement& placement);

// Whether all of a copy's files are still in its entry. Those of a login session's /dev/shm may go.
bool IsInStore(const Resident& copy, const sources::Checkpoint& checkpoint);

// What a copy takes of the budget.
uint64_t BytesOfCopy(const sources::Checkpoint& checkpoint, size_t copy_count);

// Where in its entry the files of a replica are, when there are several.
std::string ReplicaFolder(NodeId node);
// The folder of the replica that starts with that file of the image.
std::filesystem::path FolderOf(uint32_t first_file, const std::filesystem::path& entry,
                               const Placement& placement);

}  // namespace weightd::memory
