#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/note.h"

namespace weightd::formats {

// One file of a model.
struct Part {
  std::filesystem::path path;  // As found: links are not followed.
  std::string name;            // Relative to the model's folder. Never taken from a file's content.
  std::string prefix;          // Goes before the names of its tensors and metadata.
  std::string sha256;          // As its cache records it. Empty if none does.
};

// The files that make up a model, chosen by name before any of them is parsed.
struct Selection {
  std::vector<Part> weights;
  std::vector<Part> side_files;  // Indexes, configuration and tokenizers.
  std::filesystem::path folder;  // Empty when no folder holds the files under their names.
  std::string default_name;
  std::vector<Note> notes;
  std::filesystem::path pointer;  // The ref or manifest by which a cache names these files.
  bool alone = false;             // One file, which may go by any name.
};

// Whether `text` is a relative path of letters, digits and "-_.", no step of which starts with a
// dot.
bool IsPlainPath(std::string_view text);

bool IsSha256(std::string_view text);

// Hugging Face and Ollama both name a large blob after its hash. Empty for any other file.
std::string RecordedSha256(const std::filesystem::path& file);

}  // namespace weightd::formats
