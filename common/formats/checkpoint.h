// From a source to open files and tensor descriptors. Reads headers only.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/base/source.h"
#include "common/formats/selection.h"
#include "common/formats/tensor.h"
#include "common/os/file.h"

namespace weightd::formats {

struct SourceFile {
  Part part;
  os::FileIdentity identity;  // When its header was read.
};

// All that is known about a model without reading its weights.
struct Checkpoint {
  std::string format;
  std::string default_name;
  std::filesystem::path folder;   // Empty when no folder holds the files under their names.
  std::string entry;              // The file that an engine opens; empty if it opens the folder.
  std::filesystem::path pointer;  // As in Selection.
  std::vector<SourceFile> files;
  std::vector<SourceFile> side_files;
  std::vector<Tensor> tensors;  // Their names are unique.
  Metadata metadata;
  std::vector<Note> notes;

  uint64_t text_bytes = 0;  // Of all names and metadata.

  uint64_t Bytes() const;
};

// The handles are those whose headers were read, so a file swapped since then does no harm.
struct OpenCheckpoint {
  Checkpoint checkpoint;
  std::vector<os::File> files;
  std::vector<os::File> side_files;
};

// Errors name the file and the cause.
Result<OpenCheckpoint> Open(const Source& source);

}  // namespace weightd::formats
