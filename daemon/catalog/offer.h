#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/formats/tensor.h"
#include "common/os/socket.h"
#include "daemon/memory/supply.h"
#include "weightd/v1/attach.pb.h"

namespace weightd::catalog {

// What a builder says that it will upload.
class Offer {
 public:
  // Checks each tensor and the limits, so that an offer never outgrows what a file could hold.
  Status Add(const v1::Offer& part);

  // The order in which Lay expects the tensors' bytes.
  v1::Upload DescribeUpload() const;

  // Lays it out as one safetensors file, to be read from `upload`. `location` is for messages.
  // May take a while.
  Result<std::unique_ptr<memory::Supply>> Lay(const std::string& location,
                                              os::Connection upload) &&;

 private:
  std::vector<formats::Tensor> tensors_;
  formats::Metadata metadata_;
  uint64_t described_bytes_ = 0;
};

}  // namespace weightd::catalog
