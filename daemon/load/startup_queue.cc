#include "daemon/load/startup_queue.h"

#include <algorithm>

#include "common/base/text.h"

namespace weightd::core {
namespace {

constexpr std::chrono::milliseconds kQueueTick{500};
constexpr std::chrono::seconds kPassOverAfter{2};
constexpr std::chrono::seconds kStopWaitingAfter{60};
constexpr Clock::duration kFirstPause = std::chrono::seconds(2);
constexpr Clock::duration kLongestPause = std::chrono::minutes(10);

}  // namespace

std::vector<std::string> StartupQueue::Configure(std::span<const LoadRequest> entries) {
  std::set<std::string> unlisted;
  for (const auto& [name, model] : inventory_.models()) {
    if (model.origin->standing.configured) unlisted.insert(name);
  }
  for (const Wanted& wanted : inventory_.wanted()) {
    if (wanted.origin->standing.configured) unlisted.insert(wanted.name());
    // Whoever reloads has probably just mended something.
    inventory_.NoteAttempt(wanted, wanted.attempt, std::nullopt);
    if (!wanted.attempt) paces_.erase(wanted.name());
  }
  std::map<std::string, LoadRequest> still_applied;
  for (const LoadRequest& entry : entries) {
    unlisted.erase(entry.name);
    const auto applied = inventory_.applied().find(entry.name);
    if (applied != inventory_.applied().end()) still_applied.insert(*applied);
  }
  inventory_.SetApplied(std::move(still_applied));

  std::vector<std::string> changes;
  for (const std::string& name : unlisted) {
    changes.push_back(
        fmt::format("model {}: unloading, since it is no longer listed", Quoted(name)));
    Drop(name);
    const Model* model = inventory_.FindModel(name);
    if (model != nullptr && model->origin->standing.configured) inventory_.Unload(name);
  }
  for (const LoadRequest& entry : entries) {
    if (!Want(entry)) continue;
    changes.push_back(
        fmt::format("model {}: {} {}", Quoted(entry.name),
                    inventory_.models().contains(entry.name) ? "replacing with" : "loading",
                    Printable(entry.source.location)));
  }
  due_.Notify();
  return changes;
}

// Says whether that is a change.
bool StartupQueue::Want(const LoadRequest& entry) {
  if (const Wanted* wanted = inventory_.FindWanted(entry.name);
      wanted != nullptr && wanted->is_entry) {
    if (wanted->origin->request == entry) return false;
    Drop(entry.name);
  }
  if (IsCarriedOut(entry)) return false;
  Drop(entry.name);
  // Engines must not start on a member's weights, should the entry fail to load.
  const Model* model = inventory_.FindModel(entry.name);
  if (model != nullptr && model->origin->standing.member) inventory_.Unload(entry.name);
  inventory_.Want({std::make_shared<Origin>(Origin{entry, {.configured = true}}), true});
  return true;
}

// What an operator has done to the model since then stands, for as long as its entry does.
bool StartupQueue::IsCarriedOut(const LoadRequest& entry) const {
  const auto applied = inventory_.applied().find(entry.name);
  if (applied == inventory_.applied().end() || applied->second != entry) return false;
  const Model* model = inventory_.FindModel(entry.name);
  if (model == nullptr) {
    const Wanted* wanted = inventory_.FindWanted(entry.name);
    return wanted != nullptr && !wanted->origin->standing.member;
  }
  const Origin& origin = *model->origin;
  const bool cold_at_start = origin.standing.configured && !model->version && !begun_;
  return !origin.standing.member && !origin.key && !cold_at_start;
}

void StartupQueue::Drop(const std::string& name) {
  if (inventory_.FindWanted(name) == nullptr) return;
  const Error why = Fail(Code::kCancelled, "the configuration changed while it was loading");
  inventory_.Unwant(name, false, why);
  paces_.erase(name);
  for (const auto& [id, load] : inventory_.loads()) {
    if (load.name == name && load.intent == Intent::kReuse) load.task->Stop(why);
  }
}

Async<> StartupQueue::Serve(Task& task, Callback on_settled) {
  begun_ = true;
  while (true) {
    CO_TRY(task.status());
    if (Advance() && on_settled) std::exchange(on_settled, nullptr)();
    if (inventory_.wanted().empty()) paces_.clear();
    AWAIT(
        Await(task, due_, inventory_.wanted().empty() ? std::nullopt : std::optional(kQueueTick)));
  }
}

// Starts the next if it is time, and says whether all have settled.
bool StartupQueue::Advance() {
  const Clock::time_point now = inventory_.scheduler().Now();
  bool busy = false;
  bool settled = true;
  const Wanted* next = nullptr;
  for (const Wanted& wanted : inventory_.wanted()) {
    Pace& pace = paces_[wanted.name()];
    const Progress progress = wanted.attempt ? wanted.attempt->progress() : Progress();
    if (std::exchange(pace.progress, progress) != progress || !wanted.attempt)
      pace.stirred_at = now;
    busy |= wanted.attempt && now - pace.stirred_at < kPassOverAfter;
    settled &= wanted.error || now - pace.stirred_at >= kStopWaitingAfter ||
               wanted.origin->standing.member;
    // One that has never been tried goes before any retry.
    const bool due = !wanted.attempt && pace.retry_at <= now;
    if (due && (next == nullptr || (next->error && !wanted.error))) next = &wanted;
  }
  if (next != nullptr && !busy) Start(*next);
  return settled;
}

void StartupQueue::Hurry(const std::string& name) {
  const Wanted* wanted = inventory_.FindWanted(name);
  const auto takes_it = [&](const auto& listed) {
    return listed.second.name == name && listed.second.takes_name() &&
           listed.second.task->status().ok();
  };
  if (wanted != nullptr && std::ranges::none_of(inventory_.loads(), takes_it)) Start(*wanted);
}

void StartupQueue::Start(const Wanted& wanted) {
  const TaskPtr task = inventory_.scheduler().NewTask();
  paces_[wanted.name()].stirred_at = inventory_.scheduler().Now();
  inventory_.NoteAttempt(wanted, task, wanted.error);
  Spawn(task, Attempt(*task, wanted.name(),
                      loader_.Load(*task, {Intent::kRestore, wanted.origin, 0, wanted.warmth})));
}

Async<> StartupQueue::Attempt(Task& task, std::string name, Async<std::string> load) {
  const Result<std::string> loaded = co_await std::move(load);
  due_.Notify();
  const Wanted* wanted = inventory_.FindWanted(name);
  if (wanted == nullptr || wanted->attempt.get() != &task) co_return Status();
  // A member's workers will ask for it again.
  if (loaded.ok() || (wanted->origin->standing.member && begun_)) {
    inventory_.Unwant(name, loaded.ok(), Fail(Code::kCancelled, "it has ended"));
    paces_.erase(name);
    co_return Status();
  }
  inventory_.NoteAttempt(*wanted, nullptr, loaded.error());
  Pace& pace = paces_[name];
  pace.pause = std::clamp(2 * pace.pause, kFirstPause, kLongestPause);
  pace.retry_at = task.scheduler().Now() + pace.pause;
  co_return Status();
}

}  // namespace weightd::core
