// What the conventions of model hubs let us read from a file's name.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weightd::sources {

// "model.fp16-00002-of-00004.safetensors" and "model.safetensors.index.fp16.json" both belong to
// the family "model.fp16" with the extension ".safetensors".
struct WeightName {
  std::string family;
  std::string extension;  // In lower case.
  bool is_index = false;

  struct Shard {
    uint64_t number = 0;
    uint64_t count = 0;
    size_t digits_at = 0;  // Where the number stands in the name,
    size_t digits = 0;     // and how wide it is.
  };
  std::optional<Shard> shard;

  bool SameSetAs(const WeightName& other) const {
    return family == other.family && extension == other.extension;
  }
};

WeightName ParseWeightName(std::string_view name);

bool HasWeightExtension(const WeightName& name);

// "model", "consolidated" and the like: all of a model's weights, under a name that any may have.
bool IsGeneric(const WeightName& name);

// An adapter or a multimodal projector, which an engine loads in addition to a model.
bool IsCompanion(const WeightName& name);

// "fp16" is a tag of "model.fp16", and "q4_k_m" one of "llama-Q4_K_M", but "q4_k" is not.
bool HasTag(const WeightName& name, std::string_view tag);

// Optimizer state and the like, which trainers save beside the weights in the same formats.
bool IsTrainerState(const WeightName& name);

// A folder of that name, such as "checkpoint-500".
bool IsTrainerCheckpoint(std::string_view name);

// Such as "global_step500" for the stem "global_step".
bool IsNumbered(std::string_view name, std::string_view stem);

// The same for the files of all ranks of one parallel model, such as "model-rank-0-part-1" or
// "consolidated.03". Nothing for a name that says no rank.
std::optional<std::string> WithoutRank(const WeightName& name);

}  // namespace weightd::sources
