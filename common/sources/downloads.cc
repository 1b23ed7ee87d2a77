#include "common/sources/downloads.h"

#include <algorithm>
#include <array>

#include "common/base/text.h"
#include "common/formats/mistakes.h"
#include "common/os/file.h"

namespace weightd::sources {

namespace fs = std::filesystem;
using formats::Unfinished;
using namespace std::string_view_literals;

bool IsUnfinished(std::string_view name) {
  constexpr std::array kPatterns = {"*.incomplete", "*.part",  "*.partial",        "*.crdownload",
                                    "*.download",   "*.aria2", "sha256-*-partial*"};
  return std::ranges::any_of(kPatterns, [&](const char* glob) { return MatchesGlob(glob, name); });
}

Status RequireFinishedDownload(const fs::path& file) {
  if (IsUnfinished(file.filename().string())) return Unfinished("its name says so");
  for (const char* suffix : {".aria2", ".part", ".crdownload"}) {
    const fs::path marker = fs::path(file) += suffix;
    if (!os::IsPresent(marker)) continue;
    // Browsers leave an empty file under the final name; aria2 a full-length one.
    const Result<os::FileIdentity> identity = os::IdentityAt(file);
    if (suffix == ".aria2"sv || !identity.ok() || identity->bytes == 0) {
      return Unfinished(Quoted(marker.filename().string()) + " is beside it");
    }
  }
  return {};
}

}  // namespace weightd::sources
