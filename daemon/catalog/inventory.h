// What the daemon holds. Only the catalog's thread touches these, but for what is marked shared.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/formats/checkpoint.h"
#include "common/os/socket.h"
#include "daemon/catalog/scheduler.h"
#include "daemon/memory/load.h"
#include "weightd/v1/model.pb.h"

namespace weightd::catalog {

// Numbers loads, leases and watchers. Later ones are larger, and none is zero.
using Id = uint64_t;

struct Limits {
  uint64_t budget_bytes = 0;
  uint64_t floor_bytes = 0;  // Available memory that the daemon leaves to others.
};

// A loaded version, as any thread may read it.
struct Content {
  formats::Checkpoint checkpoint;
  memory::Resident resident;
  std::string attach_frames;
};

struct Lease {
  std::string name;  // As the client attached it.
  os::Peer peer;
  Clock::time_point since;
};

// Source files and a backing. It counts in the budget from admission until its memory is free.
struct Version {
  enum class Phase : uint8_t { kLoading, kServing, kLeaving };

  std::string id;
  v1::Backing backing = v1::BACKING_MAP;
  uint64_t charged_bytes = 0;
  Phase phase = Phase::kLoading;
  std::shared_ptr<memory::Job> job = std::make_shared<memory::Job>();
  std::shared_ptr<const Content> content;  // Set while serving.
  std::map<Id, Lease> leases;

  // Its last name and source, for status to show once it has neither.
  std::string last_name;
  v1::Source last_source;
};

// What is particular to one way of reaching a version: two paths may lead to the same files.
struct Origin {
  v1::LoadRequest request;
  std::string backing_reason;
  std::vector<formats::Part> parts;
  // With links resolved: the model's folder, or where it has none, each of its parts.
  std::filesystem::path real_folder;
  std::vector<std::filesystem::path> real_parts;
  std::string entry;
  std::vector<Note> notes;
};

struct Model {
  Origin origin;
  Id loaded_by = 0;
  std::shared_ptr<Version> version;
  std::unique_ptr<memory::Store::Entry> view;  // Links to mapped files that have no folder.
  std::filesystem::path path;
};

struct Inventory {
  std::map<std::string, Model, std::less<>> models;
  std::vector<std::shared_ptr<Version>> versions;

  // The error lists the names that there are.
  Result<const Model*> FindModel(std::string_view name) const;
  // Null unless that version is loading or serving.
  std::shared_ptr<Version> FindVersion(std::string_view id) const;
  bool IsNamed(const Version& version) const;
  uint64_t ChargedBytes() const;
};

// Refuses a name that could be taken for a source, or could not be shown or made a file name.
Status CheckModelName(std::string_view name);

}  // namespace weightd::catalog
