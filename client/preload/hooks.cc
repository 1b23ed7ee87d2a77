// The functions of libggml-base that we stand in for. Each finds the buffer that it is about, and
// whatever is about none of ours goes straight on to ggml.
#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "client/preload/weight_buffer.h"

namespace weightd::preload {
namespace {

constexpr size_t kSmallestBuffer = 256 * kKiB;

using BufferPtr = std::shared_ptr<WeightBuffer>;

class Buffers {
 public:
  static Buffers& All() {
    static auto& all = *new Buffers();  // Engines run on during exit.
    return all;
  }

  void Add(BufferPtr buffer) {
    const std::scoped_lock lock(mutex_);
    buffers_.push_back(std::move(buffer));
  }

  void Remove(const BufferPtr& buffer) {
    const std::scoped_lock lock(mutex_);
    std::erase(buffers_, buffer);
  }

  template <typename Test>
  std::vector<BufferPtr> Where(Test test) const {
    const std::scoped_lock lock(mutex_);
    std::vector<BufferPtr> found;
    for (const BufferPtr& buffer : buffers_) {
      if (test(*buffer)) found.push_back(buffer);
    }
    return found;
  }

  BufferPtr At(const void* address) const {
    const std::vector<BufferPtr> found = Where([&](const WeightBuffer& each) {
      return each.Holds(static_cast<const std::byte*>(address));
    });
    return found.empty() ? nullptr : found.front();
  }

  std::vector<BufferPtr> Of(const GgmlBuffer* buffer) const {
    return Where([&](const WeightBuffer& each) { return each.Is(buffer); });
  }

