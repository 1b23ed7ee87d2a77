#pragma once

#include <string>

namespace weightd {

// Something a user should know about work that succeeded: a choice made, or a fallback taken.
struct Note {
  std::string topic;  // One stable word for programs to match, such as "locking".
  std::string message;
  std::string remedy;  // Empty when there is nothing to mend.

  bool operator==(const Note&) const = default;
};

}  // namespace weightd
