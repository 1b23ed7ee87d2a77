// Ollama's local store. Nothing is ever downloaded.
#pragma once

#include "common/base/result.h"
#include "common/base/source.h"
#include "common/sources/selection.h"

namespace weightd::sources {

// For "ollama:[[host/]namespace/]name[:tag]". An error says which command would fetch it.
Result<Selection> SelectFromOllama(const Source& source);

}  // namespace weightd::sources
