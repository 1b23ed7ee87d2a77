// A safetensors writer that shares no code with the parser.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weightd::test {

struct TensorSpec {
  std::string name;
  std::string dtype = "U8";
  std::vector<uint64_t> shape = {4};
  std::string bytes = "data";
};

// The bytes of a file with exactly this header and data, valid or not.
std::string RawSafetensors(std::string_view header, std::string_view data = "");

// The bytes of a file that holds `tensors` in this order, with `padding` spaces after the header.
std::string Safetensors(const std::vector<TensorSpec>& tensors, size_t padding = 0);

}  // namespace weightd::test
