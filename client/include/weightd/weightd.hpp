// Ownership and exceptions over weightd.h, whose contracts all apply. Needs C++17.
#ifndef WEIGHTD_WEIGHTD_HPP_
#define WEIGHTD_WEIGHTD_HPP_

#include <weightd/weightd.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace weightd {

class Exception : public std::runtime_error {
 public:
  Exception(weightd_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  weightd_status status() const noexcept { return status_; }

 private:
  weightd_status status_;
};

// The fields mean what those of weightd_attach_options do.
struct AttachOptions {
  std::string runtime_dir;
  std::string source;
  std::string variant;
  weightd_backing backing = WEIGHTD_BACKING_AUTO;
  bool copy_on_write = false;
  bool lazy = false;
  bool raw = false;
  std::chrono::milliseconds timeout{0};
  // Returns whether to go on. An exception cancels the load too, and is passed to the caller.
  std::function<bool(const weightd_progress&)> progress;
  std::vector<std::string> required;
  std::string numa;
  std::optional<uint32_t> node;  // Nothing takes the nearest replica.
};

// A view of one kind of item in a model. It and its iterators live as long as the attachment.
template <typename Item>
class Items {
 public:
  using Getter = const Item* (*)(const weightd_model*, size_t);

  class Iterator {
   public:
    // NOLINTBEGIN(readability-identifier-naming): the standard's names.
    using iterator_category = std::forward_iterator_tag;
    using value_type = Item;
    using difference_type = std::ptrdiff_t;
    using pointer = const Item*;
    using reference = const Item&;
    // NOLINTEND(readability-identifier-naming)

    Iterator() = default;
    Iterator(const weightd_model* model, Getter get, size_t index)
        : model_(model), get_(get), index_(index) {}

    const Item& operator*() const { return *get_(model_, index_); }
    const Item* operator->() const { return get_(model_, index_); }
    Iterator& operator++() { return *this = {model_, get_, index_ + 1}; }
    Iterator operator++(int) { return {model_, get_, index_++}; }
    bool operator==(const Iterator& other) const { return index_ == other.index_; }
    bool operator!=(const Iterator& other) const { return index_ != other.index_; }

   private:
    const weightd_model* model_ = nullptr;
    Getter get_ = nullptr;
    size_t index_ = 0;
  };

  Items(const weightd_model* model, Getter get, size_t size)
      : model_(model), get_(get), size_(size) {}

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const Item& operator[](size_t index) const { return *get_(model_, index); }
  Iterator begin() const { return {model_, get_, 0}; }
  Iterator end() const { return {model_, get_, size_}; }

 private:
  const weightd_model* model_;
  Getter get_;
  size_t size_;
};

// An attached model. All that it hands out stays valid, across moves, until it is destroyed.
class Model {
 public:
  // Attaches, or throws Exception.
  explicit Model(const std::string& name_or_source, const AttachOptions& options = {})
      : model_(Attach(name_or_source, options)) {}

  std::string_view name() const { return View(weightd_model_name(get())); }
  std::string_view version() const { return View(weightd_model_version(get())); }
  std::string_view format() const { return View(weightd_model_format(get())); }
  uint64_t bytes() const { return weightd_model_bytes(get()); }
  // Nothing where weightd_model_node gives -1.
  std::optional<uint32_t> node() const {
    const int32_t found = weightd_model_node(get());
    if (found < 0) return std::nullopt;
    return static_cast<uint32_t>(found);
  }

  Items<weightd_tensor> tensors() const {
    return {get(), weightd_tensor_at, weightd_tensor_count(get())};
  }
  Items<weightd_metadata> metadata() const {
    return {get(), weightd_metadata_at, weightd_metadata_count(get())};
  }
  Items<weightd_file> files() const { return {get(), weightd_file_at, weightd_file_count(get())}; }

  // Null when there is no such tensor.
  const weightd_tensor* FindTensor(std::string_view tensor) const {
    return weightd_find_tensor_n(get(), tensor.empty() ? "" : tensor.data(), tensor.size());
  }

  // Throws when there is no such tensor.
  const weightd_tensor& operator[](std::string_view tensor) const {
    if (const weightd_tensor* found = FindTensor(tensor)) return *found;
    throw Exception(WEIGHTD_MISSING_TENSORS, "model \"" + std::string(name()) +
                                                 "\" has no tensor \"" + std::string(tensor) + '"');
  }

