#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "client/preload/early_upload.h"
#include "client/preload/ggml.h"
#include "client/preload/origins.h"
#include "common/os/anonymous_memory.h"

namespace weightd::preload {

// The memory of one ggml buffer, which is shared if it turns out to hold weights. At every moment
// it holds all that the engine has put there, so no step needs a later one to make it right.
//
// Any buffer can be shared by its content once it is full. One that is repacked from a mapped file
// has a shortcut: the first worker publishes it with a list of where each tensor came from. A later
// one maps that at once, and skips each tensor for as long as its own list is the same.
class WeightBuffer {
 public:
  WeightBuffer(const Ggml& ggml, os::AnonymousMemory memory, size_t bytes);

  std::span<std::byte> bytes() const { return bytes_; }
  bool Holds(const std::byte* address) const;
  bool Is(const GgmlBuffer* buffer) const { return buffer_ == buffer; }
  bool awaits_use() const { return holds_weights_ && !is_settled_; }

  // Once the tensors of `context` have their places.
  void Describe(GgmlBuffer* buffer, GgmlBufferType* type, const GgmlContext* context);
  void MarkAsWeights() { holds_weights_ = true; }
  void Set(GgmlTensor& tensor, std::span<const std::byte> source, size_t offset);
  // Something other than Set is about to write to it.
  void LeaveShortcut();
  // The engine is about to compute with it, and so has filled it.
  void NoteUse();

 private:
  // Whether the shared copy has this tensor already.
  bool FollowShortcut(const GgmlTensor& tensor, std::span<const std::byte> source, size_t offset);
  Status EnterShortcut(const Origin& first);
  void Settle();
  Status FinishShortcut();
  Status ShareByContent();

  const Ggml& ggml_;
  std::optional<Build> build_;  // Before the memory, so that its lease ends after the mapping.
  const os::AnonymousMemory memory_;
  const std::span<std::byte> bytes_;
  std::atomic<const GgmlBuffer*> buffer_ = nullptr;
  std::atomic<bool> holds_weights_ = false;
  std::atomic<bool> is_repacked_ = false;
  std::atomic<bool> is_settled_ = false;

  std::mutex mutex_;
  std::string label_ = "ggml";
  std::string recipe_;                // All that repacking depends on, but for its input.
  std::set<const std::byte*> unset_;  // Where each such tensor starts.
  bool is_on_shortcut_ = false;
  Origins origins_;
  std::string origin_list_;
  std::optional<EarlyUpload> upload_;  // While this is the first worker on the shortcut.
};

}  // namespace weightd::preload
