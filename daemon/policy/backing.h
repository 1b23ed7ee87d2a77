// Whether a model is mapped in place or copied. A pure function.
#pragma once

#include "common/base/load_request.h"
#include "common/os/platform.h"
#include "daemon/policy/admission.h"

namespace weightd::core {

struct SourceFacts {
  uint64_t mapped_bytes = 0;
  uint64_t copied_bytes = 0;  // Side files and replicas included.
  bool remote = false;
  bool in_cache = false;  // Of a tool that never writes to a file again.
  bool already_copied = false;
  bool mapping_will_do = false;  // It is mapped already, and an attach takes what is warm.
  std::optional<std::string> unmappable_because;
  std::optional<Error> uncopyable_because;
  std::optional<std::string> option_needing_copy;  // Such as "--numa replicate".
};

struct BackingChoice {
  Backing backing;
  std::string reason;
  bool lacks_room = false;  // For the copy that it would otherwise be.
};

Result<BackingChoice> ChooseBacking(Backing requested, const SourceFacts& source, const Room& room,
                                    const os::Platform& platform);

}  // namespace weightd::core
