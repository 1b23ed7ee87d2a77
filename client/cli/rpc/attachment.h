// The client library, with its failures as Results.
#pragma once

#include <weightd/weightd.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "client/cli/command.h"
#include "common/base/result.h"
#include "common/os/socket.h"

namespace weightd::cli {

using Attachment = std::unique_ptr<weightd_model, decltype(&weightd_detach)>;

// Maps pages at their first use, since a command may want only one tensor. Without `node`, takes
// the nearest replica.
Result<Attachment> Attach(const std::string& name, const Globals& globals,
                          std::optional<NodeId> node = std::nullopt,
                          os::Deadline deadline = os::Deadline::max());

// Fills `buffer` from the tensor as it would be if packed and row-major.
Status ReadPacked(const weightd_tensor& tensor, uint64_t offset, std::span<char> buffer);

}  // namespace weightd::cli
