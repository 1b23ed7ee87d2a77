#include "client/cli/doctor/diagnosis.h"

#include <algorithm>

#include "client/cli/doctor/checks.h"
#include "client/cli/views/describe.h"
#include "common/base/text.h"
#include "common/os/platform.h"

namespace weightd::cli {
namespace {

void CheckDaemon(const Facts& facts, Findings findings) {
  if (facts.no_daemon_runs()) {
    return findings.Warning(fmt::format("{}; what follows is about one that this shell would start",
                                        CauseAndRemedy(facts.unreachable->message).first),
                            fmt::format("{}, or run `weightd`, or set WEIGHTD_RUNTIME_DIR",
                                        os::ThisPlatform().to_start_daemon));
  }
  if (facts.unreachable) {
    // That is a matter of permissions.
    if (facts.unreachable->code == Code::kDenied && os::ThisPlatform().has_checkup) return;
    const auto [cause, remedy] = CauseAndRemedy(facts.unreachable->message);
    return findings.Problem(cause, remedy.empty() ? os::ThisPlatform().to_read_log : remedy);
  }
  findings.Ok(fmt::format("weightd {} answers, and is {}", facts.status.daemon_version(),
                          facts.status.ready() ? "ready" : "still loading its models"));
}

void CheckSavedState(const Facts& facts, Findings findings) {
  if (facts.unreachable) return;
  for (const v1::Note& note : facts.status.notes()) {
    if (note.topic() != "state") continue;
    const auto remedy =
        note.remedy().empty() ? os::ThisPlatform().to_read_log : std::string_view(note.remedy());
    if (facts.state_dir.path.empty()) {
      findings.Warning(note.message(), remedy);
    } else {
      findings.Problem(note.message(), remedy);
    }
  }
  // A daemon that has no folder says so in a note.
  if (facts.state_dir.path.empty()) return;
  const std::string folder = Quoted(facts.state_dir.path.string());
  if (facts.state_mount && facts.state_mount->is_in_memory()) {
    findings.Warning(folder + " is on a tmpfs, so a reboot forgets what was loaded",
                     "restart weightd with a --state-dir that is on a drive");
  }
  findings.OtherwiseOk("what is loaded is saved in " + folder);
}

void CheckModels(const Facts& facts, Findings findings) {
  if (facts.unreachable) return;
  for (const v1::FailedLoad& failed : facts.status.failed()) {
    findings.Problem(
        fmt::format("{} could not be loaded: {}", Quoted(failed.name()), failed.message()),
        fmt::format("mend that, and the daemon tries again; or take it out of the configuration "
                    "and `weightctl reload`; or, if it is not there, `weightctl unload {}`",
                    ShellWord(failed.name())));
  }
  findings.OtherwiseOk(
      fmt::format("{} loaded, and none failed", CountOf(facts.status.models_size(), "model")));
}

void CheckHost(const Facts& facts, v1::Diagnosis& diagnosis) {
  if (const os::Platform& platform = os::ThisPlatform(); !platform.has_checkup) {
    return Findings(diagnosis, "host")
        .Unchecked(fmt::format("locking, huge pages, NUMA and permissions are not checked on {}, "
                               "but for what the daemon reports",
                               platform.name));
  }
  CheckLocking(facts, {diagnosis, "locking"});
  CheckHugePages(facts, {diagnosis, "huge-pages"});
  CheckStore(facts, {diagnosis, "store"});
  CheckNuma(facts, {diagnosis, "numa"});
  for (const auto check : {CheckSockets, CheckFolders, CheckModelRoots, CheckMappedFiles}) {
    check(facts, {diagnosis, "permissions"});
  }
}

// The daemon's notes keep their topics. One that has no remedy is no fault.
void PassOnNotes(const v1::GetStatusResponse& status, v1::Diagnosis& diagnosis) {
  for (const v1::Note& note : status.notes()) {
    if (note.topic() == "state" || note.remedy().empty()) continue;
    Findings(diagnosis, note.topic()).Warning(note.message(), note.remedy());
  }
  for (const auto& [note, models] : ConcernsOf(status)) {
    const bool said =
        note->topic() == "numa" && IsMisplaced(*FindNamed(status.models(), models[0]));
    if (said) continue;
    Findings(diagnosis, note->topic())
        .Warning(fmt::format("{}: {}", ListOf(models, 1), note->message()), note->remedy());
  }
}

}  // namespace

v1::Diagnosis Diagnose(const Facts& facts) {
  v1::Diagnosis diagnosis;
  CheckDaemon(facts, {diagnosis, "daemon"});
  CheckHost(facts, diagnosis);
  CheckSavedState(facts, {diagnosis, "state"});
  CheckModels(facts, {diagnosis, "models"});
  PassOnNotes(facts.status, diagnosis);
  diagnosis.set_ok(std::ranges::count(diagnosis.findings(), v1::Finding::VERDICT_PROBLEM,
                                      &v1::Finding::verdict) == 0);
  return diagnosis;
}

}  // namespace weightd::cli
