// One thread runs all of the core, which therefore has no locks. Whatever may block runs on a lane.
#pragma once

#include <absl/functional/any_invocable.h>

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "common/base/result.h"
#include "daemon/memory/job.h"

namespace boost::asio {
class io_context;  // NOLINT(readability-identifier-naming)
}  // namespace boost::asio

namespace weightd::core {

using Clock = std::chrono::steady_clock;
using Callback = absl::AnyInvocable<void()>;
using JobPtr = std::shared_ptr<memory::Job>;

// Each lane has its own threads, so work that is slow or hung holds up no other lane's.
struct Lane {
  enum Kind : uint8_t {
    kLook,      // Reads headers.
    kWatch,     // Sees whether files have changed.
    kRead,      // Reads weights.
    kPrefetch,  // Reads what is about to be used or locked.
    kCall,      // Answers a caller, and mostly waits for the event thread.
    // These do one thing at a time, in order.
    kMemory,
    kStore,
    kSave,
  };

  // NOLINTNEXTLINE(google-explicit-constructor): a kind is a lane, where the mount does not matter.
  Lane(Kind its_kind, std::string its_mount = "", bool is_members = false)
      : kind(its_kind), mount(std::move(its_mount)), for_member(is_members) {}
  auto operator<=>(const Lane&) const = default;

  Kind kind;
  std::string mount;
  bool for_member;  // What a member's files keep waiting must hold up no operator.
};

// Gives something back when it is destroyed, so that no failure or cancellation can leak it.
class [[nodiscard]] Hold {
 public:
  Hold() = default;
  explicit Hold(Callback give_back) : give_back_(std::move(give_back)) {}
  Hold(Hold&& other) noexcept : give_back_(std::exchange(other.give_back_, nullptr)) {}
  Hold& operator=(Hold other) noexcept {
    std::swap(give_back_, other.give_back_);
    return *this;
  }
  ~Hold() {
    if (give_back_) give_back_();
  }

  explicit operator bool() const { return give_back_ != nullptr; }

 private:
  Callback give_back_;
};

// The numbers are those of weightd.v1.Progress.
enum class Stage : uint8_t { kInspecting = 1, kReading, kVerifying, kMoving, kWaiting, kQueued };

struct Progress {
  Stage stage = Stage::kInspecting;
  uint64_t done_bytes = 0;
  uint64_t total_bytes = 0;

  bool operator==(const Progress&) const = default;
};

class Scheduler;

// What others have of a coroutine: they can see how far it is, wake it, and stop it.
class Task : public std::enable_shared_from_this<Task> {
 public:
  explicit Task(Scheduler& scheduler) : scheduler_(scheduler) {}

  Scheduler& scheduler() const { return scheduler_; }

  // From now on each of its waits ends with `why`, or with an earlier reason.
  void Stop(const Error& why);
  void StopAfter(Clock::duration patience, const Error& why);
  Status status() const;

  void Show(Stage stage, JobPtr job = nullptr);
  Progress progress() const;

  // Calls `resume` once, at the next Wake or at `until`.
  void Park(Callback resume, Clock::time_point until);
  void Wake();

 private:
  Scheduler& scheduler_;
  Status status_;
  Stage stage_ = Stage::kInspecting;
  JobPtr job_;
  uint64_t wait_count_ = 0;
};
using TaskPtr = std::shared_ptr<Task>;

// Wakes those who wait for a change, in the order in which they came. They look for themselves
// whether it is the one that they want.
class Signal {
 public:
  void Notify();
  void Add(Task& task) { waiting_.push_back(task.weak_from_this()); }
  void Remove(const Task& task);
  // Tells one who was busy whether it missed a change.
  uint64_t count() const { return count_; }

 private:
  std::vector<std::weak_ptr<Task>> waiting_;
  uint64_t count_ = 0;
};

class Scheduler {
 public:
  Scheduler();
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  virtual ~Scheduler();

  boost::asio::io_context& context() const { return *context_; }
  virtual Clock::time_point Now() const { return Clock::now(); }

  // Any thread may call these three.
  TaskPtr NewTask() { return std::make_shared<Task>(*this); }
  void Post(Callback callback) const;
  virtual void PostAfter(Clock::duration delay, Callback callback) = 0;

  // False if the lane has no thread and cannot get one for now. The work then waits until it can.
  virtual bool Offload(const Lane& lane, Callback work) = 0;
  // When some work on `lane` was last seen to get anywhere.
  Clock::time_point& LastHeardFrom(const Lane& lane) { return last_heard_[lane]; }

  // Closing a file can wait for its drive, so the event thread leaves the end of `value` to `lane`.
  template <typename T>
  std::shared_ptr<T> Share(const Lane& lane, T value) {
    return {new T(std::move(value)), [this, lane](T* shared) {
              std::unique_ptr<T> last(shared);
              if (IsServing()) Offload(lane, [last = std::move(last)] {});
            }};
  }

  // Stops every task, those to come too.
  void Close();

 private:
  friend class Task;

  // Whether this is the event thread, before Close.
  bool IsServing() const;

  std::atomic<bool> closed_ = false;
  std::unique_ptr<boost::asio::io_context> context_;
  std::map<const Task*, Callback> parked_;
  std::map<Lane, Clock::time_point> last_heard_;
};

}  // namespace weightd::core
