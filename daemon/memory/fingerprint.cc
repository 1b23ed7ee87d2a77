#include "daemon/memory/fingerprint.h"

#include <xxhash.h>

#include <algorithm>
#include <array>

#include "common/os/platform.h"

namespace weightd::memory {

Result<uint64_t> Fingerprint(const os::File& file, uint64_t bytes, std::span<const Range> cached) {
  constexpr uint64_t kMostBlocks = 64;
  const os::File buffered = TRY(file.Reopen());
  buffered.DisableReadahead();
  const Result<os::File> direct = file.ReopenDirect();
  alignas(os::kDirectAlignment) std::array<std::byte, os::kDirectAlignment> block{};
  const uint64_t blocks = DivideUp(bytes, block.size());
  const uint64_t count = std::min(blocks, kMostBlocks);
  uint64_t hash = 0;
  for (uint64_t i = 0; i < count; ++i) {
    const uint64_t at = i * (blocks - 1) / std::max<uint64_t>(count - 1, 1) * block.size();
    const auto holds = [&](Range range) { return range.offset <= at && at < range.end(); };
    const bool bypass = direct.ok() && std::ranges::none_of(cached, holds);
    Result<size_t> read = (bypass ? *direct : buffered).ReadAt(at, block);
    if (bypass && !read.ok()) read = buffered.ReadAt(at, block);
    hash = XXH3_64bits_withSeed(block.data(), TRY(std::move(read)), hash);
  }
  return hash;
}

Result<Fingerprints> Fingerprint(const Image& image, size_t count) {
  Fingerprints fingerprints;
  for (uint32_t i = 0; i < count && os::ThisPlatform().overwrites_mapped_files; ++i) {
    const Image::MappedFile& mapped = image.files()[i];
    fingerprints.push_back(
        TRY(Fingerprint(mapped.file, mapped.mapping.size(), image.WarmRanges(i))));
  }
  return fingerprints;
}

}  // namespace weightd::memory
