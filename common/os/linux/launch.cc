#include "common/os/launch.h"

#include <dlfcn.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <vector>

#include "common/base/text.h"
#include "common/os/linux/posix.h"
#include "common/os/process.h"

namespace weightd::os {
namespace {

// Names an abstract socket, since launchers of workers close the descriptors that they inherit.
constexpr const char* kListenerVariable = "WEIGHTD_RUN_LISTENER";

void SetVariable(const char* name, const char* value) {
  setenv(name, value, 1);  // NOLINT(concurrency-mt-unsafe): a launcher has one thread.
}

[[noreturn]] void Listen(const Handle& listener, const Handle& launcher, std::string_view line,
                         std::chrono::milliseconds patience) {
  // What stops the command must not stop us, and whoever reads its pipes must not wait for us.
  setsid();
  (void)signal(SIGTERM, SIG_IGN);
  std::array<pollfd, 2> awaited{
      {{dup2(listener.get(), 0), POLLIN}, {dup2(launcher.get(), 1), POLLIN}}};
  closefrom(STDERR_FILENO + 1);
  poll(awaited.data(), awaited.size(), static_cast<int>(patience.count()));
  _exit(awaited[0].revents == 0 && write(STDERR_FILENO, line.data(), line.size()) < 0 ? 1 : 0);
}

}  // namespace

Result<std::filesystem::path> LibraryThatHas(const void* address) {
  Dl_info about{};
  if (dladdr(address, &about) == 0) return Fail(Code::kNotFound, "no library has that address");
  return RealPath(about.dli_fname);
}

std::filesystem::path FindProgram(const std::string& name) {
  const bool is_path = name.find('/') != std::string::npos;
  const std::string folders = is_path ? "." : Environment("PATH").value_or("/bin:/usr/bin");
  for (std::string_view rest = folders; !rest.empty();) {
    std::filesystem::path path = std::filesystem::path(TakeUntil(rest, ':')) / name;
    if (access(path.c_str(), X_OK) == 0 && !IsFolder(path)) return path;
  }
  return {};
}

void ComplainUnlessHeardFrom(std::string_view line, std::chrono::seconds patience) {
  const Handle listener(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const Handle launcher(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)));
  sockaddr_un address{AF_UNIX};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  // With no name given, the kernel chooses one.
  if (!launcher.valid() || bind(listener.get(), generic, sizeof address.sun_family) != 0 ||
      getsockname(listener.get(), generic, &size) != 0) {
    return;
  }
  SetVariable(kListenerVariable, &address.sun_path[1]);
  // Twice, or the command would find a child that it never started.
  if (const pid_t child = fork(); child != 0) {
    if (child > 0) waitpid(child, nullptr, 0);
    return;
  }
  if (fork() == 0) Listen(listener, launcher, line, patience);
  _exit(0);
}

void SayPresent() {
  const std::optional<std::string> name = Environment(kListenerVariable);
  if (!name) return;
  sockaddr_un address{AF_UNIX};
  const size_t size = offsetof(sockaddr_un, sun_path) + 1 +
                      name->copy(&address.sun_path[1], sizeof address.sun_path - 1);
  const Handle sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(sender.get(), "!", 1, MSG_DONTWAIT | MSG_NOSIGNAL, reinterpret_cast<sockaddr*>(&address),
         static_cast<socklen_t>(size));
}

Error Become(std::span<const std::string> command, const Variables& variables) {
  for (const auto& [name, value] : variables) SetVariable(name.c_str(), value.c_str());
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  execvp(words.front(), words.data());
  const int number = errno;
  return SystemError("run " + Quoted(command.front()), number);
}

}  // namespace weightd::os
