#pragma once

#include <future>
#include <memory>
#include <utility>

#include "daemon/catalog/scheduler.h"

namespace boost::asio {
class io_context;  // NOLINT(readability-identifier-naming)
}  // namespace boost::asio

namespace weightd::server {

// The scheduler, on Boost.Asio. Tasks wait until Start, so that what posts them can be built first.
class EventLoop final : public catalog::Scheduler {
 public:
  EventLoop();
  ~EventLoop() override;

  void Post(catalog::Task task) override;
  void PostAfter(catalog::Clock::duration delay, catalog::Task task) override;
  void Offload(catalog::Lane lane, catalog::Task task) override;

  // Runs `function` on the catalog's thread and waits for its result. Not for that thread itself.
  template <typename Function>
  auto Call(Function function) {
    std::packaged_task<decltype(function())()> task(std::move(function));
    auto result = task.get_future();
    Post(std::move(task));
    return result.get();
  }

  void Start();
  // Waits for the tasks that are running, and drops the rest.
  void Stop();

  boost::asio::io_context& context();

 private:
  struct Threads;

  std::unique_ptr<Threads> threads_;
};

}  // namespace weightd::server
