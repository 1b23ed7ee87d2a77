// The client's side of the conversation on attach.sock.
#pragma once

#include <memory>

#include "client/src/attachment.h"
#include "client/src/request.h"
#include "common/base/result.h"

namespace weightd::client {

Result<std::unique_ptr<weightd_model>> Attach(const Request& request);

}  // namespace weightd::client
