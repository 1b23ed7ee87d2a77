#include "daemon/state/saver.h"

#include <spdlog/spdlog.h>

#include "common/os/process.h"
#include "daemon/state/codec.h"

namespace weightd::state {

using core::Async, core::Event, core::Lane;

void Saver::Begin(Folder& folder) {
  folder_ = &folder;
  boot_id_ = os::BootId();
  subscription_ = inventory_.Subscribe([this](const Event& event) {
    if (event.kind == Event::kLoaded || event.kind == Event::kUnloaded ||
        event.kind == Event::kEvicted || event.kind == Event::kMoved) {
      Mark();
    }
  });
  core::Spawn(inventory_.scheduler(), this, &Saver::Serve);
}

void Saver::Mark() { marked_.Notify(); }

absl::AnyInvocable<Status()> Saver::PlanWrite(bool whole) const {
  return [folder = folder_, snapshot = Snapshot(inventory_), whole, boot_id = boot_id_,
          store = store_.folder().path().string()]() mutable {
    const Folder::Descriptors descriptors = snapshot.descriptors();
    saved::Catalog catalog = std::move(snapshot).Finish();
    catalog.set_boot_id(boot_id);
    catalog.set_store(store);
    return folder->Write(catalog, descriptors, whole);
  };
}

// Changes that come during one write share the next.
Async<> Saver::Serve(core::Task& task) {
  constexpr std::chrono::seconds kPeriod{15};
  while (true) {
    if (marked_.count() == written_marks_) AWAIT(Await(task, marked_, kPeriod));
    const uint64_t marks = marked_.count();
    writing_since_ = task.scheduler().Now();
    AWAIT_RESULT(Status written, Run(task, Lane::kSave, PlanWrite(marks == written_marks_)));
    CO_TRY(task.status());
    if (written.ok() && !outcome_.ok()) spdlog::info("the state is saved again");
    if (!written.ok() && (outcome_.ok() || outcome_.error().message != written.error().message)) {
      const Note note = ExplainUnsaved(written.error());
      spdlog::error("{}; {}", note.message, note.remedy);
    }
    failures_ += written.ok() ? 0 : 1;
    outcome_ = std::move(written);
    writing_since_.reset();
    written_marks_ = marks;
    written_.Notify();
  }
}

Async<> Saver::Flush() {
  constexpr std::chrono::seconds kLongestWrite{20};
  const core::TaskPtr task = inventory_.scheduler().NewTask();
  for (const uint64_t marks = marked_.count(); folder_ != nullptr && written_marks_ < marks;) {
    if (writing_since_ && task->scheduler().Now() - *writing_since_ > kLongestWrite)
      co_return Fail(Code::kTimeout, "the state folder's drive does not answer");
    AWAIT(Await(*task, written_, std::chrono::seconds(1)));
  }
  co_return outcome_;
}

void Saver::SaveLast(core::Callback then) {
  if (folder_ == nullptr) return then();
  inventory_.scheduler().Offload(Lane::kSave,
                                 [write = PlanWrite(true), then = std::move(then)]() mutable {
                                   if (const Status written = write(); !written.ok())
                                     spdlog::error("{}", ExplainUnsaved(written.error()).message);
                                   then();
                                 });
}

Note ExplainUnsaved(const Error& error) {
  return {"state", "the latest changes are not saved, so a restart may undo them: " + error.message,
          "mend the state folder; the daemon keeps trying"};
}

}  // namespace weightd::state
