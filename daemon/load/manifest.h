#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/formats/tensor.h"
#include "common/os/socket.h"
#include "daemon/memory/supply.h"

namespace weightd::core {

// What a builder says that it will upload.
class Manifest {
 public:
  // Checks each tensor and the limits, so that it never outgrows what a file could hold. A key that
  // comes again adds to its value. The part took `bytes` to say.
  Status Add(std::vector<formats::Tensor> tensors, const formats::Metadata& metadata,
             uint64_t bytes);

  // Each tensor is then a file of its name.
  void MakeFiles() { as_files_ = true; }

  uint64_t Bytes() const;
  // The order in which Lay expects the tensors' bytes.
  std::vector<size_t> UploadOrder() const;

  // Lays it out as one safetensors file or as those files, to be read from `upload`. `location` is
  // for messages. May take a while.
  Result<std::unique_ptr<memory::Supply>> Lay(const std::string& location,
                                              os::Connection upload) &&;

 private:
  Status NameFiles(const std::string& location, sources::Checkpoint& checkpoint);

  bool as_files_ = false;
  std::vector<formats::Tensor> tensors_;
  formats::Metadata metadata_;
  uint64_t described_bytes_ = 0;
};

}  // namespace weightd::core
