#pragma once

#include <string>
#include <string_view>

#include "common/base/result.h"

namespace weightd::variant {

// Makes a config.json's `dtype` and `torch_dtype` say `torch_name`, at any depth, and keeps every
// other byte. Fails if the text is no JSON object, or says that the model is quantised.
Result<std::string> SetConfigDtype(std::string_view config, std::string_view torch_name);

}  // namespace weightd::variant
