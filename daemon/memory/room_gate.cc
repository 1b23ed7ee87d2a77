#include "daemon/memory/room_gate.h"

#include "common/base/size.h"
#include "common/os/host_memory.h"

namespace weightd::memory {

Status RoomGate::Pass(uint64_t bytes, const std::function<Status()>& take) {
  std::unique_lock lock(mutex_);
  while (true) {
    const uint64_t available = TRY(os::ReadHostMemory()).available;
    if (available >= floor_bytes_ + inside_bytes_ + bytes) break;
    if (inside_bytes_ == 0) {
      return Fail(Code::kNoRoom,
                  "memory ran short during the load: {} is available, and {} must stay so; free "
                  "some memory and try again",
                  FormatSize(available), FormatSize(floor_bytes_));
    }
    left_.wait(lock);
  }
  inside_bytes_ += bytes;
  lock.unlock();
  Status outcome = take();
  lock.lock();
  inside_bytes_ -= bytes;
  left_.notify_all();
  return outcome;
}

}  // namespace weightd::memory
