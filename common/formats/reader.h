// Bounds-checked access to a file's bytes, and the errors that all parsers share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "common/base/note.h"
#include "common/base/result.h"
#include "common/base/size.h"
#include "common/os/file.h"

namespace weightd::formats {

// Reads with system calls and never maps, so a file that shrinks is an error like any other.
class Reader {
 public:
  // The file or the bytes must outlive the reader.
  Reader(const os::File& file, uint64_t size) : file_(&file), size_(size) {}
  explicit Reader(std::string_view bytes) : bytes_(bytes), size_(bytes.size()) {}

  uint64_t size() const { return size_; }

  // Fails as truncated unless the file holds all of `range`; `what` names it in the message.
  Status Require(Range range, std::string_view what) const;
  Result<std::string> Read(Range range, std::string_view what) const;

 private:
  const os::File* file_ = nullptr;
  std::string_view bytes_;
  uint64_t size_;
};

// The little-endian T at `offset`, which the caller has checked.
template <typename T>
T Load(std::string_view bytes, size_t offset = 0) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
  return value;
}

Error Damaged(std::string_view cause);
template <typename First, typename... Rest>
Error Damaged(fmt::format_string<First, Rest...> format, First&& first, Rest&&... rest) {
  return Damaged(fmt::format(format, std::forward<First>(first), std::forward<Rest>(rest)...));
}

Status RequireAtMost(uint64_t count, uint64_t limit, std::string_view what);

// Descriptors take several times the size of the text that they come from, and a cgroup answers
// an allocation that does not fit with the OOM killer.
Status RequireRoomToParse(uint64_t bytes);

// For a parser that counts what it holds: there must be room for as much again.
Status RequireRoomToGrow(uint64_t held_bytes);

// Says that the tensors in `names`, of the `types` that we do not know, are served as bytes.
Note OpaqueNote(std::span<const std::string> names, std::span<const std::string> types);

}  // namespace weightd::formats
