#include "common/os/alarm.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <charconv>
#include <csignal>
#include <tuple>

#include "common/os/linux/posix.h"

namespace weightd::os {
namespace {

// A FIFO signals its readers when it is left without a writer, so each of them is one.
constexpr int kListening = O_RDWR | O_NONBLOCK | O_CLOEXEC;

// Fails if nobody listens.
Handle OpenToRaise(const std::filesystem::path& alarm) {
  return Handle(open(alarm.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
}

bool SignalUsFor(int alarm) {
  return fcntl(alarm, F_SETOWN, getpid()) == 0 && fcntl(alarm, F_SETSIG, SIGBUS) == 0 &&
         fcntl(alarm, F_SETFL, O_NONBLOCK | O_ASYNC) == 0;
}

bool IsRaised(int alarm) {
  pollfd waiting{alarm, POLLIN};
  return poll(&waiting, 1, 0) > 0;
}

void Say(std::string_view line) { std::ignore = write(STDERR_FILENO, line.data(), line.size()); }

[[noreturn]] void DieOfBusError() {
  (void)std::signal(SIGBUS, SIG_DFL);
  sigset_t bus;
  sigemptyset(&bus);
  sigaddset(&bus, SIGBUS);
  pthread_sigmask(SIG_UNBLOCK, &bus, nullptr);
  (void)raise(SIGBUS);
  _exit(128 + SIGBUS);  // The first process of a container is immune to its own signals.
}

}  // namespace

// The listeners of this process. A signal handler and a forked child use them, so no mutex will do.
struct AlarmListener::All {
  static void Lock() {
    while (busy.test_and_set()) sched_yield();
  }
  static void Unlock() { busy.clear(); }

  static void OnBusError(int number, siginfo_t* about, void* context) {
    if (about->si_code == SI_SIGIO) {
      std::string_view line = "weightd: stopping, since a model's file was overwritten in place\n";
      for (const AlarmListener* each = busy.test_and_set() ? nullptr : first; each != nullptr;
           each = each->next_) {
        if (each->alarm_.handle().get() == about->si_fd) line = each->line_;
      }
      Say(line);
      DieOfBusError();
    }
    if (earlier.sa_handler == SIG_IGN && about->si_code <= 0) return;
    if (earlier.sa_handler == SIG_DFL || earlier.sa_handler == SIG_IGN) DieOfBusError();
    (earlier.sa_flags & SA_SIGINFO) != 0 ? earlier.sa_sigaction(number, about, context)
                                         : earlier.sa_handler(number);
  }

  // An open file signals one process, so a child needs its own.
  static void ListenInChild() {
    for (const AlarmListener* each = first; each != nullptr; each = each->next_) {
      const int inherited = each->alarm_.handle().get();
      constexpr std::string_view kFolder = "/proc/self/fd/";
      std::array<char, 32> path{};
      std::to_chars(path.data() + kFolder.copy(path.data(), path.size()), &path.back(), inherited);
      const Handle own(open(path.data(), kListening));
      if (!own.valid() || dup3(own.get(), inherited, O_CLOEXEC) < 0 || !SignalUsFor(inherited))
        Say("weightd: this forked process will not be stopped if its model is overwritten\n");
      if (!IsRaised(inherited)) continue;
      Say(each->line_);
      DieOfBusError();
    }
    Unlock();
  }

  static void Add(AlarmListener& listener) {
    [[maybe_unused]] static const int kOnce = pthread_atfork(Lock, Unlock, ListenInChild);
    Lock();
    listener.next_ = std::exchange(first, &listener);
    if (!std::exchange(handling, true)) {
      struct sigaction ours{};
      ours.sa_sigaction = OnBusError;
      ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
      sigaction(SIGBUS, &ours, &earlier);
    }
    Unlock();
  }

  static void Remove(const AlarmListener& listener) {
    Lock();
    AlarmListener** link = &first;
    while (*link != &listener) link = &(*link)->next_;
    *link = listener.next_;
    // A handler that came after ours may pass signals on to it, which must then stay as it is.
    if (struct sigaction now{};
        first == nullptr && sigaction(SIGBUS, nullptr, &now) == 0 && now.sa_sigaction == OnBusError)
      handling = sigaction(SIGBUS, &earlier, nullptr) != 0;
    Unlock();
  }

  static inline std::atomic_flag busy;
  static inline AlarmListener* first = nullptr;
  static inline bool handling = false;
  static inline struct sigaction earlier{};
};

Result<File> OpenAlarm(const std::filesystem::path& path) {
  Handle alarm(open(path.c_str(), kListening));
  if (alarm.valid()) return File(std::move(alarm));
  for (const auto& folder : {path.parent_path().parent_path(), path.parent_path()})
    mkdir(folder.c_str(), S_IRWXU);
  // The folders keep others out. The mode lets a listener's child open it again through /proc.
  if (mkfifo(path.c_str(), 0) != 0 && errno != EEXIST) return SystemError("make a FIFO");
  if (chmod(path.c_str(), DEFFILEMODE) == 0) alarm = Handle(open(path.c_str(), kListening));
  if (!alarm.valid()) return SystemError("open a FIFO");
  return File(std::move(alarm));
}

bool HasListener(const std::filesystem::path& alarm) {
  return OpenToRaise(alarm).valid() || (errno != ENXIO && errno != ENOENT);
}

void RaiseAlarm(const std::filesystem::path& alarm) {
  std::ignore = write(OpenToRaise(alarm).get(), "!", 1);
}

Result<std::unique_ptr<AlarmListener>> AlarmListener::Start(const File& alarm, std::string line) {
  File own = TRY(alarm.Duplicate());
  const int descriptor = own.handle().get();
  std::unique_ptr<AlarmListener> listener(new AlarmListener(std::move(own), std::move(line)));
  All::Add(*listener);
  if (!SignalUsFor(descriptor)) return SystemError("listen for its alarm");
  if (!IsRaised(descriptor)) return listener;
  return Fail(Code::kBadFile, "it has just been overwritten; try again in a few seconds");
}

AlarmListener::~AlarmListener() {
  // A child that could not open its own may still have this very file.
  if (fcntl(alarm_.handle().get(), F_GETOWN) == getpid()) fcntl(alarm_.handle().get(), F_SETOWN, 0);
  All::Remove(*this);
}

}  // namespace weightd::os
