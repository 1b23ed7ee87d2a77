#include "common/os/cycle_counter.h"

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

#include "common/os/linux/posix.h"

namespace weightd::os {

std::chrono::nanoseconds ThreadTime() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

Result<CycleCounter> CycleCounter::Open() {
  perf_event_attr request{};
  request.size = sizeof request;
  request.type = PERF_TYPE_HARDWARE;
  request.config = PERF_COUNT_HW_CPU_CYCLES;
  request.exclude_kernel = 1;
  request.exclude_hv = 1;
  request.pinned = 1;  // A counter that took turns with others would miss cycles in silence.
  Handle event(
      static_cast<int>(syscall(SYS_perf_event_open, &request, 0, -1, -1, PERF_FLAG_FD_CLOEXEC)));
  if (event.valid()) return CycleCounter(std::move(event));
  if (errno == ENOENT) return Fail(Code::kUnsupported, "this machine shows no cycle counter");
  return SystemError("call perf_event_open");
}

std::optional<uint64_t> CycleCounter::Read() const {
  uint64_t cycles = 0;
  if (read(event_.get(), &cycles, sizeof cycles) != sizeof cycles) return std::nullopt;
  return cycles;
}

}  // namespace weightd::os
