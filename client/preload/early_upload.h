#pragma once

#include <atomic>
#include <future>
#include <span>
#include <string>

#include "client/preload/builds.h"

namespace weightd::preload {

// Publishes a buffer from a thread of its own while the engine is still filling it, so that the
// first worker waits only for the end. Until Finish, nothing is served of it.
class EarlyUpload {
 public:
  // `build` and `bytes` must outlive this, and `build` is not to be used meanwhile.
  EarlyUpload(Build& build, std::span<const std::byte> bytes, size_t longest_note);
  EarlyUpload(const EarlyUpload&) = delete;
  EarlyUpload& operator=(const EarlyUpload&) = delete;
  ~EarlyUpload() { Release(kGivenUp); }

  // That many bytes from the start are final.
  void Release(uint64_t bytes);
  Status Finish(std::string_view note);

 private:
  static constexpr uint64_t kGivenUp = UINT64_MAX;

  Result<uint64_t> AwaitMore(uint64_t sent);

  std::atomic<uint64_t> released_ = 0;
  std::string note_;
  std::future<Status> published_;  // Last, since destroying it waits for the thread.
};

}  // namespace weightd::preload
