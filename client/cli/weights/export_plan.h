// What the files of an exported model are to hold.
#pragma once

#include <weightd/weightd.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "common/sources/selection.h"
#include "weightd/v1/model.pb.h"

namespace weightd::cli {

// Its content is these in turn. `mapped` and `tensors` point into the attachment.
struct ExportedFile {
  std::string name;
  std::string text;
  std::string_view mapped;
  std::vector<const weightd_tensor*> tensors;  // To be written packed.
  std::optional<sources::SourceFile> copied;
};

struct ExportPlan {
  std::vector<ExportedFile> files;
  std::vector<v1::Note> notes;

  uint64_t Bytes() const;
};

// `about` is the daemon's report on `model`.
Result<ExportPlan> PlanExport(const weightd_model* model, const v1::Model& about);

}  // namespace weightd::cli