  std::optional<std::string_view> FindMetadata(const std::string& key) const {
    const weightd_metadata* found = weightd_find_metadata(get(), key.c_str());
    if (found == nullptr) return std::nullopt;
    return std::string_view(found->value, found->value_bytes);
  }

  // Says that these names or globs, or with none the whole model, are about to be used. It never
  // blocks, and a hint that is lost does no harm, so a failure is returned and not thrown.
  weightd_status Prefetch(const std::vector<std::string>& names = {}) const {
    return weightd_prefetch(get(), Pointers(names).data(), names.size(), 0);
  }

  // As Prefetch, but returns once they are in memory, or throws Exception.
  void PrefetchAndWait(const std::vector<std::string>& names = {}) const {
    const weightd_status status =
        weightd_prefetch(get(), Pointers(names).data(), names.size(), WEIGHTD_PREFETCH_WAIT);
    if (status != WEIGHTD_OK) throw Exception(status, weightd_last_error());
  }

  // Null once moved from.
  weightd_model* get() const { return model_.get(); }

 private:
  struct Detach {
    void operator()(weightd_model* model) const { weightd_detach(model); }
  };

  // Carries the callback through C, and its exception back.
  struct Relay {
    const AttachOptions* options;
    std::exception_ptr thrown;

    static int Report(const weightd_progress* progress, void* user) noexcept {
      auto* relay = static_cast<Relay*>(user);
      try {
        return relay->options->progress(*progress) ? 0 : 1;
      } catch (...) {
        relay->thrown = std::current_exception();
        return 1;
      }
    }
  };

  static std::string_view View(const char* text) { return text != nullptr ? text : ""; }

  static std::vector<const char*> Pointers(const std::vector<std::string>& names) {
    std::vector<const char*> pointers;
    pointers.reserve(names.size());
    for (const std::string& each : names) pointers.push_back(each.c_str());
    return pointers;
  }

  static weightd_model* Attach(const std::string& name_or_source, const AttachOptions& options) {
    const std::vector<const char*> required = Pointers(options.required);
    Relay relay{&options, nullptr};

    weightd_attach_options plain = WEIGHTD_ATTACH_OPTIONS_INIT;
    if (options.copy_on_write) plain.flags |= WEIGHTD_ATTACH_COPY_ON_WRITE;
    if (options.lazy) plain.flags |= WEIGHTD_ATTACH_LAZY;
    if (options.raw) plain.flags |= WEIGHTD_ATTACH_RAW;
    if (options.node) plain.flags |= WEIGHTD_ATTACH_NODE;
    plain.runtime_dir = options.runtime_dir.c_str();
    plain.source = options.source.c_str();
    plain.variant = options.variant.c_str();
    plain.backing = options.backing;
    // A negative timeout has run out already, and must not turn into no limit.
    const int64_t timeout = options.timeout.count() < 0 ? 1 : options.timeout.count();
    plain.timeout_ms = static_cast<uint32_t>(std::min<int64_t>(timeout, UINT32_MAX));
    plain.progress = options.progress ? Relay::Report : nullptr;
    plain.progress_user = &relay;
    plain.required = required.data();
    plain.required_count = required.size();
    plain.numa = options.numa.c_str();
    plain.node = options.node.value_or(0);

    weightd_model* model = nullptr;
    const weightd_status status = weightd_attach(name_or_source.c_str(), &plain, &model);
    if (relay.thrown) std::rethrow_exception(relay.thrown);
    if (status != WEIGHTD_OK) throw Exception(status, weightd_last_error());
    return model;
  }

  std::unique_ptr<weightd_model, Detach> model_;
};

// As weightd_read_tensor, but throws Exception.
inline void ReadTensor(const weightd_tensor& tensor, uint64_t packed_offset, void* buffer,
                       size_t bytes) {
  const weightd_status status = weightd_read_tensor(&tensor, packed_offset, buffer, bytes);
  if (status != WEIGHTD_OK) throw Exception(status, weightd_last_error());
}

}  // namespace weightd

#endif  // WEIGHTD_WEIGHTD_HPP_
