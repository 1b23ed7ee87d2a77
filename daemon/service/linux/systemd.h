// All that the daemon knows of systemd. Without it, none of this has any effect.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "daemon/server/pulse.h"

namespace weightd::service {

// Logs to standard error: with priorities and without times where that is the journal.
void SetUpLogging();

// Tells the service manager how the daemon is doing.
class Notifier {
 public:
  Notifier();

  // How soon it wants the next pulse. Nothing if nobody listens.
  std::optional<std::chrono::milliseconds> period() const;

  // Feeds the watchdog, and passes on readiness and the summary when they change.
  void Report(const server::Pulse& pulse);
  // Until the next pulse.
  void Reloading();
  void Stopping() const;

 private:
  bool listening_;
  std::chrono::microseconds watchdog_{};
  server::Pulse told_;
};

}  // namespace weightd::service
