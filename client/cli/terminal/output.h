// Results go to standard output, and all else to standard error.
#pragma once

#include <string_view>

#include "common/base/result.h"

namespace weightd::cli {

// Writes to standard output at once. When the reader has gone, the error has no message.
Status Print(std::string_view bytes);

// Writes to standard error.
void Tell(std::string_view text);

// Writes "weightctl: message" to standard error, as one printable line. Nothing if it is empty.
void Complain(std::string_view message);

}  // namespace weightd::cli
