#include "common/formats/cursor.h"

#include <algorithm>

#include "common/formats/limits.h"

namespace weightd::formats {

Status Cursor::Skip(uint64_t bytes) {
  TRY(file_.Require({position_, bytes}, what_));
  position_ += bytes;
  return RequireAtMost(position_ - start_, kMaxHeaderBytes, "the size of the header");
}

Result<std::string_view> Cursor::Take(uint64_t bytes) {
  const uint64_t from = position_;
  TRY(Skip(bytes));
  if (position_ > buffer_at_ + buffer_.size()) {
    // Growing with the header keeps reads few for a long one, and off the weights for a short one.
    const uint64_t ahead = std::clamp(from - start_, 16 * kKiB, kMiB);
    buffer_ = TRY(file_.Read({from, std::max(bytes, std::min(ahead, file_.size() - from))}, what_));
    buffer_at_ = from;
  }
  return std::string_view(buffer_).substr(from - buffer_at_, bytes);
}

}  // namespace weightd::formats
