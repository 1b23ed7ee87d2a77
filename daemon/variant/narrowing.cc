#include "daemon/variant/narrowing.h"

#include <algorithm>
#include <boost/algorithm/string/split.hpp>
#include <map>

#include "common/base/dtype.h"
#include "common/base/text.h"
#include "common/formats/config.h"
#include "daemon/variant/convert.h"
#include "daemon/variant/kept_wide.h"
#include "daemon/variant/model_folder.h"

namespace weightd::variant {
namespace {

// What a model, or one component of it, says about its tensors' widths.
struct Widths {
  std::map<uint32_t, uint64_t> elements_by_width;
  std::vector<std::string> parts_kept_wide;

  uint32_t Usual() const {
    const auto elements = [](const auto& entry) { return std::pair(entry.second, entry.first); };
    return std::ranges::max_element(elements_by_width, {}, elements)->first;
  }
  bool KeepsWide(std::string_view name) const {
    return std::ranges::any_of(parts_kept_wide, [&](const std::string& part) {
      return name.find(part) != std::string_view::npos;
    });
  }
};

// A model that is made of others has each one's type in its config, and keeps what any of them
// does.
Result<std::vector<std::string>> PartsKeptWide(const sources::SourceFile& file,
                                               std::string_view dtype) {
  const std::string text = TRY(ReadConfig(file));
  const formats::Config config =
      TRY(formats::ScanConfig(text).About(Printable(file.part.path.string())));
  std::string listed;
  for (const formats::Config::Entry& entry : config.entries) {
    if (entry.key != "model_type") continue;
    const auto* kept =
        std::ranges::find(kKeptWide, entry.Text().value_or(""), &KeptWide::model_type);
    if (kept != kKeptWide.end())
      listed += fmt::format(" {} {}", kept->in_both, dtype == "F16" ? kept->in_f16 : "");
  }
  std::vector<std::string> parts;
  boost::split(parts, listed, [](char c) { return c == ' '; });
  std::erase(parts, "");
  return parts;
}

}  // namespace

Result<std::vector<std::string>> ChooseDtypes(const sources::Checkpoint& source,
                                              std::span<const formats::Tensor> tensors,
                                              const Options& options) {
  std::map<std::string_view, Widths> by_prefix;
  for (const sources::SourceFile& file : source.files) {
    const auto [widths, fresh] = by_prefix.try_emplace(file.part.prefix);
    if (!fresh || options.narrow_all || ElementBytes(options.dtype) != 2) continue;
    const auto config =
        std::ranges::find(source.side_files, ConfigNameFor(file.part),
                          [](const auto& side) -> const std::string& { return side.part.name; });
    if (config == source.side_files.end()) continue;
    widths->second.parts_kept_wide = TRY(PartsKeptWide(*config, options.dtype));
  }
  const auto widths_of = [&](const formats::Tensor& tensor) -> Widths& {
    return by_prefix[source.files[tensor.file].part.prefix];
  };
  for (const formats::Tensor& tensor : tensors) {
    if (FindFloat(tensor.dtype))
      widths_of(tensor).elements_by_width[ElementBytes(tensor.dtype)] +=
          *CountElements(tensor.shape);
  }

  const auto dtype_of = [&](const formats::Tensor& tensor) -> std::string {
    if (options.dtype.empty() || !FindFloat(tensor.dtype)) return tensor.dtype;
    if (options.narrow_all) return options.dtype;
    const Widths& widths = widths_of(tensor);
    if (widths.KeepsWide(tensor.name.substr(source.files[tensor.file].part.prefix.size())))
      return "F32";
    // Whoever saved it so had a reason: such a tensor picks experts, or decays a state.
    const bool stands_out =
        ElementBytes(tensor.dtype) > std::max(widths.Usual(), ElementBytes(options.dtype));
    return stands_out ? tensor.dtype : options.dtype;
  };
  std::vector<std::string> dtypes(tensors.size());
  std::ranges::transform(tensors, dtypes.begin(), dtype_of);
  return dtypes;
}

}  // namespace weightd::variant
