#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "common/formats/selection.h"

namespace weightd::formats {

// Adds the files among `names`, in the sub-folder `within` of the selection's folder, that an
// engine needs beside the weights. One that is too large is left out, with a note.
void AddSideFiles(const std::filesystem::path& within, std::span<const std::string> names,
                  Selection& selection);

}  // namespace weightd::formats
