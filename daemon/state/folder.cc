#include "daemon/state/folder.h"

#include "common/base/text.h"
#include "daemon/state/checkpoint_codec.h"
#include "daemon/state/envelope.h"

namespace weightd::state {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCatalog = "catalog";
constexpr size_t kIdDigits = 16;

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

Result<Folder::Found> Folder::ReadCatalog() const {
  Result<saved::Catalog> catalog = Read<saved::Catalog>(path_ / kCatalog);
  if (catalog.ok()) return Found{*std::move(catalog)};
  if (catalog.error().code == Code::kNotFound) return Found();
  if (catalog.error().code != Code::kBadFile) return catalog.error();
  const fs::path aside = TRY(SetAside(path_ / kCatalog));
  return Found{.damage =
                   Note{"damaged-state",
                        fmt::format("the saved state is damaged, and was set aside as {} ({})",
                                    Printable(aside.string()), catalog.error().message),
                        "load again what is missing; copies and configured models are back"}};
}

Result<std::shared_ptr<const sources::Checkpoint>> Folder::ReadDescriptors(
    const std::string& version) {
  const fs::path file = descriptors_.path() / version;
  auto checkpoint = std::make_shared<const sources::Checkpoint>(
      TRY(Decode(TRY(Read<saved::Checkpoint>(file))).About(Printable(file.string()))));
  on_disk_[version] = checkpoint;
  return checkpoint;
}

Status Folder::Write(const saved::Catalog& catalog, const Descriptors& descriptors) {
  for (const auto& [version, checkpoint] : descriptors) {
    if (on_disk_[version].lock() == checkpoint) continue;
    TRY(Put(descriptors_.path() / version, Seal(Encode(*checkpoint))));
    on_disk_[version] = checkpoint;
  }
  if (std::string bytes = Seal(catalog); bytes != last_written_) {
    last_written_.clear();  // A failure may leave either.
    TRY(Put(path_ / kCatalog, bytes));
    last_written_ = std::move(bytes);
  }
  RemoveDescriptorsBut(descriptors);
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
