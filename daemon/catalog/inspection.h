#pragma once

#include <string>

#include "common/base/result.h"
#include "common/formats/checkpoint.h"
#include "daemon/catalog/admission.h"
#include "weightd/v1/model.pb.h"

namespace weightd::catalog {

// All that admission needs to know about a source.
struct Inspection {
  formats::OpenCheckpoint source;
  SourceFacts facts;
  // The version that each backing would make: the same files give the same id by any path.
  std::string mapped_id;
  std::string copied_id;
};

// Blocks while it reads the headers.
Result<Inspection> Inspect(const v1::Source& source);

}  // namespace weightd::catalog
