#include "daemon/state/envelope.h"

#include <xxhash.h>

#include "common/base/text.h"
#include "common/os/file.h"

namespace weightd::state {
namespace {

using google::protobuf::Message;

constexpr uint64_t kFormat = 2;
constexpr uint64_t kLargestFile = 2 * kGiB - 1;  // Protobuf's own limit.

std::string OpeningOf(const Message& message) {
  return fmt::format("weightd {} ", Lowercase(message.GetDescriptor()->name()));
}

std::string HeaderOf(const Message& message, uint64_t format, std::string_view body) {
  return fmt::format("{}{} {:016x}\n", OpeningOf(message), format,
                     XXH3_64bits(body.data(), body.size()));
}

Status Decode(std::string_view text, Message& message) {
  const std::string opening = OpeningOf(message);
  if (!text.starts_with(opening)) {
    return Fail(Code::kBadFile, "it does not begin with {}", Quoted(Trim(opening)));
  }
  // All that a newer format must keep is the line up to its number.
  const std::string_view rest = text.substr(opening.size());
  const uint64_t format = ParseNumber(rest.substr(0, rest.find_first_of(" \n"))).value_or(0);
  if (format > kFormat) {
    return Fail(
        Code::kUnsupported,
        "it is in format {}, and this weightd knows none above {}; run the newer weightd that "
        "wrote it, or move it away to start without what it holds",
        format, kFormat);
  }
  const std::string_view body = text.substr(text.find('\n') + 1);
  if (format > 0 && text.starts_with(HeaderOf(message, format, body)) &&
      message.ParseFromArray(body.data(), static_cast<int>(body.size()))) {
    return {};
  }
  return Fail(Code::kBadFile, "its checksum does not match");
}

}  // namespace

std::string Seal(const Message& message) {
  const std::string body = message.SerializeAsString();
  return HeaderOf(message, kFormat, body) + body;
}

Status Unseal(const std::filesystem::path& path, Message& message) {
  const std::string name = Printable(path.string());
  return Decode(TRY(os::ReadSmallFile(path, kLargestFile).About(name)), message).About(name);
}

}  // namespace weightd::state
