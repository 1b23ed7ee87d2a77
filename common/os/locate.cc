#include "common/os/locate.h"

#include <algorithm>
#include <filesystem>

#include "common/base/text.h"
#include "common/os/paths.h"
#include "common/os/process.h"

namespace weightd::os {

namespace fs = std::filesystem;

Result<std::string> AbsolutePath(std::string text) {
  if (text.empty()) return Fail(Code::kInvalid, "the path is empty");
  if (text == "~" || text.starts_with("~/")) text.replace(0, 1, HomeFolder().string());
  std::error_code error;
  const fs::path given = fs::absolute(text, error);
  // A file's link is kept, because its name and its siblings are those beside the link. Only ".."
  // needs the links before it followed.
  fs::path path;
  for (const fs::path& step : given) {
    if (error || step.empty() || step == ".") continue;
    path = step == ".." ? fs::weakly_canonical(path, error).parent_path() : path / step;
  }
  if (error) return Fail(Code::kNotFound, "cannot resolve {}: {}", Quoted(text), error.message());
  if (!IsUtf8(path.string())) {
    return Fail(Code::kInvalid, "{} is not UTF-8; rename it, or name a link to it",
                Quoted(path.string()));
  }
  return path.string();
}

Result<Source> Locate(std::string_view text) {
  if (text.empty()) return Fail(Code::kInvalid, "the source is empty; name a file or a folder");
  return Source{.location = TRY(AbsolutePath(std::string(text)))};
}

}  // namespace weightd::os
