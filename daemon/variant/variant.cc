#include "daemon/variant/variant.h"

#include "common/base/text.h"
#include "daemon/variant/blueprint.h"
#include "daemon/variant/variant_supply.h"

namespace weightd::variant {

Result<std::string> ParseDtype(std::string_view text) {
  if (text.empty()) return std::string();
  const std::string lower = Lowercase(text);
  std::string_view name = lower;
  if (name.starts_with("torch.")) name.remove_prefix(name.find('.') + 1);
  if (name == "f32" || name == "float32" || name == "float") return std::string("F32");
  if (name == "f16" || name == "float16" || name == "half") return std::string("F16");
  if (name == "bf16" || name == "bfloat16") return std::string("BF16");
  return Fail(Code::kInvalid, "--dtype cannot convert to {}; give f32, f16 or bf16", Quoted(text));
}

std::string Describe(const Options& options) {
  std::string flags;
  if (!options.dtype.empty()) flags += " --dtype " + Lowercase(options.dtype);
  if (options.narrow_all) flags += " --narrow-all";
  if (options.pad_rows) flags += " --pad-rows";
  if (options.repack && flags.empty()) flags += " --repack";
  return std::string(Trim(flags));
}

Result<std::unique_ptr<memory::Supply>> Plan(sources::OpenCheckpoint source,
                                             const Options& options) {
  if (source.uncopyable_because) return *source.uncopyable_because;
  Options parsed = options;
  parsed.dtype = TRY(ParseDtype(options.dtype));
  Blueprint blueprint = TRY(DrawBlueprint(source, parsed));
  return std::unique_ptr<memory::Supply>(
      std::make_unique<VariantSupply>(std::move(source), std::move(blueprint)));
}

}  // namespace weightd::variant
