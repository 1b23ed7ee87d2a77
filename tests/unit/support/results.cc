#include "tests/unit/support/results.h"

namespace weightd {

void PrintTo(const Error& error, std::ostream* out) {
  *out << "error " << static_cast<int>(error.code) << ": " << error.message;
}

}  // namespace weightd
