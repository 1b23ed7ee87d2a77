#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "common/formats/reader.h"

namespace weightd::formats {

// Walks a header whose length is not known in advance, a buffer at a time. Reading past the end of
// the file fails as truncated, and reading more than a header may hold fails as over the limit.
class Cursor {
 public:
  // `what` names the header in messages. Both it and `file` must outlive the cursor.
  Cursor(const Reader& file, uint64_t offset, std::string_view what)
      : file_(file), what_(what), start_(offset), position_(offset), buffer_at_(offset) {}

  uint64_t position() const { return position_; }

  // Valid until the next call.
  Result<std::string_view> Take(uint64_t bytes);
  Status Skip(uint64_t bytes);

  template <typename T>
  Result<T> Take() {
    return Load<T>(TRY(Take(sizeof(T))));
  }

 private:
  const Reader& file_;
  std::string_view what_;
  uint64_t start_;
  uint64_t position_;
  uint64_t buffer_at_;
  std::string buffer_;
};

}  // namespace weightd::formats
