// What the daemon holds. Only the catalog's thread touches these, but for what is marked shared.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/os/fence.h"
#include "common/os/socket.h"
#include "common/sources/checkpoint.h"
#include "daemon/catalog/access.h"
#include "daemon/catalog/arrangement.h"
#include "daemon/catalog/heat.h"
#include "daemon/catalog/limits.h"
#include "daemon/catalog/scheduler.h"
#include "daemon/memory/load.h"
#include "daemon/variant/variant.h"
#include "weightd/v1/model.pb.h"

namespace weightd::catalog {

// Numbers loads, leases and watchers. Later ones are larger, and none is zero.
using Id = uint64_t;

// A loaded version, as any thread may read it.
struct Content {
  std::shared_ptr<const sources::Checkpoint> checkpoint;
  memory::Resident resident;

  memory::Image& image() const { return *resident.image; }
  bool is_copy() const { return resident.entry != nullptr; }
  // What to read for `extents`. Whole huge pages are worth their edges only where they are to be
  // had.
  std::vector<memory::Piece> Cover(std::vector<memory::Extent> extents) const {
    return image().layout().Cover(std::move(extents),
                                  resident.gets_huge_pages ? os::kHugePageBytes : os::PageBytes());
  }
};

struct Lease {
  std::string name;  // As the client attached it.
  os::Peer peer;
  Clock::time_point since;
  std::optional<NodeId> node;  // Of its replica, if there are several.
};

struct SegmentState {
  Heat heat;
  std::optional<float> resident_share;  // As last sampled.
  bool filling = false;                 // It has gained pages since it last lost any.
  bool hot = false;
  bool kept = false;  // Charged to the budget; locked if that is allowed, and swept if not.
};

// What a mapped version has learnt about its use, in a form that outlives it.
struct Warmth {
  std::vector<size_t> kept;  // Hottest first.
  std::vector<Heat> heat;    // For each segment, or for none.
};

// Source files and a backing. It counts in the budget from admission until its memory is free.
struct Version {
  enum class Phase : uint8_t { kLoading, kServing, kLeaving };

  std::string id;
  std::string content_id;  // The same for copies that differ only in their placement.
  v1::Backing backing = v1::BACKING_MAP;
  NumaPolicy numa;
  uint64_t charged_bytes = 0;  // A copy's size, a mapped model's kept segments, or a reservation.
  Phase phase = Phase::kLoading;
  std::shared_ptr<memory::Job> job = std::make_shared<memory::Job>();  // Cancelled as it leaves.
  std::shared_ptr<const Content> content;                              // Set while serving.
  std::shared_ptr<const Arrangement> arrangement;                      // So is this.
  uint64_t huge_bytes = 0;
  bool moving = false;
  bool resuming = false;  // Adopted from an earlier daemon, and not yet locked again.
  std::map<Id, Lease> leases;
  size_t readers = 0;  // Verifications, prefetches and saves under way, which need it to stay.
  Clock::time_point last_used;

  // The strongest that any of its names asks for.
  int32_t priority = 0;
  bool pinned = false;

  std::vector<SegmentState> segments;
  std::optional<Clock::time_point> last_hinted;
  std::optional<Clock::time_point> unreadable_since;
  std::optional<Clock::time_point> node_full_since;
  std::optional<std::string> overwritten_file;  // Then its descriptors no longer fit its bytes.

  // Its last name and source, for status to show once it has neither.
  std::string last_name;
  v1::Source last_source;

