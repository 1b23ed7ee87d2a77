#include "daemon/memory/store.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "common/base/text.h"
#include "common/os/file.h"
#include "common/os/platform.h"

namespace weightd::memory {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMark = ".weightd-store";
constexpr std::string_view kMarkText = "weightd store 1\n";
constexpr std::string_view kStaging = "staging";
constexpr std::string_view kVersions = "versions";
constexpr std::string_view kModels = "models";
constexpr std::string_view kNodes = "nodes";
constexpr std::string_view kRecords = "records";
constexpr std::array kSubfolders = {kModels, kNodes, kRecords, kVersions, kStaging};

Status Check(const std::error_code& error, std::string_view action, const fs::path& path) {
  if (!error) return {};
  return Fail(error == std::errc::no_space_on_device ? Code::kNoRoom : Code::kSystem,
              "cannot {} {}: {}", action, Quoted(path.string()), Lowercase(error.message()));
}

Status WriteMark(const fs::path& folder) {
  return TRY(os::File::Create(folder / kMark)).WriteAt(0, std::as_bytes(std::span(kMarkText)));
}

Status Mark(const fs::path& folder) {
  std::vector<std::string> names = TRY(os::ListFolder(folder));
  std::erase(names, "lost+found");
  if (std::ranges::count(names, kMark) != 0) {
    const std::string text = TRY(os::ReadSmallFile(folder / kMark, kKiB));
    if (text == kMarkText) return {};
    if (!text.empty()) {
      return Fail(Code::kConflict,
                  "it is marked {}, which this weightd does not know; run the newer weightd that "
                  "made it, or choose another folder",
                  Quoted(Trim(text)));
    }
    std::error_code reported_by_create;  // Its writer died half way.
    fs::remove(folder / kMark, reported_by_create);
  } else if (!names.empty()) {
    return Fail(Code::kConflict,
                "it holds {} and is not marked as a weightd store; choose an empty folder",
                ListOf(names, 3));
  }
  return WriteMark(folder);
}

// Raises `highest` to the largest number that one of them ends in.
Result<std::vector<fs::path>> EntriesIn(const fs::path& folder, uint64_t& highest) {
  std::vector<fs::path> entries;
  for (const std::string& name : TRY(os::ListFolder(folder))) {
    entries.push_back(folder / name);
    highest = std::max(highest, ParseNumber(name.substr(name.rfind('-') + 1)).value_or(0));
  }
  return entries;
}

std::string ModelNameOf(std::string_view file) {
  std::string name;
  for (size_t i = 0; i < file.size(); ++i) {
    char c = file[i] == '+' ? '/' : file[i];
    if (c == '%' && i + 2 < file.size()) {
      std::from_chars(&file[i + 1], &file[i + 2] + 1, c, 16);
      i += 2;
    }
    name += c;
  }
  return name;
}

}  // namespace

Store::Entry::~Entry() {
  if (store_.keep_ && path_.parent_path().filename() == kVersions) return;
  (void)store_.Remove(path_);
}

Status Store::Entry::Commit() {
  fs::path complete = store_.folder_.path() / kVersions / path_.filename();
  std::error_code error;
  fs::rename(path_, complete, error);
  TRY(Check(error, "rename", path_));
  path_ = std::move(complete);
  return {};
}

Result<std::unique_ptr<Store>> Store::Open(const fs::path& path, std::optional<uint32_t> group) {
  os::ClaimedFolder folder = TRY(os::ClaimedFolder::Claim(path));
  TRY(Mark(path));
  std::unique_ptr<Store> store(new Store(std::move(folder)));
  store->group_ = group;
  store->keep_ = true;  // Should this fail.
  TRY(store->folder_.CloseToAllBut(group));
  TRY(store->LayOut());
  const fs::path& top = store->folder_.path();
  uint64_t highest = 0;
  store->found_complete_ = TRY(EntriesIn(top / kVersions, highest));
  store->found_unfinished_ = TRY(EntriesIn(top / kStaging, highest));
  for (const fs::path& record : TRY(EntriesIn(top / kRecords, highest))) {
    if (!std::ranges::binary_search(store->found_complete_, top / kVersions / record.filename()))
      store->found_unfinished_.push_back(top / kStaging / record.filename());
  }
  store->staged_ = highest;
  store->keep_ = false;
  return store;
}

Store::~Store() { Clear(); }

void Store::Clear() const {
  if (keep_) return;
  std::error_code ignored;
  for (const std::string_view name : kSubfolders) fs::remove_all(folder_.path() / name, ignored);
}

Status Store::LayOut() const {
  for (const std::string_view name : kSubfolders) {
    std::error_code error;
    fs::create_directory(folder_.path() / name, error);
    TRY(Check(error, "create", folder_.path() / name));
  }
  return {};
}

Status Store::Repair() {
  const std::scoped_lock lock(repairing_);
  const std::string subject = "the store " + Quoted(folder_.path().string());
  if (TRY(folder_.Renew().About(subject))) TRY(folder_.CloseToAllBut(group_).About(subject));
  const Result<os::FileIdentity> mark = os::IdentityAt(folder_.path() / kMark);
  if (!mark.ok() && mark.error().code == Code::kNotFound)
    TRY(WriteMark(folder_.path()).About(subject));
  return LayOut();
}

