#include "daemon/memory/copier.h"

#include <array>

namespace weightd::memory {

Result<std::unique_ptr<Copier>> Copier::Begin(const os::File& source, uint64_t bytes,
                                              const std::filesystem::path& target) {
  std::error_code reported_by_create;
  std::filesystem::create_directories(target.parent_path(), reported_by_create);
  os::File file = TRY(os::File::Create(target).About("its copy"));
  TRY(file.Resize(bytes).About("its copy"));
  os::Mapping mapping = TRY(os::Mapping::Map(file, bytes, os::Access::kWrite).About("its copy"));
  mapping.PreferHugePages();

  std::unique_ptr<Copier> copier(new Copier(source, std::move(file), std::move(mapping)));
  if (Result<os::File> direct = source.ReopenDirect(); direct.ok()) {
    copier->direct_ = *std::move(direct);
  } else if (source.medium() != os::Medium::kMemory) {
    copier->buffered_because_ = direct.error().message;
  }
  return copier;
}

Status Copier::Copy(Range range) {
  TRY(AllocateHugePages(range));
  if (TRY(Read(range)) < range.bytes) {
    return Fail(Code::kBadFile, "it was truncated while being read; try again once it is complete");
  }
  return {};
}

// A plain tmpfs gives huge pages only by collapse, which needs one page to start from. Done before
// the fill, it moves that one page and not all 512.
Status Copier::AllocateHugePages(Range range) {
  const Range whole{range.offset, RoundDown(range.bytes, os::kHugePageBytes)};
  const std::optional<Error> earlier = small_pages_because();
  if (whole.bytes == 0 || (earlier && earlier->code == Code::kUnsupported)) return {};
  for (uint64_t block = whole.offset; block < whole.end(); block += os::kHugePageBytes) {
    TRY(target_.WriteAt(block, std::array{std::byte{0}}).About("its copy"));
  }
  if (const Status collapsed = mapping_.Collapse(whole); !collapsed.ok()) {
    const std::scoped_lock lock(mutex_);
    small_pages_because_ = collapsed.error();
  }
  return {};
}

Result<size_t> Copier::Read(Range range) {
  std::byte* into = mapping_.data() + range.offset;
  std::optional<std::string> refusal;
  if (direct_.handle().valid() && !buffered_because()) {
    Result<size_t> count =
        direct_.ReadAt(range.offset, {into, RoundUp(range.bytes, os::kDirectAlignment)});
    if (count.ok()) return count;
    refusal = count.error().message;
  }
  const Result<size_t> count = source_.ReadAt(range.offset, {into, range.bytes});
  source_.DropFromCache(range);
  if (count.ok() && refusal) {
    const std::scoped_lock lock(mutex_);
    buffered_because_ = refusal;
  }
  return count;
}

Result<os::File> Copier::Finish() const {
  // Whoever downloaded the source left it cached, and nothing will read that now.
  source_.DropFromCache({0, RoundUp(mapping_.size(), os::kHugePageBytes)});
  return target_.Reopen().About("its copy");
}

std::optional<std::string> Copier::buffered_because() const {
  const std::scoped_lock lock(mutex_);
  return buffered_because_;
}

std::optional<Error> Copier::small_pages_because() const {
  const std::scoped_lock lock(mutex_);
  return small_pages_because_;
}

}  // namespace weightd::memory
