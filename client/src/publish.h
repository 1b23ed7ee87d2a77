#pragma once

#include <functional>

#include <utility>

#include "client/src/attach.h"
#include "client/src/draft.h"
#include "common/base/result.h"

// NOLINTNEXTLINE(readability-identifier-naming): the C interface's name.
struct weightd_claim {
  explicit weightd_claim(weightd::client::Request request) : conversation(std::move(request)) {}

  weightd::client::Conversation conversation;
  weightd::client::Draft draft;
};

namespace weightd::client {

// For data that is still being made: given the bytes sent so far, waits until more are final, and
// says how many.
using Pace = std::function<Result<uint64_t>(uint64_t sent)>;

// Offers and uploads `draft` in a conversation that was told to build, and hears it to its end.
Status Publish(const Draft& draft, Conversation& conversation, const Pace& pace = {});

Status ReportUse(const Attachment& model, uint64_t bytes);

}  // namespace weightd::client
