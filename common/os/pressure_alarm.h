#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "common/base/result.h"
#include "common/os/handle.h"

namespace weightd::os {

// Calls a function, on a thread of its own, when tasks stall on memory. Mere streaming does that
// too, so it is a reason to look and no more.
class PressureAlarm {
 public:
  static Result<std::unique_ptr<PressureAlarm>> Start(std::function<void()> on_stall);
  PressureAlarm(const PressureAlarm&) = delete;
  PressureAlarm& operator=(const PressureAlarm&) = delete;
  ~PressureAlarm();

 private:
  PressureAlarm(Handle trigger, Handle stop, std::function<void()> on_stall);

  Handle trigger_;
  Handle stop_;
  std::thread thread_;
};

}  // namespace weightd::os
