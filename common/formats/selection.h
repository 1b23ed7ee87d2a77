#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/base/note.h"

namespace weightd::formats {

// One file of a model.
struct Part {
  std::filesystem::path path;  // As found: links are not followed.
  std::string name;            // Relative to the model's folder. Never taken from a file's content.
  std::string prefix;          // Goes before the names of its tensors and metadata.
};

// The files that make up a model, chosen by name before any of them is parsed.
struct Selection {
  std::vector<Part> weights;
  std::vector<Part> side_files;  // Indexes, configuration and tokenizers.
  std::filesystem::path folder;  // Empty when the model is one file that stands alone.
  std::string default_name;
  std::vector<Note> notes;
};

}  // namespace weightd::formats
