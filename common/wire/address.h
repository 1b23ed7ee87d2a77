#pragma once

#include <fmt/core.h>

#include <cctype>
#include <filesystem>
#include <string>

namespace weightd::wire {

// The URI by which gRPC knows a Unix socket. It would cut a plain path at "?" or "#".
inline std::string GrpcAddress(const std::filesystem::path& socket) {
  std::string address = "unix:";
  for (const char c : socket.string()) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = std::isalnum(byte) != 0 || c == '/' || c == '.';
    address += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return address;
}

}  // namespace weightd::wire
