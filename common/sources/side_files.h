// What a copy holds beside the weights. No list of names can say what an engine will open, so it
// holds every file of the folder, and the list is of what is left out.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/base/size.h"
#include "common/base/source.h"
#include "common/os/file.h"
#include "common/sources/selection.h"

namespace weightd::sources {

inline constexpr uint64_t kMaxSideFiles = 10'000;
inline constexpr uint64_t kMaxSideBytes = kGiB;  // Without those that are weights themselves.

struct LeftOut {
  std::string name;  // Relative to the model's folder. A folder's ends in a slash.
  std::string reason;
};

// A folder as it was found, to tell later whether files have come or gone.
struct Listing {
  std::filesystem::path folder;
  std::vector<std::string> names;  // Without those that are left out for their name alone.

  static Result<Listing> Of(const std::filesystem::path& folder);
  bool operator==(const Listing&) const = default;
};

struct SideFiles {
  std::vector<SourceFile> files;
  std::vector<LeftOut> left_out;
  std::vector<Listing> listings;
};

// The one place that decides what a folder holds. It fails rather than leave out a file that an
// engine might open. A file that `group` cannot read at the source is marked private, unless it is
// weights, a config or a tokenizer. A selection that is not a whole folder has only its indexes.
Result<SideFiles> FindSideFiles(const Selection& selection, const Source& source,
                                std::optional<uint32_t> group);

}  // namespace weightd::sources
