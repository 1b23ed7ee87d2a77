// Byte counts and ranges: arithmetic that cannot wrap, and the way people write them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/result.h"

namespace weightd {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

struct Range {
  uint64_t offset = 0;
  uint64_t bytes = 0;

  uint64_t end() const { return offset + bytes; }
  bool FitsIn(uint64_t size) const { return offset <= size && bytes <= size - offset; }
  bool operator==(const Range&) const = default;
};

constexpr uint64_t DivideUp(uint64_t value, uint64_t unit) {
  return value / unit + (value % unit != 0 ? 1 : 0);
}
constexpr uint64_t RoundUp(uint64_t value, uint64_t unit) { return DivideUp(value, unit) * unit; }
constexpr uint64_t RoundDown(uint64_t value, uint64_t unit) { return value - value % unit; }
constexpr uint64_t SubtractOrZero(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

inline std::optional<uint64_t> CheckedMultiply(uint64_t a, uint64_t b) {
  uint64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) return std::nullopt;
  return product;
}

// Reads "4096", "8G", "1.5 GiB", "8GB" or "50%" (of `whole`). G and GiB are 2^30; GB is 10^9.
Result<uint64_t> ParseSize(std::string_view text, uint64_t whole);

// "512 B", "1.50 GiB".
std::string FormatSize(uint64_t bytes);

}  // namespace weightd
