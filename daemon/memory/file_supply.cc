#include "daemon/memory/file_supply.h"

#include "common/base/text.h"

namespace weightd::memory {

FileSupply::FileSupply(formats::OpenCheckpoint source) : source_(std::move(source)) {}

const os::File& FileSupply::file(uint32_t index) const {
  const size_t weights = source_.files.size();
  return index < weights ? source_.files[index] : source_.side_files[index - weights];
}

const formats::SourceFile& FileSupply::Describe(uint32_t index) const {
  const size_t weights = source_.files.size();
  return index < weights ? checkpoint().files[index] : checkpoint().side_files[index - weights];
}

Status FileSupply::Read(Extent extent, std::byte* into, const Job& /*job*/) {
  const formats::SourceFile& source = Describe(extent.file);
  if (TRY(ReadSome(extent, into).About(PathOf(source))) >= extent.range.bytes) return {};
  return Fail(Code::kBadFile,
              "{}: it was truncated while being read; try again once it is complete",
              PathOf(source));
}

bool FileSupply::IsCached(Extent extent) {
  const uint64_t bytes = Describe(extent.file).identity.bytes;
  std::unique_lock lock(mutex_);
  const auto [entry, added] = for_asking_.try_emplace(extent.file);
  if (added && os::IsResidencyVisible(file(extent.file), bytes)) {
    Result<os::Mapping> mapping = os::Mapping::Map(file(extent.file), bytes, os::Access::kRead);
    if (mapping.ok()) entry->second = *std::move(mapping);
  }
  lock.unlock();
  if (!extent.range.FitsIn(entry->second.size())) return false;
  const Result<uint64_t> cached = entry->second.ResidentBytes(extent.range);
  return cached.ok() && *cached == extent.range.bytes;
}

Result<size_t> FileSupply::ReadSome(Extent extent, std::byte* into) {
  const os::File& source = file(extent.file);
  const Range range = extent.range;
  if (IsCached(extent)) return source.ReadAt(range.offset, {into, range.bytes});
  // A handle for each read costs microseconds, and saves keeping a second one for every shard.
  Result<size_t> direct = [&]() -> Result<size_t> {
    return TRY(source.ReopenDirect())
        .ReadAt(range.offset, {into, RoundUp(range.bytes, os::kDirectAlignment)});
  }();
  if (direct.ok()) return direct;
  Result<size_t> count = source.ReadAt(range.offset, {into, range.bytes});
  source.DropFromCache(range);
  if (count.ok() && extent.file < source_.files.size() && source.medium() != os::Medium::kMemory) {
    const std::scoped_lock lock(mutex_);
    buffered_because_ = direct.error().message;
  }
  return count;
}

Result<std::vector<Note>> FileSupply::Finish() {
  TRY(RequireUnchanged(checkpoint().files, source_.files));
  TRY(RequireUnchanged(checkpoint().side_files, source_.side_files));
  // Whoever downloaded the source left it cached, and nothing will read that now.
  for (uint32_t i = 0; i < source_.files.size(); ++i) {
    file(i).DropFromCache({0, RoundUp(Describe(i).identity.bytes, os::kHugePageBytes)});
  }
  const std::scoped_lock lock(mutex_);
  if (!buffered_because_) return std::vector<Note>();
  return std::vector<Note>{
      {"direct-io", "it was read through the page cache, which is slower: " + *buffered_because_,
       "keep the source on a file system that supports O_DIRECT"}};
}

std::string PathOf(const formats::SourceFile& file) { return Printable(file.part.path.string()); }

Status RequireUnchanged(std::span<const formats::SourceFile> sources,
                        std::span<const os::File> files) {
  for (size_t i = 0; i < files.size(); ++i) {
    const os::FileIdentity now = TRY(files[i].Identity().About(PathOf(sources[i])));
    if (now == sources[i].identity) continue;
    return Fail(Code::kBadFile, "{}: it was {} while being loaded; try again once it is complete",
                PathOf(sources[i]),
                now.bytes < sources[i].identity.bytes ? "truncated" : "modified");
  }
  return {};
}

}  // namespace weightd::memory
