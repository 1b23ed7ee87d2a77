#include "tests/unit/support/safetensors.h"

#include <fmt/format.h>

namespace weightd::test {
namespace {

std::string JsonEscaped(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const auto code = static_cast<uint8_t>(c);
    const bool special = code < 0x20 || c == '"' || c == '\\';
    escaped += special ? fmt::format("\\u{:04x}", code) : std::string(1, c);
  }
  return escaped;
}

}  // namespace

std::string RawSafetensors(std::string_view header, std::string_view data) {
  std::string file;
  for (int shift = 0; shift < 64; shift += 8) file += static_cast<char>(header.size() >> shift);
  return file.append(header).append(data);
}

std::string Safetensors(const std::vector<TensorSpec>& tensors, size_t padding) {
  std::vector<std::string> entries;
  std::string data;
  for (const TensorSpec& tensor : tensors) {
    entries.push_back(fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                                  JsonEscaped(tensor.name), tensor.dtype,
                                  fmt::join(tensor.shape, ","), data.size(),
                                  data.size() + tensor.bytes.size()));
    data += tensor.bytes;
  }
  const std::string header = fmt::format("{{{}}}", fmt::join(entries, ","));
  return RawSafetensors(header + std::string(padding, ' '), data);
}

}  // namespace weightd::test
