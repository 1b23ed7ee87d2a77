#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace weightd::client {

// XXH3's 128 bits, in hexadecimal.
std::string DigestOf(std::span<const std::byte> bytes);

}  // namespace weightd::client
