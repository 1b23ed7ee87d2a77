#include "daemon/service/linux/systemd.h"

#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <syslog.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <cstdio>
#include <ranges>

#include "common/os/process.h"

namespace weightd::service {
namespace {

using namespace std::chrono_literals;

// The variable is inherited, so it may speak of a stream that has since been redirected.
bool IsLoggingToJournal() {
  struct stat about{};
  return fstat(STDERR_FILENO, &about) == 0 &&
         os::Environment("JOURNAL_STREAM") == fmt::format("{}:{}", about.st_dev, about.st_ino);
}

int JournalPriority(spdlog::level::level_enum level) {
  if (level >= spdlog::level::err) return LOG_ERR;
  if (level == spdlog::level::warn) return LOG_WARNING;
  return level == spdlog::level::info ? LOG_INFO : LOG_DEBUG;
}

// The stream needs no socket of ours, so it works under any sandbox that the unit sets up.
class JournalSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    for (const auto line : std::views::split(message.payload, '\n')) {
      const std::string text = fmt::format("<{}>{}\n", JournalPriority(message.level),
                                           std::string_view(line.begin(), line.end()));
      (void)std::fputs(text.c_str(), stderr);
    }
  }
  void flush_() override {}
};

}  // namespace

void SetUpLogging() {
  spdlog::set_default_logger(IsLoggingToJournal() ? spdlog::create<JournalSink>("weightd")
                                                  : spdlog::stderr_logger_mt("weightd"));
  spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e %l: %v");
}

Notifier::Notifier() : listening_(os::Environment("NOTIFY_SOCKET").has_value()) {
  uint64_t microseconds = 0;
  if (sd_watchdog_enabled(0, &microseconds) > 0)
    watchdog_ = std::chrono::microseconds(microseconds);
}

std::optional<std::chrono::milliseconds> Notifier::period() const {
  if (!listening_) return std::nullopt;
  const std::chrono::milliseconds usual = told_.ready ? 1000ms : 50ms;
  if (watchdog_ == 0us) return usual;
  return std::min(usual, std::chrono::ceil<std::chrono::milliseconds>(watchdog_ / 3));
}

void Notifier::Report(const server::Pulse& pulse) {
  std::string message;
  if (pulse.summary != told_.summary) message += fmt::format("STATUS={}\n", pulse.summary);
  if (pulse.ready && !told_.ready) message += "READY=1\n";
  if (watchdog_ > 0us) message += "WATCHDOG=1\n";
  if (message.empty() || sd_notify(0, message.c_str()) >= 0) told_ = pulse;
}

void Notifier::Reloading() {
  if (!std::exchange(told_.ready, false)) return;
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  sd_notify(0, fmt::format("RELOADING=1\nMONOTONIC_USEC={}", now / 1us).c_str());
}

void Notifier::Stopping() const {
  if (listening_) sd_notify(0, "STOPPING=1");
}

}  // namespace weightd::service
