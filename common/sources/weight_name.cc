#include "common/sources/weight_name.h"

#include <algorithm>
#include <array>

#include "common/base/text.h"

namespace weightd::sources {
namespace {

constexpr std::string_view kDigits = "0123456789";

// Finds "-00002-of-00004" in `family`, and takes it out.
std::optional<WeightName::Shard> TakeShard(std::string& family) {
  constexpr std::string_view kOf = "-of-";
  const size_t of = family.rfind(kOf);
  if (of == std::string::npos || of == 0) return std::nullopt;
  const size_t separator = family.find_last_not_of(kDigits, of - 1);
  if (separator == std::string::npos || (family[separator] != '-' && family[separator] != '_')) {
    return std::nullopt;
  }
  const size_t count_at = of + kOf.size();
  const size_t end = std::min(family.find_first_not_of(kDigits, count_at), family.size());
  const std::string_view text = family;
  const std::optional<uint64_t> number =
      ParseNumber(text.substr(separator + 1, of - separator - 1));
  const std::optional<uint64_t> count = ParseNumber(text.substr(count_at, end - count_at));
  if (!number || !count || *count == 0 || *number > *count) return std::nullopt;
  family.erase(separator, end - separator);
  return WeightName::Shard{*number, *count, separator + 1, of - separator - 1};
}

// "model.safetensors.index.fp16" and "model.safetensors.fp16.index" give "model.fp16.safetensors".
std::optional<std::string> IndexedName(std::string name) {
  const size_t index = name.rfind(".index");
  if (index == std::string::npos) return std::nullopt;
  name.erase(index, std::string_view(".index").size());
  for (const std::string_view extension : {".safetensors", ".bin"}) {
    const size_t at = name.rfind(extension);
    if (at != std::string::npos) return name.erase(at, extension.size()).append(extension);
  }
  return std::nullopt;
}

}  // namespace

WeightName ParseWeightName(std::string_view name) {
  const size_t dot = std::min(name.rfind('.'), name.size());
  WeightName parsed{std::string(name.substr(0, dot)), Lowercase(name.substr(dot))};
  if (parsed.extension == ".json") {
    if (const std::optional<std::string> indexed = IndexedName(parsed.family)) {
      parsed = ParseWeightName(*indexed);
      parsed.is_index = true;
      parsed.shard.reset();
    }
    return parsed;
  }
  parsed.shard = TakeShard(parsed.family);
  return parsed;
}

bool HasWeightExtension(const WeightName& name) {
  constexpr std::array kExtensions = {".safetensors", ".sft", ".gguf", ".sbs",
                                      ".bin",         ".pt",  ".pth",  ".ckpt"};
  return std::ranges::count(kExtensions, name.extension) != 0;
}

bool IsGeneric(const WeightName& name) {
  const std::string_view stem = std::string_view(name.family).substr(0, name.family.find('.'));
  return stem == "model" || stem == "consolidated" || stem.ends_with("pytorch_model");
}

bool IsCompanion(const WeightName& name) {
  return name.family.starts_with("adapter_model") ||
         Lowercase(name.family).find("mmproj") != std::string::npos;
}

bool HasTag(const WeightName& name, std::string_view tag) {
  std::string words = "." + Lowercase(name.family) + name.extension + ".";
  std::string wanted = "." + Lowercase(tag) + ".";
  std::ranges::replace(words, '-', '.');
  std::ranges::replace(wanted, '-', '.');
  return words.find(wanted) != std::string::npos;
}

bool IsTrainerState(const WeightName& name) {
  constexpr std::array kNames = {"training_args", "optimizer", "scheduler",    "scaler",
                                 "rng_state",     "sampler",   "random_states"};
  // What follows may say whose it is, as in "rng_state_3", but may not make it another word.
  return std::ranges::any_of(kNames, [&](std::string_view stem) {
    if (!name.family.starts_with(stem)) return false;
    const std::string_view rest = std::string_view(name.family).substr(stem.size());
    return rest.find_first_not_of("-_.0123456789") == std::string_view::npos ||
           stem == "optimizer" || stem == "rng_state";
  });
}

bool IsTrainerCheckpoint(std::string_view name) {
  constexpr std::array kNames = {"checkpoint-last", "checkpoint-best", "last-checkpoint"};
  return std::ranges::count(kNames, name) != 0 || name.starts_with("tmp-checkpoint-") ||
         IsNumbered(name, "checkpoint-") || IsNumbered(name, "checkpoint_") ||
         IsNumbered(name, "global_step");
}

bool IsNumbered(std::string_view name, std::string_view stem) {
  return name.starts_with(stem) && ParseNumber(name.substr(stem.size()));
}

std::optional<std::string> WithoutRank(const WeightName& name) {
  std::string shape;
  for (const char c : Lowercase(name.family)) {
    const bool is_digit = kDigits.find(c) != std::string_view::npos;
    if (!is_digit || !shape.ends_with('#')) shape += is_digit ? '#' : c;
  }
  std::ranges::replace_if(shape, [](char c) { return c == '-' || c == '_'; }, '.');
  constexpr std::array kMarks = {"*rank#*", "*rank.#*", "consolidated.#", "*.mp#*",
                                 "*.tp#*",  "*.tp.#*",  "*.pp#*",         "tp#*"};
  return MatchesAnyGlob(kMarks, shape) ? std::optional(shape + name.extension) : std::nullopt;
}

}  // namespace weightd::sources
