#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/formats/checkpoint.h"
#include "daemon/catalog/admission.h"
#include "daemon/catalog/inventory.h"
#include "weightd/v1/model.pb.h"

namespace weightd::catalog {

// All that admission needs to know about a source.
struct Inspection {
  formats::OpenCheckpoint source;
  SourceFacts facts;
  // The version that each backing would make: the same files give the same id by any path.
  std::string mapped_id;
  std::string copied_id;
  Origin origin;
};

// Where the tensors lie that match any of `globs`, each of which must match one. None means all.
Result<std::vector<memory::Extent>> SelectTensors(const formats::Checkpoint& checkpoint,
                                                  const std::vector<std::string>& globs);

// Blocks while it reads the headers. Refuses files that are in `store` already.
Result<Inspection> Inspect(const v1::LoadRequest& request, const std::filesystem::path& store);

}  // namespace weightd::catalog
