#include "client/cli/terminal/output.h"

#include <cstdio>
#include <system_error>

#include "common/base/text.h"
#include "common/os/terminal.h"

namespace weightd::cli {
namespace {

bool Write(std::FILE* stream, std::string_view bytes) {
  if (bytes.empty()) return true;
  return std::fwrite(bytes.data(), 1, bytes.size(), stream) == bytes.size() &&
         std::fflush(stream) == 0;
}

}  // namespace

Status Print(std::string_view bytes) {
  if (Write(stdout, bytes)) return {};
  const std::error_code cause = os::OutputError();
  if (cause == std::errc::broken_pipe) return Error{Code::kCancelled, ""};
  return Fail(Code::kSystem, "cannot write to standard output: {}", cause.message());
}

void Tell(std::string_view text) { Write(stderr, text); }

void Complain(std::string_view message) {
  if (!message.empty()) Tell(fmt::format("weightctl: {}\n", Printable(message)));
}

}  // namespace weightd::cli
