// Prints what only a Windows program can see, a "NAME VALUE" to a line.
//
//   handles MODEL   what can be done with the first handle that an attach is given
//   load SOURCE     loads as weightctl does for one who cannot read the token
//   pipe            the access list of the attach pipe
//   start           starts the service, and prints each state and checkpoint until it has settled
//   state           the service's state, process and exit code
//   control N       sends the service that control
//   exit TEXT       leaves the text in the buffer of standard error, and exits
//   abort TEXT      the same, but aborts
#include <windows.h>

#include <aclapi.h>
#include <sddl.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "client/cli/rpc/member_load.h"
#include "client/src/attach.h"
#include "common/os/paths.h"
#include "common/os/process.h"
#include "common/os/windows/win32.h"

namespace weightd {
namespace {

void Tell(std::string_view attempt, bool allowed) {
  fmt::print("{} {}\n", attempt, allowed ? "allowed" : "refused");
}

bool CanGain(HANDLE handle, DWORD rights) {
  HANDLE copy = nullptr;
  return DuplicateHandle(GetCurrentProcess(), handle, GetCurrentProcess(), &copy, rights, FALSE, 0);
}

Status ExamineHandles(const char* model) {
  client::Conversation conversation(TRY(client::MakeRequest(model, nullptr, std::nullopt)));
  TRY(conversation.Begin());
  TRY(conversation.Await(client::DaemonFrame::Kind::kFiles));
  HANDLE section = os::Raw(conversation.files().front().handle());
  Tell("read-view", MapViewOfFile(section, FILE_MAP_READ, 0, 0, 0) != nullptr);
  Tell("private-view", MapViewOfFile(section, FILE_MAP_COPY, 0, 0, 0) != nullptr);
  Tell("write-view", MapViewOfFile(section, FILE_MAP_WRITE, 0, 0, 0) != nullptr);
  Tell("write-duplicate", CanGain(section, SECTION_MAP_WRITE));
  return {};
}

Status LoadThroughPipe(const char* source) {
  v1::LoadRequest request;
  request.mutable_source()->set_location(source);
  const v1::Model model =
      TRY(cli::LoadAsMember({}, request, [](const v1::Progress&) { return Status(); }));
  fmt::print("loaded {}\n", model.name());
  return {};
}

Status ExaminePipe() {
  const os::Deadline deadline = os::Deadline::clock::now() + std::chrono::minutes(1);
  const os::FoundDaemon found =
      TRY(os::FindDaemon(os::RuntimeFoldersToSearch(), os::kAttachSocket, deadline));
  PSECURITY_DESCRIPTOR descriptor = nullptr;
  char* text = nullptr;
  if (GetSecurityInfo(os::Raw(found.connection.handle()), SE_KERNEL_OBJECT,
                      DACL_SECURITY_INFORMATION, nullptr, nullptr, nullptr, nullptr,
                      &descriptor) != ERROR_SUCCESS ||
      !ConvertSecurityDescriptorToStringSecurityDescriptorA(
          descriptor, SDDL_REVISION_1, DACL_SECURITY_INFORMATION, &text, nullptr)) {
    return os::SystemError("read the pipe's access list");
  }
  fmt::print("sddl {}\n", text);
  return {};
}

Result<SERVICE_STATUS_PROCESS> StatusOf(SC_HANDLE service) {
  SERVICE_STATUS_PROCESS status{};
  DWORD size = 0;
  if (QueryServiceStatusEx(service, SC_STATUS_PROCESS_INFO, reinterpret_cast<BYTE*>(&status),
                           sizeof status, &size))
    return status;
  return os::SystemError("query the service");
}

Status ExamineService(std::string_view command, const char* argument) {
  SC_HANDLE service = OpenServiceW(OpenSCManagerW(nullptr, nullptr, SC_MANAGER_CONNECT), L"weightd",
                                   SERVICE_ALL_ACCESS);
  if (service == nullptr) return os::SystemError("open the service");
  if (SERVICE_STATUS unused{}; command == "control")
    return ControlService(service, std::stoul(argument), &unused) ? Status()
                                                                  : os::SystemError("control it");
  if (command == "start" && !StartServiceW(service, 0, nullptr)) return os::SystemError("start it");
  SERVICE_STATUS_PROCESS status = TRY(StatusOf(service));
  for (; command == "start" && status.dwCurrentState == SERVICE_START_PENDING; Sleep(10)) {
    fmt::print("checkpoint-{} seen\n", status.dwCheckPoint);
    status = TRY(StatusOf(service));
  }
  fmt::print("state {}\npid {}\nexit-code {}\n", status.dwCurrentState, status.dwProcessId,
             status.dwWin32ExitCode);
  fmt::print("takes-shutdown {}\n", (status.dwControlsAccepted & SERVICE_ACCEPT_SHUTDOWN) != 0);
  return {};
}

Status EndAfter(const char* last_words, bool aborts) {
  (void)std::fputs(last_words, stderr);
  if (aborts) std::abort();
  return {};
}

Status Examine(std::string_view command, const char* argument) {
  if (command == "handles") return ExamineHandles(argument);
  if (command == "load") return LoadThroughPipe(argument);
  if (command == "exit" || command == "abort") return EndAfter(argument, command == "abort");
  return command == "pipe" ? ExaminePipe() : ExamineService(command, argument);
}

}  // namespace
}  // namespace weightd

int main(int argc, char** argv) {
  const std::span<char*> words = weightd::os::PrepareProgram(argc, argv);
  const weightd::Status done = weightd::Examine(words[1], words.back());
  if (!done.ok()) fmt::print(stderr, "{}\n", done.error().message);
  return done.ok() ? 0 : 1;
}
