#include "daemon/state/folder.h"

#include <xxhash.h>

#include <set>

#include "common/base/text.h"
#include "daemon/state/checkpoint_codec.h"
#include "daemon/state/envelope.h"

namespace weightd::state {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCatalog = "catalog";
constexpr std::string_view kChanges = "changes";
constexpr size_t kMostChangedBytes = 32 * kKiB;
constexpr size_t kIdDigits = 16;

uint64_t Checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::string KeyOf(const saved::Model& model) { return "m " + model.request().name(); }
std::string KeyOf(const saved::Version& version) { return "v " + version.id(); }
std::string KeyOf(const v1::LoadRequest& applied) { return "a " + applied.name(); }

// Calls `visit` with each list of entries in `from`, and the same list in `to`.
template <typename Visit>
void ForEachList(const saved::Catalog& from, saved::Catalog& to, Visit visit) {
  visit(from.models(), *to.mutable_models());
  visit(from.versions(), *to.mutable_versions());
  visit(from.applied(), *to.mutable_applied());
}

// `left` has the checksums of the entries before, and `checksums` gets those of today.
saved::Changes Compare(const saved::Catalog& catalog, std::map<std::string, uint64_t> left,
                       std::map<std::string, uint64_t>& checksums) {
  saved::Changes changes;
  ForEachList(catalog, *changes.mutable_added(), [&](const auto& entries, auto& added) {
    for (const auto& entry : entries) {
      const uint64_t checksum = checksums[KeyOf(entry)] = Checksum(entry.SerializeAsString());
      const auto old = left.find(KeyOf(entry));
      old != left.end() && old->second == checksum ? (void)left.erase(old)
                                                   : (void)(*added.Add() = entry);
    }
  });
  for (const auto& [key, checksum] : left) changes.add_dropped(key);
  return changes;
}

// What has changed lately goes first, as what is hottest does.
void Apply(saved::Changes changes, saved::Catalog& catalog) {
  const std::set<std::string> dropped(changes.dropped().begin(), changes.dropped().end());
  saved::Catalog& merged = *changes.mutable_added();
  ForEachList(catalog, merged, [&](const auto& entries, auto& kept) {
    for (const auto& entry : entries) {
      if (!dropped.contains(KeyOf(entry))) *kept.Add() = entry;
    }
  });
  merged.set_boot_id(catalog.boot_id());
  merged.set_store(catalog.store());
  catalog = std::move(merged);
}

Status Put(const fs::path& file, const std::string& bytes) {
  return os::RewriteFile(file, bytes).About(Printable(file.string()));
}

Result<fs::path> SetAside(const fs::path& file) {
  fs::path aside;
  for (int number = 1; aside.empty() || os::IsPresent(aside); ++number) {
    aside = fs::path(file) += fmt::format(".damaged-{}", number);
  }
  std::error_code error;
  fs::rename(file, aside, error);
  if (!error) return aside;
  return Fail(Code::kSystem, "{} is damaged, and cannot be set aside: {}; remove it",
              Printable(file.string()), Lowercase(error.message()));
}

}  // namespace

Result<std::unique_ptr<Folder>> Folder::Open(const fs::path& path) {
  TRY(os::EnsureOwnFolder(path));
  // The claim is on a folder that nobody else can open, whatever the mode of `path`.
  os::ClaimedFolder descriptors = TRY(os::ClaimedFolder::Claim(path / "descriptors"));
  return std::unique_ptr<Folder>(new Folder(path, std::move(descriptors)));
}

Result<std::optional<Note>> Folder::ReadCatalog(saved::Catalog& catalog) const {
  fs::path file = path_ / kCatalog;
  Status read = Unseal(file, catalog);
  if (read.ok()) {
    saved::Changes changes;
    file = path_ / kChanges;
    read = Unseal(file, changes);
    if (read.ok() && changes.base() == Checksum(Seal(catalog))) Apply(std::move(changes), catalog);
  } else {
    catalog.Clear();
  }
  if (read.ok() || read.error().code == Code::kNotFound) return std::optional<Note>();
  if (read.error().code != Code::kBadFile) return read.error();
  const fs::path aside = TRY(SetAside(file));
  return std::optional(Note{"damaged-state",
                            fmt::format("the saved state is damaged, and was set aside as {} ({})",
                                        Printable(aside.string()), read.error().message),
                            "load again what is missing; copies and configured models are back"});
}

Result<std::shared_ptr<const sources::Checkpoint>> Folder::ReadDescriptors(
    const std::string& version) {
  const fs::path file = descriptors_.path() / version;
  auto checkpoint = std::make_shared<const sources::Checkpoint>(
      TRY(Decode(*TRY(Read<saved::Checkpoint>(file))).About(Printable(file.string()))));
  on_disk_[version] = checkpoint;
  return checkpoint;
}

Status Folder::Write(const saved::Catalog& catalog, const Descriptors& descriptors, bool whole) {
  for (const auto& [version, checkpoint] : descriptors) {
    if (on_disk_[version].lock() == checkpoint) continue;
    TRY(Put(descriptors_.path() / version, Seal(Encode(*checkpoint))));
    on_disk_[version] = checkpoint;
  }
  TRY(WriteCatalog(catalog, whole));
  RemoveDescriptorsBut(descriptors);
  return {};
}

Status Folder::WriteCatalog(const saved::Catalog& catalog, bool whole) {
  std::string bytes = Seal(catalog);
  if (bytes == last_written_) return {};
  last_written_.clear();  // A failure may leave either.
  std::map<std::string, uint64_t> checksums;
  saved::Changes changes;
  if (bytes.size() > kMostChangedBytes) changes = Compare(catalog, in_base_, checksums);
  if (whole || in_base_.empty() || checksums.empty() ||
      changes.ByteSizeLong() > kMostChangedBytes) {
    in_base_.clear();
    TRY(Put(path_ / kCatalog, bytes));
    // They would apply again, should the catalog ever come back to what it was.
    if (std::error_code error; !fs::remove(path_ / kChanges, error) && error)
      return Fail(Code::kSystem, "cannot remove {}: {}", kChanges, Lowercase(error.message()));
    base_ = Checksum(bytes);
    in_base_ = std::move(checksums);
  } else {
    changes.set_base(base_);
    TRY(Put(path_ / kChanges, Seal(changes)));
  }
  last_written_ = std::move(bytes);
  return {};
}

// Only what is named as a version is, in case the folder was somebody else's before.
void Folder::RemoveDescriptorsBut(const Descriptors& wanted) {
  std::erase_if(on_disk_, [&](const auto& entry) { return !wanted.contains(entry.first); });
  const Result<std::vector<std::string>> names = os::ListFolder(descriptors_.path());
  if (!names.ok()) return;
  for (const std::string& name : *names) {
    std::error_code tried_again_next_time;
    const bool ours =
        name.size() >= kIdDigits && name.find_first_not_of("0123456789abcdef") >= kIdDigits;
    if (ours && !wanted.contains(name))
      fs::remove(descriptors_.path() / name, tried_again_next_time);
  }
}

}  // namespace weightd::state
