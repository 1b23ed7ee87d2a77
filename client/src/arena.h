#pragma once

#include <weightd/weightd.h>

#include <algorithm>
#include <cstdint>
#include <memory_resource>
#include <span>
#include <string_view>

namespace weightd::client {

// Holds a model's many small strings and arrays in a few allocations. Copies never move.
class Arena {
 public:
  // With a final NUL.
  const char* Copy(std::string_view text) {
    char* copy = Allocate<char>(text.size() + 1);
    *std::ranges::copy(text, copy).out = '\0';
    return copy;
  }

  // The numbers must fit in 63 bits.
  const int64_t* Copy(std::span<const uint64_t> numbers) {
    auto* copy = Allocate<int64_t>(numbers.size());
    std::ranges::copy(numbers, copy);
    return copy;
  }

  // Null if there are none.
  const weightd_row_range* Copy(std::span<const weightd_row_range> ranges) {
    if (ranges.empty()) return nullptr;
    auto* copy = Allocate<weightd_row_range>(ranges.size());
    std::ranges::copy(ranges, copy);
    return copy;
  }

 private:
  template <typename T>
  T* Allocate(size_t count) {
    return static_cast<T*>(memory_.allocate(count * sizeof(T), alignof(T)));
  }

  // Not the default resource, which the host program may replace.
  std::pmr::monotonic_buffer_resource memory_{4096, std::pmr::new_delete_resource()};
};

}  // namespace weightd::client
