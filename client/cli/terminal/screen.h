// Making text fit a terminal.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace weightd::cli {

// The columns that `text` takes. It must be printable.
size_t DisplayWidth(std::string_view text);

// Without their newlines.
std::vector<std::string_view> Lines(std::string_view text);

// As much of a line as fits. Colours take no room, and are all kept. Without `unicode`, each
// character beyond ASCII becomes question marks of its width.
std::string Clip(std::string_view line, size_t columns, bool unicode);

// What to write to make a whole screen show `text`. It goes line by line, so as not to flicker.
std::string Repaint(std::string_view text, size_t columns, size_t rows, bool unicode);

}  // namespace weightd::cli
