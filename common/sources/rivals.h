// Tells the forms of one model's weights apart, by the names that publishers give them.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "common/sources/selection.h"

namespace weightd::sources {

// A file's name without what says its framework, its precision or its shard. It is "model" for
// "tf_model.h5", "model_q4.onnx" and "pytorch_model.fp16-00001-of-00002.bin" alike.
std::string StemOf(std::string_view file);

bool NamesAPrecision(std::string_view file);

// Whether it has a name that some framework gives to a model, as opposed to a head or a codec.
bool IsWholeModel(std::string_view file);

// Whether its extension is one that some framework gives to weights, or to their index.
bool MayHoldWeights(std::string_view file);

// The other forms of the weights that were chosen, which the engine that loads these never opens.
class Rivals {
 public:
  Rivals(const Selection& selection, std::string_view variant);

  // `name` is relative to the model's folder. In doubt, no.
  bool Include(std::string_view name, uint64_t bytes) const;

 private:
  struct Chosen {
    std::set<std::string> stems;
    std::set<std::string> form_folders;
    bool is_whole_model = false;  // As opposed to one that might be a part beside "model.bin".
    bool is_gguf = false;
    std::string_view loader;
  };

  std::map<std::string, Chosen> by_home_;
  std::set<std::string> gguf_stems_;
  bool is_companion_alone_ = false;  // --variant asked for it without its model.
  uint64_t largest_component_ = 0;   // Zero unless it is a pipeline.
};

}  // namespace weightd::sources
