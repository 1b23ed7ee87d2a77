#include "client/cli/commands/source_arguments.h"

#include "common/base/text.h"
#include "common/os/locate.h"

namespace weightd::cli {

void SourceArguments::Declare(Arguments& arguments) {
  arguments.Required("SOURCE", text_,
                     "A file, a folder, hf:org/name[@revision] or ollama:name[:tag]");
  arguments.Option("--variant", "TAG", variant_,
                   "Which weights, if the folder has several: fp16, or a file name");
  arguments.Option("--exclude", "GLOB", exclude_, "Files that a copy leaves out; may be repeated");
  arguments.Flag("--raw", raw_, "Take a file whole, as one tensor named \"data\"");
}

Result<Source> SourceArguments::Locate() const {
  Source source = TRY(os::Locate(text_));
  source.variant = ToUtf8(variant_);
  source.raw = raw_;
  for (const std::string& glob : exclude_) source.exclude.push_back(ToUtf8(glob));
  return source;
}

}  // namespace weightd::cli
