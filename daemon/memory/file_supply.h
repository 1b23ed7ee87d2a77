#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "daemon/memory/supply.h"

namespace weightd::memory {

// A source's files as they are: from the page cache what is there, and the rest straight from the
// drive where it can. Leaves none of them cached.
class FileSupply final : public Supply {
 public:
  explicit FileSupply(sources::OpenCheckpoint source);

  const sources::Checkpoint& checkpoint() const override { return source_.checkpoint; }
  // Here any extent will do that starts at a multiple of os::kDirectAlignment.
  Status Read(Extent extent, std::byte* into, const Job& job) override;
  Result<std::vector<Note>> Finish() override;

  // For reads of other shapes, which go through the page cache.
  const os::File& file(uint32_t index) const { return source_.files[index]; }

 private:
  bool IsCached(Extent extent);
  Result<size_t> ReadSome(Extent extent, std::byte* into);

  sources::OpenCheckpoint source_;
  std::mutex mutex_;
  std::map<uint32_t, os::Mapping> for_asking_;  // Empty where the kernel would not answer.
  std::optional<std::string> buffered_because_;
};

std::string PathOf(const sources::SourceFile& file);

// Fails unless the files still are as they were when their headers were read.
Status RequireUnchanged(std::span<const sources::SourceFile> described,
                        std::span<const os::File> files);

}  // namespace weightd::memory
