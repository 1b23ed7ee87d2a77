#include "daemon/variant/config.h"

#include <algorithm>
#include <array>

namespace weightd::variant {
namespace {

// Cuts JSON into strings (with their quotes), punctuation and bare words.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) {}

  // Empty at the end, which is also where an unclosed string leads.
  std::string_view Next() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    size_t size = std::max<size_t>(rest_.find_first_of("{}[]:,\" \t\r\n"), 1);
    if (rest_.starts_with('"')) {
      size = 1;
      while (size < rest_.size() && rest_[size] != '"') size += rest_[size] == '\\' ? 2 : 1;
      if (++size > rest_.size()) rest_ = {};
    }
    const std::string_view token = rest_.substr(0, size);
    rest_.remove_prefix(token.size());
    return token;
  }

 private:
  std::string_view rest_;
};

// A `dtype` such as "int8" describes something that is not converted.
bool NamesAFloat(std::string_view token) {
  constexpr std::array kNames = {"float64", "float32", "float16", "bfloat16", "double", "float",
                                 "half",    "fp32",    "fp16",    "bf16",     "auto"};
  if (!token.starts_with('"')) return false;
  token = token.substr(1, token.size() - 2);
  if (token.starts_with("torch.")) token.remove_prefix(token.find('.') + 1);
  return std::ranges::count(kNames, token) != 0;
}

Error NotAnObject() {
  return Fail(Code::kBadFile,
              "it is not a whole JSON object in UTF-8, so it cannot be made to name the new dtype; "
              "mend it, or download it again");
}

}  // namespace

Result<std::string> SetConfigDtype(std::string_view config, std::string_view torch_name) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  Tokens tokens(config.substr(config.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  const std::string_view opening = tokens.Next();
  if (opening != "{") return NotAnObject();

  std::string edited;
  size_t copied = 0;
  bool needs_entry = true;
  bool empty = true;
  std::array<std::string_view, 2> earlier = {"", opening};
  for (size_t depth = 1; depth > 0;) {
    const std::string_view token = tokens.Next();
    if (token.empty()) return NotAnObject();
    const std::string_view key = earlier[1] == ":" ? earlier[0] : "";
    earlier = {earlier[1], token};
    empty &= key.empty();

    // MLX writes the second of these.
    if ((key == R"("quantization_config")" || key == R"("quantization")") && token == "{") {
      return Fail(Code::kInvalid,
                  "--dtype cannot convert a quantised model, and this has a {}; load it without "
                  "--dtype, or convert the unquantised model",
                  key);
    }
    const bool is_dtype = key == R"("dtype")" || key == R"("torch_dtype")";
    // diffusers takes no dtype from its configs, and warns of keys that it does not know.
    if (depth == 1 && (is_dtype || key == R"("_class_name")")) needs_entry = false;
    // In a nested config, null defers to the outer one.
    if (is_dtype && (NamesAFloat(token) || (depth == 1 && token == "null"))) {
      const size_t at = token.data() - config.data();
      edited += fmt::format(R"({}"{}")", config.substr(copied, at - copied), torch_name);
      copied = at + token.size();
    }
    if (token == "{" || token == "[") ++depth;
    if (token == "}" || token == "]") --depth;
  }
  if (earlier[1] != "}" || !tokens.Next().empty()) return NotAnObject();

  edited += config.substr(copied);
  if (needs_entry) {
    edited.insert(opening.data() + 1 - config.data(),
                  fmt::format("\n  \"dtype\": \"{}\"{}", torch_name, empty ? "\n" : ","));
  }
  return edited;
}

}  // namespace weightd::variant
