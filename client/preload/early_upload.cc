#include "client/preload/early_upload.h"

#include <csignal>

namespace weightd::preload {

EarlyUpload::EarlyUpload(Build& build, std::span<const std::byte> bytes, size_t longest_note)
    : note_(longest_note, ' ') {
  // The engine's signals must go to its own threads. With no thread to be had, Finish does it all.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  published_ = std::async(std::launch::async | std::launch::deferred, [this, &build, bytes] {
    return build.Publish(bytes, note_, [this](uint64_t sent) { return AwaitMore(sent); });
  });
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void EarlyUpload::Release(uint64_t bytes) {
  released_ = bytes;
  released_.notify_one();
}

Status EarlyUpload::Finish(std::string_view note) {
  note.copy(note_.data(), note_.size());
  Release(kGivenUp - 1);
  return published_.get();
}

Result<uint64_t> EarlyUpload::AwaitMore(uint64_t sent) {
  for (;; released_.wait(sent)) {
    const uint64_t released = released_;
    if (released == kGivenUp) return Fail(Code::kCancelled, "it was given up");
    if (released > sent) return released - sent;
  }
}

}  // namespace weightd::preload
