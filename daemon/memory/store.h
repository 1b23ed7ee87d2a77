#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/numa_policy.h"
#include "common/base/result.h"
#include "common/os/folder.h"

namespace weightd::memory {

// The folder that holds the daemon's copies, and a stable path for every model:
//
//   .weightd-store    marks the folder as ours, and gives the layout's version
//   staging/ENTRY/    being written
//   versions/ENTRY/   complete, by rename from staging
//   records/ENTRY     what a later daemon needs to serve a copy; there before the rename
//   models/NAME       a link to an entry, or to the user's folder
//   nodes/N/NAME      a link to the replica on node N, where a model has several
//
// Unless the platform has_memory_files, entries stay empty, and there are no links.
//
// Nothing else in the folder is ever touched. Any thread may stage; one at a time may link.
class Store {
 public:
  // A folder of the store, removed with this object. The store must outlive it.
  class Entry {
   public:
    Entry(const Store& store, std::filesystem::path path) : store_(store), path_(std::move(path)) {}
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    const std::filesystem::path& path() const { return path_; }
    Status Commit();

   private:
    const Store& store_;
    std::filesystem::path path_;
  };

  // Where a name leads: to a folder, to some files that have none, or nowhere.
  struct Target {
    std::filesystem::path folder;
    std::map<NodeId, std::filesystem::path> replicas;  // If it has several.
    std::map<std::string, std::filesystem::path> files;
  };

  // Refuses a folder that holds files but has no mark. What an earlier daemon left stays, to be
  // adopted or removed. The members of `group` may read it, and nobody else.
  static Result<std::unique_ptr<Store>> Open(const std::filesystem::path& path,
                                             std::optional<uint32_t> group = {});
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store();

  const os::ClaimedFolder& folder() const { return folder_; }
  std::optional<uint32_t> group() const { return group_; }

  // Makes again what somebody else has removed of the folder and its layout.
  Status Repair();
  Result<std::unique_ptr<Entry>> Stage(std::string_view version);

  std::filesystem::path RecordOf(const std::filesystem::path& entry) const;
  // With its record. What this fails to remove is found again at the next start.
  Status Remove(const std::filesystem::path& entry) const;

  // The entries that were there when it was opened.
  const std::vector<std::filesystem::path>& found_complete() const { return found_complete_; }
  const std::vector<std::filesystem::path>& found_unfinished() const { return found_unfinished_; }

  // The entry that each model's link leads into, for those that do.
  Result<std::map<std::string, std::filesystem::path>> LinkedEntries() const;

  // One file name for each model name, as readable as it can be: "org/name" gives "org+name".
  static std::string FileNameOf(std::string_view name);
  std::filesystem::path LinkOf(std::string_view name, std::optional<NodeId> node = {}) const;
  // Leaves the name with these links and no others. None that stays is ever absent.
  Status Link(const std::string& name, const Target& target);
  bool IsLinked(const std::string& name) const;
  void UnlinkAllBut(std::span<const std::string> names) const;

  // While this is on, complete entries and links outlive their objects and the daemon.
  void Keep(bool keep) { keep_ = keep; }
  // Removes all of those now, unless they are to be kept.
  void Clear() const;

 private:
  explicit Store(os::ClaimedFolder folder) : folder_(std::move(folder)) {}

  // A folder of links, for files that have none of their own.
  struct View {
    std::map<std::string, std::filesystem::path> files;
    std::unique_ptr<Entry> entry;

    bool IsWhole() const;
  };

  Status LayOut() const;
  Result<View> MakeView(const std::map<std::string, std::filesystem::path>& files);
  Status PointAt(const std::filesystem::path& link, const std::filesystem::path& target) const;
  void UnlinkReplicas(std::string_view name,
                      const std::map<NodeId, std::filesystem::path>& except) const;

  os::ClaimedFolder folder_;
  std::optional<uint32_t> group_;
  std::vector<std::filesystem::path> found_complete_;
  std::vector<std::filesystem::path> found_unfinished_;
  std::atomic<uint64_t> staged_ = 0;
  std::atomic<bool> keep_ = false;
  std::mutex repairing_;
  std::map<std::string, View> views_;
};

}  // namespace weightd::memory
