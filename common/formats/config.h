// A model's config.json. It is scanned as text: Python writes NaN, Infinity and integers of any
// size, which a JSON library would refuse or round.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace weightd::formats {

// Its views point into the text that was scanned.
struct Config {
  struct Entry {
    std::string_view key;    // Without its quotes.
    std::string_view value;  // As written. Of an object or an array, only the opening bracket.
    size_t depth = 0;        // The outermost object's is 1.

    // Nothing unless the value is a string.
    std::optional<std::string> Text() const;
  };

  std::string_view opening;    // The outermost brace.
  std::vector<Entry> entries;  // Of every object, in order.
};

// Fails unless `text` is one object whose brackets and quotes all close.
Result<Config> ScanConfig(std::string_view text);

}  // namespace weightd::formats
