// From a source to open files and tensor descriptors. Reads headers only.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/base/source.h"
#include "common/formats/tensor.h"
#include "common/os/file.h"
#include "common/sources/selection.h"
#include "common/sources/side_files.h"

namespace weightd::sources {

bool IsUnparsedFormat(std::string_view format);

// All that is known about a model without reading its weights.
struct Checkpoint {
  std::string format;
  std::string default_name;
  std::filesystem::path folder;   // Empty when no folder holds the files under their names.
  std::string entry;              // The file that an engine opens; empty if it opens the folder.
  std::filesystem::path pointer;  // As in Selection.
  std::vector<SourceFile> files;
  std::vector<SourceFile> side_files;    // All else that a copy holds.
  std::vector<formats::Tensor> tensors;  // Their names are unique.
  formats::Metadata metadata;
  std::vector<Note> notes;

  uint64_t text_bytes = 0;  // Of all names and metadata.
  // Of tensors that no file holds as they are, so that without us each worker would hold its own.
  uint64_t prepared_bytes = 0;

  // Of the weights.
  uint64_t Bytes() const;
  // The side files are numbered after the weights.
  const SourceFile& FileAt(size_t index) const {
    return index < files.size() ? files[index] : side_files[index - files.size()];
  }
  // Whether its weights are served only as files, with no tensors.
  bool IsUnparsed() const { return IsUnparsedFormat(format); }
};

// The handles are those whose headers were read, so a file swapped since then does no harm.
struct OpenCheckpoint {
  Checkpoint checkpoint;
  std::vector<os::File> files;
  std::vector<LeftOut> left_out;
  std::vector<Listing> listings;
  // Why the side files are unknown. It can be mapped all the same, since it stays in its folder.
  std::optional<Error> uncopyable_because;
  std::set<std::string> named_by_config;  // As in Selection.
};

// Errors name the file and the cause. `group` is the one that a copy would be open to.
Result<OpenCheckpoint> Open(const Source& source, std::optional<uint32_t> group = {});

}  // namespace weightd::sources
