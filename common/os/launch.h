// Turning this process into another program, with a library of ours inside it.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "common/base/result.h"

namespace weightd::os {

using Variables = std::map<std::string, std::string>;

Result<std::filesystem::path> LibraryThatHas(const void* address);

// The file that Become would run. Empty if there is none.
std::filesystem::path FindProgram(const std::string& name);

// Leaves a detached process behind, which writes `line` to standard error when this one ends or
// `patience` has passed, unless this one or a descendant has called SayPresent by then.
void ComplainUnlessHeardFrom(std::string_view line, std::chrono::seconds patience);
void SayPresent();

// Keeps the process id, so that signals and the exit status need no passing on. Returns only if the
// command cannot be run.
Error Become(std::span<const std::string> command, const Variables& variables);

}  // namespace weightd::os
