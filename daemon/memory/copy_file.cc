#include "daemon/memory/copy_file.h"

#include <array>

namespace weightd::memory {

Result<std::unique_ptr<CopyFile>> CopyFile::Create(const std::filesystem::path& path,
                                                   uint64_t bytes) {
  std::error_code reported_by_create;
  std::filesystem::create_directories(path.parent_path(), reported_by_create);
  os::File file = TRY(os::File::Create(path));
  TRY(file.Resize(bytes));
  os::Mapping mapping = TRY(os::Mapping::Map(file, bytes, os::Access::kWrite));
  mapping.PreferHugePages();
  return std::unique_ptr<CopyFile>(new CopyFile(std::move(file), std::move(mapping)));
}

Status CopyFile::Allocate(Range range) {
  TRY(AllocateHugePages(range));
  return file_.Allocate(range);
}

// A plain tmpfs gives huge pages only by collapse, which needs one page to start from. Done before
// the fill, it moves that one page and not all 512.
Status CopyFile::AllocateHugePages(Range range) {
  const Range whole{range.offset, RoundDown(range.bytes, os::kHugePageBytes)};
  const std::optional<Error> earlier = small_pages_because();
  if (whole.bytes == 0 || (earlier && earlier->code == Code::kUnsupported)) return {};
  for (uint64_t block = whole.offset; block < whole.end(); block += os::kHugePageBytes) {
    TRY(file_.WriteAt(block, std::array{std::byte{0}}));
    // Linux 6.1 gives up at the first block for which we have no page table.
    TRY(mapping_.Populate({block, os::PageBytes()}));
  }
  if (const Status collapsed = mapping_.Collapse(whole); !collapsed.ok()) {
    const std::scoped_lock lock(mutex_);
    small_pages_because_ = collapsed.error();
  }
  return {};
}

std::optional<Error> CopyFile::small_pages_because() const {
  const std::scoped_lock lock(mutex_);
  return small_pages_because_;
}

}  // namespace weightd::memory
