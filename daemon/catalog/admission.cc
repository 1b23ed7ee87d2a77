#include "daemon/catalog/admission.h"

#include "common/base/size.h"

namespace weightd::catalog {

Result<BackingChoice> ChooseBacking(v1::Backing requested, const SourceFacts& source,
                                    const Room& room) {
  if (!v1::Backing_IsValid(requested)) {
    return Fail(Code::kUnsupported, "this daemon does not know backing {}; use auto, map or copy",
                static_cast<int>(requested));
  }
  if (requested == v1::BACKING_MAP && source.unmappable_because) {
    return Fail(Code::kUnsupported, "{}; use --backing copy", *source.unmappable_because);
  }
  if (requested != v1::BACKING_AUTO) return BackingChoice{requested, "as requested"};
  if (source.unmappable_because) {
    return BackingChoice{v1::BACKING_COPY, "its file system cannot map files"};
  }
  if (!source.remote) {
    return BackingChoice{v1::BACKING_MAP, "it is on a local file system, and needs no conversion"};
  }
  if (source.already_copied || Admit(v1::BACKING_COPY, source.copied_bytes, room).ok()) {
    return BackingChoice{v1::BACKING_COPY, "it is on a network or FUSE file system"};
  }
  return BackingChoice{v1::BACKING_MAP,
                       "it is on a network or FUSE file system, but a copy would not fit"};
}

Status Admit(v1::Backing backing, uint64_t bytes, const Room& room) {
  const uint64_t unused = SubtractOrZero(room.budget_bytes, room.charged_bytes);
  if (bytes > unused) {
    return Fail(Code::kNoRoom,
                "it needs {}, but {} of the {} budget is free; unload a model, or start weightd "
                "with a larger --budget",
                FormatSize(bytes), FormatSize(unused), FormatSize(room.budget_bytes));
  }
  if (backing == v1::BACKING_COPY && bytes > room.store_bytes) {
    return Fail(Code::kNoRoom,
                "a copy needs {}, but the store has room for {}; use --backing map, or a larger "
                "tmpfs (--store-dir, or --shm-size for a container)",
                FormatSize(bytes), FormatSize(room.store_bytes));
  }
  if (bytes > room.memory_bytes) {
    return Fail(Code::kNoRoom,
                "it needs {}, but the host or the daemon's cgroup has {} of memory to spare; free "
                "some, or raise the cgroup's limit",
                FormatSize(bytes), FormatSize(room.memory_bytes));
  }
  return {};
}

}  // namespace weightd::catalog
