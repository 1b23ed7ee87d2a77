#include "common/sources/selection.h"

#include <algorithm>
#include <cctype>

#include "common/base/text.h"

namespace weightd::sources {

namespace fs = std::filesystem;

Result<os::File> SourceFile::OpenUnchanged() const {
  const std::string subject = Printable(part.path.string());
  os::File file = TRY(os::File::Open(part.path).About(subject));
  if (TRY(file.Identity().About(subject)) == identity) return file;
  return Fail(Code::kBadFile, "{}: it changed while being read; try again once it is complete",
              subject);
}

std::optional<std::string> FindExclusion(const Source& source, std::string_view name) {
  for (const std::string& given : source.exclude) {
    std::string_view glob = given;
    if (glob.starts_with("./")) glob.remove_prefix(2);
    if (glob.ends_with('/')) glob.remove_suffix(1);
    for (size_t start = 0; start < name.size();) {
      const size_t end = std::min(name.find('/', start), name.size());
      if (MatchesGlob(glob, name.substr(0, end)) ||
          MatchesGlob(glob, name.substr(start, end - start)))
        return given;
      start = end + 1;
    }
  }
  return std::nullopt;
}

bool IsPlainPath(std::string_view text) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
  };
  const std::string steps = "/" + std::string(text) + "/";
  return std::ranges::all_of(text, plain) && steps.find("//") == std::string::npos &&
         steps.find("/.") == std::string::npos;
}

bool IsSha256(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string RecordedSha256(const fs::path& file) {
  const auto digest_in = [](const fs::path& blob) -> std::string {
    std::string name = blob.filename().string();
    if (name.starts_with("sha256-")) name.erase(0, name.find('-') + 1);
    return blob.parent_path().filename() == "blobs" && IsSha256(name) ? name : "";
  };
  // A repository's blob may itself be a link, to one that several share under another kind of hash.
  std::error_code not_a_link;
  if (std::string digest = digest_in(fs::read_symlink(file, not_a_link)); !digest.empty())
    return digest;
  const Result<fs::path> real = os::RealPath(file);
  return real.ok() ? digest_in(*real) : "";
}

}  // namespace weightd::sources
