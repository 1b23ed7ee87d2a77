#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <csignal>

#include "common/base/size.h"
#include "common/os/process.h"
#include "daemon/service/daemon.h"

namespace weightd::service {
namespace {

// Every thread inherits the mask, so these signals wait for the main thread to ask for them.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

int Serve(const Settings& settings) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("weightd"));
  spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e %l: %v");
  spdlog::set_level(spdlog::level::from_str(settings.log_level));
  os::RaiseLimits();
  os::PrepareToServe();
  const sigset_t signals = BlockStopSignals();

  const Result<std::unique_ptr<Daemon>> daemon = Daemon::Start(settings);
  if (!daemon.ok()) {
    fmt::print(stderr, "weightd: {}\n", daemon.error().message);
    return 1;
  }
  spdlog::info("weightd {} is ready at {}, with a budget of {} and its store in {}",
               WEIGHTD_VERSION, settings.runtime_dir.string(),
               FormatSize(settings.limits.budget_bytes), settings.store_dir.string());
  // SIGHUP is kept for reloading, and a closed terminal is no reason to drop every model.
  for (int number = SIGHUP; number == SIGHUP;) sigwait(&signals, &number);
  spdlog::info("stopping; attached processes keep their weights");
  return 0;
}

}  // namespace
}  // namespace weightd::service

int main(int argc, char** argv) try {
  const auto parsed = weightd::service::ParseCommandLine(argc, argv);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  return weightd::service::Serve(std::get<weightd::service::Settings>(parsed));
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "weightd: %s\n", failure.what());
  return 1;
}
