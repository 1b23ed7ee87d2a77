// The files that hold a model's weights, chosen by name before any of them is parsed.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/note.h"
#include "common/base/result.h"
#include "common/base/source.h"
#include "common/os/file.h"

namespace weightd::sources {

// One file of a model.
struct Part {
  std::filesystem::path path;  // As found: links are not followed.
  std::string name;            // Relative to the model's folder, which it never leads out of.
  std::string prefix;          // Goes before the names of its tensors and metadata.
  std::string sha256;          // As its cache records it. Empty if none does.
  std::string index;           // The name of the index that lists it, if one does.
  bool is_private = false;     // A copy of it is for the daemon's user alone.
};

struct SourceFile {
  Part part;
  os::FileIdentity identity;  // When it was looked at.

  // Fails unless its path still leads to that very file, unchanged. Errors name it.
  Result<os::File> OpenUnchanged() const;
};

struct Selection {
  std::vector<Part> weights;
  std::filesystem::path folder;  // Empty when no folder holds the files under their names.
  std::string default_name;
  std::vector<Note> notes;
  std::filesystem::path pointer;  // The ref or manifest by which a cache names these files.
  std::string unparsed_format;    // Set if their tensors are not ours to read.
  bool alone = false;             // One file, which may go by any name.
  bool is_whole_folder = false;   // The source named the folder, and so all that is in it.
  bool is_pipeline = false;
  std::vector<std::string> outside;  // What lies around a sub-folder that --variant picked.
  // The prefixes of the weights that an engine finds only under these very names.
  std::set<std::string> named_by_config;
};

// The glob of `source.exclude` that matches `name`, its last step, or a folder that it is in.
std::optional<std::string> FindExclusion(const Source& source, std::string_view name);

// Whether `text` is a relative path of letters, digits and "-_.", no step of which starts with a
// dot.
bool IsPlainPath(std::string_view text);

bool IsSha256(std::string_view text);

// Hugging Face and Ollama both name a large blob after its hash. Empty for any other file.
std::string RecordedSha256(const std::filesystem::path& file);

}  // namespace weightd::sources
