// What a coroutine of the core can wait for. Each wait ends early, with the reason, once its task
// is stopped. A coroutine starts late, so it takes by value whatever might be gone by then.
#pragma once

#include <boost/asio/awaitable.hpp>
#include <optional>
#include <type_traits>

#include "daemon/async/scheduler.h"

namespace weightd::core {

template <typename T = std::monostate>
using Async = boost::asio::awaitable<Result<T>>;

// Keeps `task` until `coroutine` has ended. Nobody hears how it did.
void Spawn(TaskPtr task, Async<> coroutine);

// Runs `method` beside the caller, with a new task for its first argument.
template <typename Object, typename Method, typename... Arguments>
void Spawn(Scheduler& scheduler, Object* object, Method method, Arguments... arguments) {
  const TaskPtr task = scheduler.NewTask();
  Spawn(task, (object->*method)(*task, std::move(arguments)...));
}

Async<> Sleep(Task& task, Clock::duration time);

// May end sooner than either, so call it in a loop.
Async<> Await(Task& task, Signal& signal, std::optional<Clock::duration> at_most = {});

// Work that is given up goes on, since nothing brings back a thread that waits for a dead server.
// It is given up when the task is stopped, and also at a deadline: of a look, or of a `job` that
// makes no progress. The job is then cancelled.
Async<> Perform(Task& task, Lane lane, Callback work, JobPtr job = nullptr);

template <typename T>
Async<T> Compute(Task& task, Lane lane, absl::AnyInvocable<Result<T>()> work, JobPtr job) {
  const auto result = std::make_shared<std::optional<Result<T>>>();
  Callback body = [result, work = std::move(work)]() mutable { *result = work(); };
  Async<> performing = Perform(task, std::move(lane), std::move(body), std::move(job));
  const Status performed = co_await std::move(performing);
  if (!performed.ok()) co_return performed.error();
  co_return std::move(**result);
}

// As Perform, for work that returns a Result. What it captured is destroyed on the lane.
template <typename Work, typename T = decltype(*std::declval<std::invoke_result_t<Work&>>())>
Async<T> Run(Task& task, Lane lane, Work work, JobPtr job = nullptr) {
  return Compute<T>(task, std::move(lane), std::move(work), std::move(job));
}

}  // namespace weightd::core

// TRY for coroutines. The forms with AWAIT also wait, in a statement of its own: GCC 12 destroys
// the lambdas and aggregates of a co_await expression twice (its bug 99576).
#define CO_TRY(...) WEIGHTD_CO_BLOCK(CO_LET([[maybe_unused]] auto unused, __VA_ARGS__))
#define CO_LET(declaration, ...) \
  WEIGHTD_CO_LET(WEIGHTD_JOIN(result_, __COUNTER__), declaration, __VA_ARGS__)
#define AWAIT(...) WEIGHTD_CO_BLOCK(AWAIT_LET([[maybe_unused]] auto unused, __VA_ARGS__))
#define AWAIT_LET(declaration, ...) \
  WEIGHTD_AWAIT(WEIGHTD_JOIN(step_, __COUNTER__), CO_LET, declaration, __VA_ARGS__)
// Declares the Result itself, for a caller that goes on after an error.
#define AWAIT_RESULT(declaration, ...) \
  WEIGHTD_AWAIT(WEIGHTD_JOIN(step_, __COUNTER__), WEIGHTD_LET, declaration, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): these take declarations.
#define WEIGHTD_LET(declaration, ...) declaration = __VA_ARGS__
#define WEIGHTD_CO_LET(result, declaration, ...) \
  auto result = __VA_ARGS__;                     \
  if (!result.ok()) co_return result.error();    \
  declaration = *std::move(result)
#define WEIGHTD_AWAIT(step, let, declaration, ...) \
  auto step = (__VA_ARGS__);                       \
  let(declaration, co_await std::move(step))
#define WEIGHTD_CO_BLOCK(...) \
  do {                        \
    __VA_ARGS__;              \
  } while (false)
// NOLINTEND(bugprone-macro-parentheses)