Result<std::unique_ptr<Store::Entry>> Store::Stage(std::string_view version) {
  TRY(Repair());
  // The number keeps a version that is loaded again apart from its old entry, still being removed.
  fs::path path = folder_.path() / kStaging / fmt::format("{}-{}", version, ++staged_);
  std::error_code error;
  fs::create_directory(path, error);
  TRY(Check(error, "create", path));
  return std::make_unique<Entry>(*this, std::move(path));
}

fs::path Store::RecordOf(const fs::path& entry) const {
  return folder_.path() / kRecords / entry.filename();
}

// The record goes first, so that no half of an entry is ever taken for a copy.
Status Store::Remove(const fs::path& entry) const {
  std::error_code record_error;
  std::error_code entry_error;
  fs::remove(RecordOf(entry), record_error);
  fs::remove_all(entry, entry_error);
  return Check(entry_error ? entry_error : record_error, "remove", entry);
}

std::string Store::FileNameOf(std::string_view name) {
  std::string file;
  for (const char c : name) {
    if (c == '+' || c == '%' || (c == '.' && file.empty())) {
      file += fmt::format("%{:02X}", static_cast<int>(c));
    } else {
      file += c == '/' ? '+' : c;
    }
  }
  return file;
}

Result<std::map<std::string, fs::path>> Store::LinkedEntries() const {
  std::map<std::string, fs::path> entries;
  for (const std::string& link : TRY(os::ListFolder(folder_.path() / kModels))) {
    if (link.starts_with('.')) continue;  // It was about to be put in place.
    std::error_code error;
    const fs::path target = fs::read_symlink(folder_.path() / kModels / link, error);
    if (error != std::errc::invalid_argument) TRY(Check(error, "read the link", link));
    const fs::path within = target.lexically_relative(fs::path("..") / kVersions);
    if (!within.empty()) entries[ModelNameOf(link)] = folder_.path() / kVersions / *within.begin();
  }
  return entries;
}

fs::path Store::LinkOf(std::string_view name, std::optional<NodeId> node) const {
  const fs::path folder = node ? fs::path(kNodes) / std::to_string(*node) : kModels;
  return folder_.path() / folder / FileNameOf(name);
}

bool Store::View::IsWhole() const {
  return std::ranges::all_of(
      files, [&](const auto& file) { return os::IsPresent(entry->path() / file.first); });
}

Result<Store::View> Store::MakeView(const std::map<std::string, fs::path>& files) {
  std::unique_ptr<Entry> entry = TRY(Stage("links"));
  for (const auto& [name, file] : files)
    TRY(os::ReplaceLink(entry->path() / name, file).About(Printable(file.string())));
  TRY(entry->Commit());
  return View{files, std::move(entry)};
}

Status Store::Link(const std::string& name, const Target& target) {
  if (!os::ThisPlatform().has_memory_files) return {};
  if (!target.files.empty()) {
    const auto old = views_.find(name);
    if (old != views_.end() && old->second.files == target.files && IsLinked(name)) return {};
    View view = TRY(MakeView(target.files));
    TRY(PointAt(LinkOf(name), view.entry->path()));
    views_[name] = std::move(view);
  } else if (target.folder.empty()) {
    std::error_code cleared_at_next_start;
    fs::remove(LinkOf(name), cleared_at_next_start);
  } else {
    TRY(Repair());
    for (const auto& [node, replica] : target.replicas) TRY(PointAt(LinkOf(name, node), replica));
    TRY(PointAt(LinkOf(name), target.folder));
  }
  if (target.files.empty()) views_.erase(name);
  UnlinkReplicas(name, target.replicas);
  return {};
}

bool Store::IsLinked(const std::string& name) const {
  const auto view = views_.find(name);
  return os::IsPresent(LinkOf(name)) && (view == views_.end() || view->second.IsWhole());
}

Status Store::PointAt(const fs::path& link, const fs::path& target) const {
  std::error_code reported_by_link;
  fs::create_directory(link.parent_path(), reported_by_link);
  // Relative inside the store, so that it also works where a container mounts it elsewhere.
  const bool inside = target.native().starts_with((folder_.path() / kVersions / "").native());
  const fs::path text = inside ? target.lexically_relative(link.parent_path()) : target;
  if (fs::read_symlink(link, reported_by_link) == text) return {};
  return os::ReplaceLink(link, text).About(Printable(link.string()));
}

void Store::UnlinkAllBut(std::span<const std::string> names) const {
  std::set<std::string> kept;
  for (const std::string& name : names) kept.insert(FileNameOf(name));
  const auto listed = [](const fs::path& folder) {
    Result<std::vector<std::string>> found = os::ListFolder(folder);
    return found.ok() ? *std::move(found) : std::vector<std::string>();
  };
  std::vector<fs::path> folders{folder_.path() / kModels};
  for (const std::string& node : listed(folder_.path() / kNodes))
    folders.push_back(folder_.path() / kNodes / node);
  for (const fs::path& folder : folders) {
    for (const std::string& link : listed(folder)) {
      std::error_code cleared_at_next_start;
      if (!kept.contains(link)) fs::remove(folder / link, cleared_at_next_start);
    }
  }
}

void Store::UnlinkReplicas(std::string_view name, const std::map<NodeId, fs::path>& except) const {
  const Result<std::vector<std::string>> folders = os::ListFolder(folder_.path() / kNodes);
  if (!folders.ok()) return;
  for (const std::string& folder : *folders) {
    const auto node = static_cast<NodeId>(ParseNumber(folder).value_or(0));
    std::error_code cleared_at_next_start;
    if (!except.contains(node)) fs::remove(LinkOf(name, node), cleared_at_next_start);
  }
}

}  // namespace weightd::memory
