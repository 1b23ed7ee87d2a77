#include "client/preload/ggml.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "client/src/digest.h"
#include "common/os/launch.h"

namespace weightd::preload {
namespace {

// Any ggml has it, and we do not stand in for it.
constexpr const char* kLandmark = "ggml_nbytes";

template <typename Visit>
void ForEachLibrary(Visit visit) {
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* own) {
        (*static_cast<Visit*>(own))(*library);
        return 0;
      },
      &visit);
}

// The handle is never closed, so that what we remember of the library stays true.
void* HandleOf(const void* address) {
  Dl_info about{};
  if (address == nullptr || dladdr(address, &about) == 0) return nullptr;
  return dlopen(about.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
}

// In the loader's order: among the global libraries, and then those that the caller needs. After a
// tail call, the caller may be a stranger to ggml.
void* FindLandmark(const void* caller) {
  if (void* global = dlsym(RTLD_NEXT, kLandmark)) return global;
  void* own = HandleOf(caller);
  if (void* needed = own != nullptr ? dlsym(own, kLandmark) : nullptr) return needed;
  std::vector<std::string> names;
  ForEachLibrary([&](const dl_phdr_info& library) { names.emplace_back(library.dlpi_name); });
  for (const std::string& name : names) {
    void* library = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (void* found = library != nullptr ? dlsym(library, kLandmark) : nullptr) return found;
  }
  return nullptr;
}

Ggml Resolve(const void* caller) {
  void* library = HandleOf(FindLandmark(caller));
  Ggml ggml{.is_whole = true};
  const auto find = [&]<typename Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library != nullptr ? library : RTLD_NEXT, name));
    ggml.is_whole &= function != nullptr;
  };
  find(ggml.allocate_tensors, "ggml_backend_alloc_ctx_tensors_from_buft");
  find(ggml.allocate, "ggml_aligned_malloc");
  find(ggml.release, "ggml_aligned_free");
  find(ggml.set_usage, "ggml_backend_buffer_set_usage");
  find(ggml.set, "ggml_backend_tensor_set");
  find(ggml.fill_tensor, "ggml_backend_tensor_memset");
  find(ggml.fill_buffer, "ggml_backend_buffer_clear");
  find(ggml.reserve_graph, "ggml_backend_sched_reserve");
  find(ggml.allocate_graph, "ggml_gallocr_alloc_graph");
  find(ggml.first_tensor, "ggml_get_first_tensor");
  find(ggml.next_tensor, "ggml_get_next_tensor");
  find(ggml.name_of, "ggml_get_name");
  find(ggml.bytes_of, kLandmark);
  find(ggml.name_of_type, "ggml_backend_buft_name");
  find(ggml.name_of_buffer, "ggml_backend_buffer_name");
  find(ggml.bytes_of_buffer, "ggml_backend_buffer_get_size");
  find(ggml.count_nodes, "ggml_graph_n_nodes");
  find(ggml.node_at, "ggml_graph_node");
  return ggml;
}

}  // namespace

const Ggml& Ggml::For(const void* caller) {
  static std::mutex mutex;
  static auto& by_caller = *new std::map<const void*, Ggml>();  // Engines run on during exit.
  std::unique_lock lock(mutex);
  if (const auto found = by_caller.find(caller); found != by_caller.end()) return found->second;
  lock.unlock();  // A library's constructor may call us while it holds the loader's lock.
  const Ggml ggml = Resolve(caller);
  lock.lock();
  if (by_caller.empty()) os::SayPresent();
  return by_caller.emplace(caller, ggml).first->second;
}

bool Ggml::IsKnown(const GgmlTensor& tensor) const {
  return is_whole && name_of(&tensor) == tensor.name.data();
}

LibraryCode LibraryCode::Of(const void* address) {
  LibraryCode code;
  ForEachLibrary([&](const dl_phdr_info& library) {
    const std::span segments(library.dlpi_phdr, library.dlpi_phnum);
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - library.dlpi_addr;
    const auto holds_it = [&](const auto& segment) {
      return segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
    };
    if (std::ranges::none_of(segments, holds_it)) return;
    code.base = library.dlpi_addr;
    for (const auto& segment : segments) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & (PF_R | PF_W)) != PF_R) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): as the loader has it.
      const auto* start = reinterpret_cast<const std::byte*>(code.base + segment.p_vaddr);
      code.digests += client::DigestOf({start, segment.p_filesz});
    }
  });
  return code;
}

}  // namespace weightd::preload
