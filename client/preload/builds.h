// Get-or-build for an engine that has never heard of us, and so must not be failed or kept waiting.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "client/src/publish.h"

namespace weightd::preload {

// Some bytes and a note, which one of this user's workers has published, or else the turn to.
class Build {
 public:
  // `bytes` decides how long another worker's turn is waited for.
  static Result<Build> Get(std::string_view label, std::string_view key, uint64_t bytes);

  bool is_published() const { return model_ != nullptr; }
  Status Publish(std::span<const std::byte> bytes, std::string_view note,
                 const client::Pace& pace = {});

  // These three are for one that is published.
  std::string_view note() const;
  bool Holds(std::span<const std::byte> bytes) const;
  // Puts it in the place of `memory`, which is page-aligned. A write then copies only its page.
  Status MapOver(std::span<std::byte> memory);

 private:
  void TakeModel();

  std::unique_ptr<client::Conversation> turn_;
  std::unique_ptr<weightd_model> model_;
  os::File file_;
};

// One line, the first time, on the standard error that the process started with.
void ExplainPrivateWeights(const Error& why);

}  // namespace weightd::preload
