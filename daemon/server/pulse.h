#pragma once

#include <string>

namespace weightd::server {

// How the daemon is doing, for its service manager.
struct Pulse {
  bool ready = false;
  std::string summary;
};

}  // namespace weightd::server
