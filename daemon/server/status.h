// What the catalog holds, as messages. Status takes two steps: what the inventory knows, on its
// thread, and then what only the kernel does.
#pragma once

#include <string_view>
#include <vector>

#include "daemon/catalog/catalog.h"
#include "weightd/v1/service.pb.h"

namespace weightd::server {

// What only the service knows.
struct DaemonFacts {
  v1::Setup setup;
  std::map<std::string, Note> notes;  // By topic.
  uint64_t failed_reloads = 0;
};

// A model as of one moment. Holding its content keeps the memory, so hold it briefly.
struct Snapshot {
  std::string version;
  core::CheckpointPtr checkpoint;
  // Both are null while it is evicted.
  core::ContentPtr content;
  core::ArrangementPtr arrangement;
};
Snapshot SnapshotOf(const core::Model& model);

struct StatusDraft {
  v1::GetStatusResponse response;
  std::vector<Snapshot> subjects;  // Its models, then its retired.
};

// For the model or load called `name`, or for all if that is empty.
Result<StatusDraft> DraftStatus(const core::Catalog& catalog, const DaemonFacts& facts,
                                std::string_view name);
// May block.
v1::GetStatusResponse CompleteStatus(StatusDraft draft);

// One line, such as "3 models, 12.0 GiB of 16.0 GiB; loading 'chat'".
std::string Summarize(const core::Catalog& catalog, const DaemonFacts& facts);

// All but its residency.
v1::Segment DescribeSegment(const core::Catalog& catalog, const core::Version& version,
                            size_t segment);
v1::Progress Describe(const core::Progress& progress);

}  // namespace weightd::server
