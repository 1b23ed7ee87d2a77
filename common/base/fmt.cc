// The client library may not depend on libfmt, and as a header fmt adds five seconds to every
// source that formats. So only this one has it as a header, and the others call its vformat.
#define FMT_HEADER_ONLY
#include <fmt/format.h>

namespace {

[[gnu::used]] std::string (*const kEmitted)(fmt::string_view, fmt::format_args) = &fmt::vformat;

}  // namespace
