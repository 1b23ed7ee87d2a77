#include "daemon/variant/config.h"

#include <algorithm>
#include <array>

#include "common/base/text.h"
#include "common/formats/config.h"

namespace weightd::variant {
namespace {

// A `dtype` such as "int8" describes something that is not converted.
bool NamesAFloat(std::string_view token) {
  constexpr std::array kNames = {"float64", "float32", "float16", "bfloat16", "double", "float",
                                 "half",    "fp32",    "fp16",    "bf16",     "auto"};
  if (!token.starts_with('"')) return false;
  token = token.substr(1, token.size() - 2);
  if (token.starts_with("torch.")) token.remove_prefix(token.find('.') + 1);
  return std::ranges::count(kNames, token) != 0;
}

}  // namespace

Result<std::string> SetConfigDtype(std::string_view config, std::string_view torch_name) {
  const formats::Config scanned = TRY(formats::ScanConfig(config));
  std::string edited;
  size_t copied = 0;
  bool needs_entry = true;
  for (const auto& [key, token, depth] : scanned.entries) {
    // MLX writes the second of these.
    if ((key == "quantization_config" || key == "quantization") && token == "{") {
      return Fail(Code::kInvalid,
                  "--dtype cannot convert a quantised model, and this has a {}; load it without "
                  "--dtype, or convert the unquantised model",
                  Quoted(key));
    }
    const bool is_dtype = key == "dtype" || key == "torch_dtype";
    // diffusers takes no dtype from its configs, and warns of keys that it does not know.
    if (depth == 1 && (is_dtype || key == "_class_name")) needs_entry = false;
    // In a nested config, null defers to the outer one.
    if (is_dtype && (NamesAFloat(token) || (depth == 1 && token == "null"))) {
      const size_t at = token.data() - config.data();
      edited += fmt::format(R"({}"{}")", config.substr(copied, at - copied), torch_name);
      copied = at + token.size();
    }
  }
  edited += config.substr(copied);
  if (needs_entry) {
    edited.insert(
        scanned.opening.data() + 1 - config.data(),
        fmt::format("\n  \"dtype\": \"{}\"{}", torch_name, scanned.entries.empty() ? "\n" : ","));
  }
  return edited;
}

}  // namespace weightd::variant