 private:
  mutable std::mutex mutex_;
  std::vector<BufferPtr> buffers_;
};

// Set while this thread has ggml place a context's tensors, and then what it allocated for them.
thread_local std::vector<BufferPtr>* allocated = nullptr;

GgmlBuffer* AllocateTensors(const Ggml& ggml, GgmlContext* context, GgmlBufferType* type) {
  const GgmlTensor* first = ggml.first_tensor(context);
  if (first == nullptr || !ggml.IsKnown(*first)) {
    if (first != nullptr)
      ExplainPrivateWeights(Fail(Code::kUnsupported, "this release of ggml is unknown to weightd"));
    return ggml.allocate_tensors(context, type);
  }
  std::vector<BufferPtr> ours;
  std::vector<BufferPtr>* const outer = std::exchange(allocated, &ours);
  GgmlBuffer* buffer = ggml.allocate_tensors(context, type);
  allocated = outer;
  for (const BufferPtr& each : ours) {
    if (buffer != nullptr) each->Describe(buffer, type, context);
  }
  return buffer;
}

// A mapping of its own, so that the shared copy can take its place.
void* Allocate(const Ggml& ggml, size_t bytes) {
  if (allocated == nullptr || bytes < kSmallestBuffer) return ggml.allocate(bytes);
  Result<os::AnonymousMemory> memory = os::AnonymousMemory::Map(bytes, os::PageType::kAny);
  if (!memory.ok()) return ggml.allocate(bytes);
  const auto buffer = std::make_shared<WeightBuffer>(ggml, *std::move(memory), bytes);
  Buffers::All().Add(buffer);
  allocated->push_back(buffer);
  return buffer->bytes().data();
}

void MarkAsWeights(const Ggml& ggml, GgmlBuffer* buffer) {
  const std::vector<BufferPtr> ours = Buffers::All().Of(buffer);
  for (const BufferPtr& each : ours) each->MarkAsWeights();
  if (!ours.empty() || !ggml.is_whole || ggml.bytes_of_buffer(buffer) < kSmallestBuffer) return;
  const std::string_view type = ggml.name_of_buffer(buffer);
  if (type != "CPU" && !IsRepackingType(type)) return;
  ExplainPrivateWeights(Fail(Code::kUnsupported,
                             "ggml allocated them out of our sight; link libggml-base without "
                             "-Bsymbolic-functions and without LTO"));
}

BufferPtr BufferOf(const Ggml& ggml, const GgmlTensor* tensor) {
  return tensor != nullptr && ggml.IsKnown(*tensor) ? Buffers::All().At(tensor->data) : nullptr;
}

// An engine may fill a buffer without ggml and on any thread, but it has done so before it
// computes.
void NoteUses(const Ggml& ggml, GgmlGraph* graph) {
  const std::vector<BufferPtr> waiting =
      Buffers::All().Where(std::mem_fn(&WeightBuffer::awaits_use));
  for (int i = 0; !waiting.empty() && ggml.is_whole && i < ggml.count_nodes(graph); ++i) {
    const GgmlTensor& node = *ggml.node_at(graph, i);
    if (!ggml.IsKnown(node)) return;
    for (const GgmlTensor* source : node.sources) {
      for (const BufferPtr& buffer : waiting) {
        if (source != nullptr && buffer->Holds(source->data)) buffer->NoteUse();
      }
    }
  }
}

}  // namespace

#define WEIGHTD_HOOK extern "C" [[gnu::visibility("default")]]
#define CALLERS_GGML Ggml::For(__builtin_return_address(0))
// NOLINTBEGIN(readability-identifier-naming): ggml's names.

WEIGHTD_HOOK GgmlBuffer* ggml_backend_alloc_ctx_tensors_from_buft(GgmlContext* context,
                                                                  GgmlBufferType* type) {
  return AllocateTensors(CALLERS_GGML, context, type);
}

WEIGHTD_HOOK void* ggml_aligned_malloc(size_t bytes) { return Allocate(CALLERS_GGML, bytes); }

WEIGHTD_HOOK void ggml_aligned_free(void* address, size_t bytes) {
  const BufferPtr ours = Buffers::All().At(address);
  ours ? Buffers::All().Remove(ours) : CALLERS_GGML.release(address, bytes);
}

WEIGHTD_HOOK void ggml_backend_buffer_set_usage(GgmlBuffer* buffer, int usage) {
  const Ggml& ggml = CALLERS_GGML;
  ggml.set_usage(buffer, usage);
  if (usage == kWeightsUsage) MarkAsWeights(ggml, buffer);
}

WEIGHTD_HOOK void ggml_backend_tensor_set(GgmlTensor* tensor, const void* data, size_t offset,
                                          size_t bytes) {
  const Ggml& ggml = CALLERS_GGML;
  const BufferPtr ours = BufferOf(ggml, tensor);
  if (!ours) return ggml.set(tensor, data, offset, bytes);
  ours->Set(*tensor, {static_cast<const std::byte*>(data), bytes}, offset);
}

WEIGHTD_HOOK void ggml_backend_tensor_memset(GgmlTensor* tensor, uint8_t value, size_t offset,
                                             size_t bytes) {
  const Ggml& ggml = CALLERS_GGML;
  if (const BufferPtr ours = BufferOf(ggml, tensor)) ours->LeaveShortcut();
  ggml.fill_tensor(tensor, value, offset, bytes);
}

WEIGHTD_HOOK void ggml_backend_buffer_clear(GgmlBuffer* buffer, uint8_t value) {
  for (const BufferPtr& ours : Buffers::All().Of(buffer)) ours->LeaveShortcut();
  CALLERS_GGML.fill_buffer(buffer, value);
}

WEIGHTD_HOOK bool ggml_backend_sched_reserve(void* scheduler, GgmlGraph* graph) {
  const Ggml& ggml = CALLERS_GGML;
  NoteUses(ggml, graph);
  return ggml.reserve_graph(scheduler, graph);
}

WEIGHTD_HOOK bool ggml_gallocr_alloc_graph(void* allocator, GgmlGraph* graph) {
  const Ggml& ggml = CALLERS_GGML;
  NoteUses(ggml, graph);
  return ggml.allocate_graph(allocator, graph);
}

// NOLINTEND(readability-identifier-naming)

}  // namespace weightd::preload
