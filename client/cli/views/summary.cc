#include "client/cli/views/summary.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

namespace weightd::cli {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// A float of 8 or 16 bits. These differ in which bit patterns they spend on other than numbers.
struct SmallFloat {
  enum Kind : uint8_t {
    kIeee,          // The top exponent holds the infinities and NaNs.
    kFinite,        // No infinity; all ones is NaN.
    kUnsignedZero,  // No infinity; what would be minus zero is NaN.
    kPowerOfTwo,    // No sign, zero or infinity; all ones is NaN.
  };

  int exponent_bits;
  int mantissa_bits;
  int bias;
  Kind kind;

  double Decode(int bits) const {
    const int sign_bit = 1 << (exponent_bits + mantissa_bits);
    const int hidden_bit = 1 << mantissa_bits;
    const int magnitude = bits & (sign_bit - 1);
    const int exponent = magnitude >> mantissa_bits;
    const int mantissa = magnitude & (hidden_bit - 1);
    const double sign = (bits & sign_bit) != 0 ? -1 : 1;

    if (kind == kUnsignedZero ? bits == sign_bit : magnitude == sign_bit - 1) return kNan;
    if (kind == kIeee && exponent == (1 << exponent_bits) - 1) {
      return mantissa == 0 ? sign * kInfinity : kNan;
    }
    const bool subnormal = exponent == 0 && kind != kPowerOfTwo;
    return sign * std::ldexp(subnormal ? 2 * mantissa : hidden_bit + mantissa,
                             exponent - bias - mantissa_bits);
  }
};

template <typename Stored, typename Decoder>
Summary Summarize(std::span<const char> bytes, Decoder decode) {
  const size_t count = bytes.size() / sizeof(Stored);
  const auto value_at = [&](size_t index) -> double {
    Stored stored{};
    std::memcpy(&stored, bytes.data() + index * sizeof(Stored), sizeof(Stored));
    return decode(stored);
  };

  // Nearly all weights are finite, so assume it, in lanes that do not wait for each other.
  constexpr size_t kLanes = 4;
  std::array<double, kLanes> sums{};
  std::array<double, kLanes> mins{};
  std::array<double, kLanes> maxes{};
  mins.fill(kInfinity);
  maxes.fill(-kInfinity);
  size_t done = 0;
  for (; done + kLanes <= count; done += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const double value = value_at(done + lane);
      sums[lane] += value;
      mins[lane] = std::min(value, mins[lane]);
      maxes[lane] = std::max(value, maxes[lane]);
    }
  }

  Summary summary;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    summary.Add(
        {.finite = done / kLanes, .sum = sums[lane], .min = mins[lane], .max = maxes[lane]});
  }
  if (!std::isfinite(summary.sum)) {  // The assumption was wrong: start again, with care.
    summary = {};
    done = 0;
  }
  for (; done < count; ++done) summary.Add(value_at(done));
  return summary;
}

template <typename Float>
Summary SummarizeNative(std::span<const char> bytes) {
  return Summarize<Float>(bytes, [](Float value) { return value; });
}

template <typename Bits, SmallFloat kFormat>
Summary SummarizeByTable(std::span<const char> bytes) {
  static const std::vector<float> kValues = [] {
    std::vector<float> values;
    for (int bits = 0; bits <= std::numeric_limits<Bits>::max(); ++bits) {
      values.push_back(static_cast<float>(kFormat.Decode(bits)));
    }
    return values;
  }();
  return Summarize<Bits>(bytes, [values = kValues.data()](Bits bits) { return values[bits]; });
}

struct PlainFloat {
  std::string_view dtype;
  Summarizer summarize;
};

constexpr auto kPlainFloats = std::to_array<PlainFloat>({
    {"F64", SummarizeNative<double>},
    {"F32", SummarizeNative<float>},
    {"F16", SummarizeByTable<uint16_t, SmallFloat{5, 10, 15, SmallFloat::kIeee}>},
    {"BF16", SummarizeByTable<uint16_t, SmallFloat{8, 7, 127, SmallFloat::kIeee}>},
    {"F8_E5M2", SummarizeByTable<uint8_t, SmallFloat{5, 2, 15, SmallFloat::kIeee}>},
    {"F8_E4M3", SummarizeByTable<uint8_t, SmallFloat{4, 3, 7, SmallFloat::kFinite}>},
    {"F8_E5M2FNUZ", SummarizeByTable<uint8_t, SmallFloat{5, 2, 16, SmallFloat::kUnsignedZero}>},
    {"F8_E4M3FNUZ", SummarizeByTable<uint8_t, SmallFloat{4, 3, 8, SmallFloat::kUnsignedZero}>},
    {"F8_E8M0", SummarizeByTable<uint8_t, SmallFloat{8, 0, 127, SmallFloat::kPowerOfTwo}>},
});

}  // namespace

void Summary::Add(double value) {
  if (std::isnan(value)) {
    ++nans;
  } else if (std::isinf(value)) {
    ++infinities;
  } else {
    Add({.finite = 1, .sum = value, .min = value, .max = value});
  }
}

void Summary::Add(const Summary& other) {
  finite += other.finite;
  nans += other.nans;
  infinities += other.infinities;
  sum += other.sum;
  min = std::min(min, other.min);
  max = std::max(max, other.max);
}

void Summary::Scale(double factor) {
  if (finite == 0) return;
  sum *= factor;
  min *= factor;
  max *= factor;
  if (factor < 0) std::swap(min, max);
}

Summarizer FindSummarizer(std::string_view dtype) {
  const auto* found = std::ranges::find(kPlainFloats, dtype, &PlainFloat::dtype);
  return found == kPlainFloats.end() ? nullptr : found->summarize;
}

}  // namespace weightd::cli
