// Pictures of memory, one line high.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "weightd/v1/model.pb.h"

namespace weightd::cli {

// What the output may use. Shapes alone tell the kinds apart; colour only helps.
struct Style {
  bool unicode = false;
  bool color = false;

  static Style OfOutput();
};

// The model from its first byte to its last. Each cell shows what most of its bytes are.
std::string ResidencyStrip(const v1::Model& model, size_t width, Style style);
std::string StripLegend(Style style);

// Filled from the left, as far as `part` is of `whole`.
std::string Gauge(uint64_t part, uint64_t whole, size_t width, Style style);

}  // namespace weightd::cli
