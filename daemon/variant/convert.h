// Conversion between float types, with the same bits as torch's `.to()`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace weightd::variant {

enum class Float : uint8_t { kF32, kF16, kBF16, kF64 };

// Nothing for any dtype but those four.
std::optional<Float> FindFloat(std::string_view dtype);

constexpr size_t BytesOf(Float type) {
  if (type == Float::kF64) return 8;
  return type == Float::kF32 ? 4 : 2;
}

struct Conversion {
  Float from;
  Float to;  // Not kF64.
};

// Rounds to nearest, ties to even. Like torch it goes by way of F32, so F64 is rounded twice. A NaN
// becomes some NaN. `in` may have any alignment, `out` is aligned to an element, and the two do not
// overlap.
void Convert(Conversion conversion, const std::byte* in, size_t count, std::byte* out);

struct Converter {
  std::string_view target;  // An instruction set, such as "AVX2".
  decltype(&Convert) convert;
};

// Those that this CPU can run. The first is the fastest, and the one that Convert uses.
std::span<const Converter> Converters();

}  // namespace weightd::variant
