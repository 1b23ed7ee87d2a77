#pragma once

#include <string>

#include "common/os/socket.h"
#include "daemon/memory/supply.h"

namespace weightd::memory {

// Files that a client sends, but for the header of an only one, which we write. The bytes are ours
// once they are read, so nothing that the client does afterwards can change them.
class UploadSupply final : public Supply {
 public:
  UploadSupply(sources::Checkpoint checkpoint, std::string header, os::Connection upload)
      : checkpoint_(std::move(checkpoint)),
        header_(std::move(header)),
        upload_(std::move(upload)) {}

  const sources::Checkpoint& checkpoint() const override { return checkpoint_; }
  size_t threads() const override { return 1; }
  Status Read(Extent extent, std::byte* into, const Job& job) override;
  Result<std::vector<Note>> Finish() override { return std::vector<Note>(); }

 private:
  const sources::Checkpoint checkpoint_;
  const std::string header_;
  const os::Connection upload_;
  uint64_t done_bytes_ = 0;  // Of earlier extents.
};

}  // namespace weightd::memory
