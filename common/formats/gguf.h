// GGUF, the format of ggml, llama.cpp and Ollama.
#pragma once

#include <string_view>

#include "common/base/result.h"
#include "common/formats/reader.h"
#include "common/formats/tensor.h"

namespace weightd::formats {

// True of every version and byte order, so that ParseGguf can say why it refuses some.
bool LooksLikeGguf(std::string_view head);

Result<Contents> ParseGguf(const Reader& file);

}  // namespace weightd::formats
