// The range, sum and oddities of floating-point values, from their stored bytes.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string_view>

namespace weightd::cli {

struct Summary {
  uint64_t finite = 0;
  uint64_t nans = 0;
  uint64_t infinities = 0;
  // Of the finite values. A sum of doubles may be too large for a double.
  long double sum = 0;
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();

  void Add(double value);
  void Add(const Summary& other);
  // As if each finite value had been multiplied by `factor`.
  void Scale(double factor);
};

// Takes whole elements, at any alignment.
using Summarizer = Summary (*)(std::span<const char> bytes);

// Null unless `dtype` is a plain float.
Summarizer FindSummarizer(std::string_view dtype);

}  // namespace weightd::cli