  bool is_copy() const { return backing == v1::BACKING_COPY; }
  bool IsSound() const { return !overwritten_file && phase != Phase::kLeaving; }
  bool IsGuaranteed(size_t segment) const { return pinned || segments[segment].hot; }
  uint64_t BytesOf(size_t segment) const {
    return content->image().segments()[segment].range.bytes;
  }
  Warmth GetWarmth() const;
  // Ignores heat that was learnt about files of other sizes.
  void SetHeat(const std::vector<Heat>& heat);
};

// What is particular to one way of reaching a version: two paths may lead to the same files.
struct Origin {
  v1::LoadRequest request;
  Standing standing;
  os::Fence fence;  // For every look at its source.
  std::string backing_reason;
  NumaPlan numa;
  variant::Options variant;
  std::optional<std::string> key;  // Set if a client published it. It then has no files.
  std::vector<sources::SourceFile> files;
  std::optional<sources::SourceFile> pointer;
  // The rest of its folder, if it is a copy.
  std::vector<sources::SourceFile> side_files;
  std::vector<sources::Listing> listings;
  std::vector<sources::LeftOut> left_out;  // The first of them.
  uint64_t left_out_count = 0;
  bool incomplete = false;  // A copy in format 1, which today's would differ from.
  // With links resolved: the model's folder, or where it has none, each of its files.
  std::filesystem::path real_folder;
  std::vector<std::filesystem::path> real_files;
  std::string entry;
  std::vector<size_t> hot_segments;
  std::vector<Note> notes;

  // A mapped model stays in its folder, whatever becomes of that.
  void ForgetRestOfFolder() {
    side_files = {};
    listings = {};
    left_out = {};
    left_out_count = 0;
    std::erase_if(notes, [](const Note& note) { return note.topic == "private-files"; });
  }
  void Adopt(const NumaPlan& plan) {
    numa = plan;
    request.set_numa(FormatNumaPolicy(plan.policy));
  }
};

// What the patrol remembers of a model's source.
struct SourceWatch {
  std::string last_seen;
  std::optional<Note> note;
  std::optional<Clock::time_point> retry_at;  // Of a refresh that has begun or has failed.
  std::optional<Clock::time_point> followed_at;
};

struct Model {
  Origin origin;
  Id loaded_by = 0;                  // The operator's request, if it was one.
  std::shared_ptr<Version> version;  // Null while it is evicted, when the next three still answer.
  std::string version_id;
  v1::Backing backing = v1::BACKING_MAP;
  std::shared_ptr<const sources::Checkpoint> checkpoint;
  std::unique_ptr<memory::Store::Entry> view;  // Links to mapped files that have no folder.
  std::filesystem::path path;
  std::map<NodeId, std::filesystem::path> replica_paths;  // If it has several.
  SourceWatch watch;
  std::string evicted_because;
  bool restored = false;  // By the roster, which yields even to an operator who asked earlier.

  std::chrono::seconds IdleTimeout(const Limits& limits) const;
};

// A model that the configuration file or the saved state names, and that is not loaded as such yet.
struct Wanted {
  Origin origin;          // All that was known of it, or for an entry only the request.
  bool is_entry = false;  // Of the file, as opposed to a model that was there before.
  Warmth warmth;
  Id load = 0;                   // While one is under way.
  v1::Progress progress;         // As last seen,
  Clock::time_point stirred_at;  // and when that last changed.
  std::optional<Error> error;    // Of the last attempt.
  Clock::duration pause{};
  Clock::time_point retry_at;

  const std::string& name() const { return origin.request.name(); }
};

struct Inventory {
  std::map<std::string, Model, std::less<>> models;
  std::vector<std::shared_ptr<Version>> versions;
  std::vector<Wanted> wanted;                      // In the order to load them.
  std::map<std::string, v1::LoadRequest> applied;  // The file's entries that have been loaded.

  // Null if there is none.
  Wanted* FindWanted(std::string_view name);
  // Says whether there was one.
  bool Unwant(std::string_view name);

  // The error lists the names that there are.
  Result<Model*> FindModel(std::string_view name);
  // Null unless that version is loading or serving, and sound.
  std::shared_ptr<Version> FindVersion(std::string_view id) const;
  // Those that FindVersion would find.
  std::vector<std::shared_ptr<Version>> VersionsOf(std::string_view content_id) const;
  // Null if no model points at `version`.
  const Model* AnyModelOf(const Version& version) const;
  // Null once the lease has ended.
  std::shared_ptr<Version> VersionOfLease(Id lease) const;
  uint64_t ChargedBytes() const;
};

bool HaveSameSource(const v1::LoadRequest& one, const v1::LoadRequest& other);

// Refuses a name that could be taken for a source, or could not be shown or made a file name.
Status CheckModelName(std::string_view name);

}  // namespace weightd::catalog
