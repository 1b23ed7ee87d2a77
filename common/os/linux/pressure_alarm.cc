#include "common/os/pressure_alarm.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>

#include "common/os/linux/posix.h"

namespace weightd::os {

Result<std::unique_ptr<PressureAlarm>> PressureAlarm::Start(std::function<void()> on_stall) {
  // 20 ms of stalls in 2 s, the shortest window open to an ordinary user.
  constexpr auto kTrigger = std::to_array("some 20000 2000000");
  Handle trigger(open("/proc/pressure/memory", O_RDWR | O_NONBLOCK | O_CLOEXEC));
  if (!trigger.valid() || write(trigger.get(), kTrigger.data(), kTrigger.size()) < 0) {
    return SystemError("watch /proc/pressure/memory");
  }
  Handle stop(eventfd(0, EFD_CLOEXEC));
  if (!stop.valid()) return SystemError("create an eventfd");
  return std::unique_ptr<PressureAlarm>(
      new PressureAlarm(std::move(trigger), std::move(stop), std::move(on_stall)));
}

PressureAlarm::PressureAlarm(Handle trigger, Handle stop, std::function<void()> on_stall)
    : trigger_(std::move(trigger)),
      stop_(std::move(stop)),
      thread_([this, on_stall = std::move(on_stall)] {
        std::array watched{pollfd{trigger_.get(), POLLPRI, 0}, pollfd{stop_.get(), POLLIN, 0}};
        while (RetryInterrupted([&] { return poll(watched.data(), watched.size(), -1); }) > 0 &&
               watched[0].revents == POLLPRI && watched[1].revents == 0) {
          on_stall();
        }
      }) {}

PressureAlarm::~PressureAlarm() {
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

}  // namespace weightd::os
