#pragma once

#include <future>
#include <memory>
#include <thread>
#include <utility>

#include "daemon/async/scheduler.h"

namespace weightd::core {

// The scheduler, on threads. Nothing runs until Start, so that what posts work can be built first.
class EventLoop final : public Scheduler {
 public:
  EventLoop();
  ~EventLoop() override;

  void PostAfter(Clock::duration delay, Callback callback) override;
  bool Offload(const Lane& lane, Callback work) override;

  // Runs `function` on the event thread and waits for its result. Not for that thread itself.
  template <typename Function>
  auto Call(Function function) {
    std::packaged_task<decltype(function())()> task(std::move(function));
    auto result = task.get_future();
    Post(std::move(task));
    return result.get();
  }

  void Start();
  // Ends every coroutine, and lets the lanes finish. False if one has not within `patience`: then
  // nothing that its work refers to may be destroyed, this object included.
  bool Stop(Clock::duration patience);

 private:
  struct Lanes;

  void Staff(const Lane& lane, size_t most_threads);

  std::shared_ptr<Lanes> lanes_;
  std::thread thread_;
};

}  // namespace weightd::core
