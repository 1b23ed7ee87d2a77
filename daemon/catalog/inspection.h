#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/sources/checkpoint.h"
#include "daemon/catalog/admission.h"
#include "daemon/catalog/inventory.h"
#include "daemon/catalog/offer.h"
#include "weightd/v1/model.pb.h"

namespace weightd::catalog {

// All that admission needs to know about a source.
struct Inspection {
  // One or the other: files to serve as they are, or what a copy is to be made from.
  sources::OpenCheckpoint source;
  std::unique_ptr<memory::Supply> supply;
  SourceFacts facts;
  // The version that each backing would make: the same files give the same id by any path.
  std::string mapped_id;
  std::string copied_id;
  Origin origin;
  std::string default_name;

  const sources::Checkpoint& served() const {
    return supply ? supply->checkpoint() : source.checkpoint;
  }
};

Result<variant::Options> VariantOf(const v1::LoadRequest& request);

// Where the tensors lie that match any of `globs`, each of which must match one. None means all.
Result<std::vector<memory::Extent>> SelectTensors(const sources::Checkpoint& checkpoint,
                                                  const std::vector<std::string>& globs);

// Blocks while it reads the headers. Refuses files that are in `store` already.
Result<Inspection> Inspect(const v1::LoadRequest& request, const os::Fence& fence,
                           const memory::Store& store);

// The same for what a client publishes. Each time makes a new version, whatever its key.
Result<Inspection> InspectOffer(const v1::LoadRequest& request, const std::string& key, Offer offer,
                                os::Connection upload);

}  // namespace weightd::catalog
