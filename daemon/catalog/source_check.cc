#include "daemon/catalog/source_check.h"

#include <map>
#include <set>

#include "common/base/text.h"

namespace weightd::catalog {
namespace {

using Kind = SourceChange::Kind;

Kind Examine(const sources::SourceFile& file, SourceChange& change) {
  const Result<os::FileIdentity> now = os::IdentityAt(file.part.path);
  if (now.ok() && *now == file.identity) return Kind::kNone;
  change.file = Printable(file.part.path.string());
  if (!now.ok()) return now.error().code == Code::kNoRoom ? Kind::kUnknown : Kind::kGone;
  change.seen += fmt::format("{} {} {};", now->inode, now->bytes, now->modified_ns);
  return now->SameFile(file.identity) ? Kind::kOverwritten : Kind::kReplaced;
}

// Editors write in place, so any change to these counts as a replacement.
Kind ExamineRestOfFolder(const Origin& origin, SourceChange& change) {
  Kind kind = Kind::kNone;
  for (const sources::Listing& before : origin.listings) {
    const Result<sources::Listing> now = sources::Listing::Of(before.folder);
    if (now.ok() && *now == before) continue;
    if (!now.ok() && now.error().code == Code::kNoRoom) return Kind::kUnknown;
    kind = Kind::kReplaced;
    change.file = Printable(before.folder.string());
    for (const std::string& name : now.ok() ? now->names : std::vector<std::string>()) {
      if (!std::ranges::binary_search(before.names, name))
        Examine({{before.folder / name}}, change);
    }
    change.seen += fmt::format("{} names;", now.ok() ? now->names.size() : 0);
  }
  for (const sources::SourceFile& file : origin.side_files) {
    const Kind own = Examine(file, change);
    if (own == Kind::kUnknown) return own;
    if (own != Kind::kNone) kind = Kind::kReplaced;
  }
  return kind;
}

}  // namespace

SourceChange ExamineSource(const Origin& origin) {
  const os::Fence::Scope fenced(origin.fence);
  SourceChange change;
  std::set<Kind> found;
  // Each component of a pipeline is whole by itself.
  std::map<std::string_view, std::set<bool>> changed_by_component;
  for (const sources::SourceFile& file : origin.files) {
    const Kind kind = Examine(file, change);
    found.insert(kind);
    changed_by_component[std::string_view(file.part.name).substr(0, file.part.name.rfind('/') + 1)]
        .insert(kind != Kind::kNone);
  }
  for (const auto& [component, changed] : changed_by_component) {
    if (changed.size() > 1) found.insert(Kind::kPartial);
  }
  for (const Kind kind :
       {Kind::kReplaced, Kind::kOverwritten, Kind::kPartial, Kind::kGone, Kind::kUnknown}) {
    if (found.contains(kind)) change.kind = kind;
  }
  if (change.kind == Kind::kNone || change.kind == Kind::kReplaced ||
      change.kind == Kind::kOverwritten) {
    const Kind rest = ExamineRestOfFolder(origin, change);
    if (rest != Kind::kNone) change.kind = rest;
  }
  if (origin.pointer) {
    const Kind kind = Examine(*origin.pointer, change);
    if (kind == Kind::kReplaced || kind == Kind::kOverwritten) change.kind = Kind::kReplaced;
  }
  return change;
}

std::optional<std::string> FindOverwritten(const Content& content, bool local_only) {
  if (content.is_copy()) return std::nullopt;
  for (size_t i = 0; i < content.checkpoint->files.size(); ++i) {
    const memory::Image::MappedFile& mapped = content.image().files()[i];
    if (local_only && mapped.medium == os::Medium::kRemote) continue;
    const sources::SourceFile& loaded = content.checkpoint->files[i];
    const Result<os::FileIdentity> now = mapped.file.Identity();
    if (now.ok() && *now != loaded.identity) return Printable(loaded.part.path.string());
  }
  return std::nullopt;
}

}  // namespace weightd::catalog
