// Float conversion from its definition, by arithmetic on values and with no tricks on bits.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "daemon/variant/convert.h"

namespace weightd::test {

using variant::Float;

struct FloatFields {
  int fraction_bits;
  int exponent_bits;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint64_t one() const { return uint64_t{1} << fraction_bits; }
  uint64_t sign() const { return one() << exponent_bits; }
  uint64_t infinity() const { return sign() - one(); }
};

inline FloatFields FieldsOf(Float type) {
  if (type == Float::kF64) return {52, 11};
  if (type == Float::kF32) return {23, 8};
  return type == Float::kF16 ? FloatFields{10, 5} : FloatFields{7, 8};
}

inline double ValueOf(Float type, uint64_t bits) {
  if (type == Float::kF64) return std::bit_cast<double>(bits);
  const FloatFields fields = FieldsOf(type);
  const uint64_t magnitude = bits % fields.sign();
  const auto exponent = static_cast<int>(magnitude / fields.one());
  const uint64_t whole = magnitude % fields.one() + (exponent == 0 ? 0 : fields.one());
  double value = std::ldexp(static_cast<double>(whole),
                            std::max(exponent, 1) - fields.bias() - fields.fraction_bits);
  if (magnitude >= fields.infinity()) value = magnitude == fields.infinity() ? INFINITY : NAN;
  return magnitude == bits ? value : -value;
}

// Of a value that is not NaN.
inline uint64_t NearestBits(Float type, double value) {
  const FloatFields fields = FieldsOf(type);
  const uint64_t sign = std::signbit(value) ? fields.sign() : 0;
  const int exponent = std::max(std::ilogb(value), 1 - fields.bias());
  if (exponent > fields.bias()) return sign + fields.infinity();
  const double whole = std::nearbyint(std::ldexp(std::abs(value), fields.fraction_bits - exponent));
  return sign + (exponent + fields.bias() - 1) * fields.one() + static_cast<uint64_t>(whole);
}

inline uint64_t BitsAt(const void* address, size_t bytes) {
  uint64_t bits = 0;
  std::memcpy(&bits, address, bytes);
  return bits;
}

// Whether `out` is what torch makes of `in`. Any NaN matches any NaN.
inline bool IsConverted(variant::Conversion conversion, uint64_t in, uint64_t out) {
  const double value = ValueOf(conversion.from, in);
  if (std::isnan(value)) return std::isnan(ValueOf(conversion.to, out));
  return out == NearestBits(conversion.to, ValueOf(Float::kF32, NearestBits(Float::kF32, value)));
}

}  // namespace weightd::test
