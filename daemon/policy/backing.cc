#include "daemon/policy/backing.h"

namespace weightd::core {
namespace {

// Nothing may change the weights under an engine that runs, and only a copy rules that out.
BackingChoice ChooseFreely(const SourceFacts& source, const Room& room,
                           const os::Platform& platform) {
  using enum Backing;
  if (source.option_needing_copy) return {kCopy, *source.option_needing_copy + " needs one"};
  if (source.unmappable_because) return {kCopy, "its file system cannot map files"};
  if (source.already_copied) return {kCopy, "there is a copy of it already"};
  if (source.mapping_will_do) return {kMap, "it is mapped already"};
  if (!source.remote && !platform.overwrites_mapped_files)
    return {kMap, fmt::format("{} lets nobody write to a mapped file", platform.name)};
  if (!source.remote && source.in_cache)
    return {kMap, "it is in a cache whose files are never written again"};
  const std::string why =
      source.remote ? "it is on a network or FUSE file system" : "its files could be overwritten";
  if (Fits({.copy = true, .wanted_bytes = source.copied_bytes}, room)) return {kCopy, why};
  return {kMap, why + ", but a copy would not fit", true};
}

}  // namespace

Result<BackingChoice> ChooseBacking(Backing requested, const SourceFacts& source, const Room& room,
                                    const os::Platform& platform) {
  if (requested == Backing::kMap && source.unmappable_because)
    return Fail(Code::kUnsupported, "{}; use --backing copy", *source.unmappable_because);
  if (requested == Backing::kMap && source.option_needing_copy) {
    return Fail(Code::kInvalid, "{} needs a copy; leave out --backing map",
                *source.option_needing_copy);
  }
  if (source.uncopyable_because && requested != Backing::kMap) {
    if (requested == Backing::kCopy || source.option_needing_copy || source.unmappable_because)
      return *source.uncopyable_because;
    return BackingChoice{Backing::kMap,
                         "it cannot be copied: " + source.uncopyable_because->message};
  }
  if (requested != Backing::kAuto) return BackingChoice{requested, "as requested"};
  return ChooseFreely(source, room, platform);
}

}  // namespace weightd::core
