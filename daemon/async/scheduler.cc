#include "daemon/async/scheduler.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

namespace weightd::core {

void Task::Stop(const Error& why) {
  if (status_.ok()) status_ = why;
  Wake();
}

void Task::StopAfter(Clock::duration patience, const Error& why) {
  scheduler_.PostAfter(patience, [weak = weak_from_this(), why] {
    if (const TaskPtr task = weak.lock()) task->Stop(why);
  });
}

Status Task::status() const {
  if (status_.ok() && scheduler_.closed_)
    return Fail(Code::kUnavailable, "the daemon is shutting down");
  return status_;
}

void Task::Show(Stage stage, JobPtr job) {
  stage_ = stage;
  job_ = std::move(job);
}

Progress Task::progress() const {
  return job_ ? Progress{stage_, job_->done_bytes, job_->total_bytes} : Progress{stage_};
}

void Task::Park(Callback resume, Clock::time_point until) {
  scheduler_.parked_[this] = std::move(resume);
  const uint64_t wait = ++wait_count_;
  if (until == Clock::time_point::max()) return;
  scheduler_.PostAfter(until - scheduler_.Now(), [weak = weak_from_this(), wait] {
    if (const TaskPtr task = weak.lock(); task && task->wait_count_ == wait) task->Wake();
  });
}

void Task::Wake() {
  if (auto parked = scheduler_.parked_.extract(this)) scheduler_.Post(std::move(parked.mapped()));
}

void Signal::Notify() {
  ++count_;
  for (const std::weak_ptr<Task>& weak : std::exchange(waiting_, {})) {
    if (const TaskPtr task = weak.lock()) task->Wake();
  }
}

void Signal::Remove(const Task& task) {
  std::erase_if(waiting_, [&](const auto& weak) { return weak.lock().get() == &task; });
}

Scheduler::Scheduler() : context_(std::make_unique<boost::asio::io_context>(1)) {}

Scheduler::~Scheduler() { closed_ = true; }

void Scheduler::Post(Callback callback) const { boost::asio::post(*context_, std::move(callback)); }

bool Scheduler::IsServing() const {
  return !closed_ && context_->get_executor().running_in_this_thread();
}

void Scheduler::Close() {
  closed_ = true;
  for (auto& [task, resume] : std::exchange(parked_, {})) Post(std::move(resume));
}

}  // namespace weightd::core
