#include "daemon/async/event_loop.h"

#include <algorithm>
#include <array>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "common/os/process.h"

namespace weightd::core {
namespace {

// A lane gets its first threads at once, and each further one only if work has waited this long. So
// a burst of short calls makes few, and a call that hangs is soon passed.
constexpr size_t kEagerThreads = 2;
constexpr std::chrono::milliseconds kLongestQueuing{10};
constexpr std::chrono::seconds kLongestIdling{10};

// Answering, giving back and saving must go on when the host has no more threads, so one stays.
constexpr std::array kLastingLanes = {Lane::kCall, Lane::kMemory, Lane::kStore, Lane::kSave};

size_t MostThreads(Lane::Kind kind) {
  if (kind == Lane::kCall) return SIZE_MAX;  // Each listener has its own limit.
  if (kind == Lane::kLook || kind == Lane::kWatch) return 32;
  return kind == Lane::kRead || kind == Lane::kPrefetch ? 8 : 1;  // Those bring more of their own.
}

}  // namespace

struct EventLoop::Lanes {
  struct Queue {
    std::deque<Callback> work;
    std::condition_variable arrived;
    size_t threads = 0;
    size_t busy = 0;
    bool growing = false;
  };

  void Serve(Queue& queue, bool stays) {
    std::unique_lock lock(mutex);
    const auto is_needed = [&] { return !queue.work.empty() || stopping; };
    while (true) {
      if (stays) queue.arrived.wait(lock, is_needed);
      if (!queue.arrived.wait_for(lock, kLongestIdling, is_needed) || queue.work.empty()) break;
      Callback work = std::move(queue.work.front());
      queue.work.pop_front();
      ++queue.busy;
      lock.unlock();
      std::exchange(work, nullptr)();
      lock.lock();
      --queue.busy;
    }
    --queue.threads;
    --threads;
    ended.notify_all();
  }

  std::mutex mutex;
  std::map<Lane, Queue> queues;
  std::condition_variable ended;
  size_t threads = 0;
  bool stopping = false;
};

EventLoop::EventLoop() : lanes_(std::make_shared<Lanes>()) {}

EventLoop::~EventLoop() { Stop({}); }

void EventLoop::PostAfter(Clock::duration delay, Callback callback) {
  auto timer = std::make_shared<boost::asio::steady_timer>(context(), delay);
  timer->async_wait([timer, callback = std::move(callback)](const auto&) mutable { callback(); });
}

bool EventLoop::Offload(const Lane& lane, Callback work) {
  const std::scoped_lock lock(lanes_->mutex);
  Lanes::Queue& queue = lanes_->queues[lane];
  queue.work.push_back(std::move(work));
  queue.arrived.notify_one();
  Staff(lane, lane.kind == Lane::kCall ? SIZE_MAX : kEagerThreads);
  return queue.threads > 0;
}

// With the lanes' mutex held.
void EventLoop::Staff(const Lane& lane, size_t most_threads) {
  Lanes::Queue& queue = lanes_->queues[lane];
  const auto is_short = [&](size_t most) {
    return queue.work.size() + queue.busy > queue.threads &&
           queue.threads < std::min(most, MostThreads(lane.kind));
  };
  try {
    if (is_short(most_threads)) {
      const bool stays = queue.threads == 0 && std::ranges::count(kLastingLanes, lane.kind) != 0;
      std::thread([lanes = lanes_, &queue, kind = lane.kind, stays] {
        if (kind == Lane::kRead || kind == Lane::kMemory) os::RunInBackground();
        lanes->Serve(queue, stays);
      }).detach();
      ++queue.threads;
      ++lanes_->threads;
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): it is tried again below.
  }
  if (!is_short(SIZE_MAX) || std::exchange(queue.growing, true)) return;
  PostAfter(kLongestQueuing, [this, lane, &queue] {
    const std::scoped_lock lock(lanes_->mutex);
    queue.growing = false;
    Staff(lane, SIZE_MAX);
  });
}

void EventLoop::Start() {
  for (const Lane::Kind kind : kLastingLanes) Offload(kind, [] {});
  thread_ = std::thread([this] {
    const auto keep_running = boost::asio::make_work_guard(context());
    context().run();
  });
}

bool EventLoop::Stop(Clock::duration patience) {
  context().stop();
  if (thread_.joinable()) thread_.join();
  Close();
  context().restart();
  context().poll();
  std::unique_lock lock(lanes_->mutex);
  lanes_->stopping = true;
  for (auto& [lane, queue] : lanes_->queues) queue.arrived.notify_all();
  return lanes_->ended.wait_for(lock, patience, [&] { return lanes_->threads == 0; });
}

}  // namespace weightd::core
