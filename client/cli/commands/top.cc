#include <chrono>
#include <cmath>
#include <cstdlib>
#include <future>
#include <optional>

#include "client/cli/commands/all.h"
#include "client/cli/rpc/daemon.h"
#include "client/cli/terminal/output.h"
#include "client/cli/terminal/screen.h"
#include "client/cli/views/top_view.h"
#include "common/base/text.h"
#include "common/os/terminal.h"

namespace weightd::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Event = os::FullScreen::Event;
using std::chrono::milliseconds;
using Answer = Result<v1::GetStatusResponse>;

constexpr const char* kTopDetails =
    R"(Each strip is a model from its first byte to its last: locked, resident or cold.
Press q or Ctrl-C to quit. Prints the view once if the output is not a terminal.

Examples:
  weightctl top
  weightctl top --interval 0.2)";

constexpr double kShortestInterval = 0.1;
constexpr double kLongestInterval = 3600;
constexpr milliseconds kAnswerCheck{20};

// Connects anew each time, and so finds a daemon that has restarted.
Answer Ask(const Globals& globals) {
  return TRY(Daemon::Connect(globals, Daemon::Intent::kRead)).GetStatus("");
}

// Whole, because the remedy comes last.
std::string Waiting(const Error& error, size_t columns) {
  std::string text = "Waiting for the daemon. Press q to quit.\n\n";
  const std::string message = Printable(error.message);
  for (std::string_view rest = message; !rest.empty(); rest = Trim(rest)) {
    const size_t end = rest.size() <= columns ? rest.size() : rest.rfind(' ', columns);
    const std::string_view line =
        rest.substr(0, end != std::string_view::npos ? end : rest.find(' '));
    text += fmt::format("{}\n", line);
    rest.remove_prefix(line.size());
  }
  return text;
}

Status Paint(const Answer& answer) {
  const os::Terminal terminal = os::OutputTerminal().value_or(os::Terminal());
  const Style style = Style::OfOutput();
  const std::string text = answer.ok() ? TopView(*answer, terminal.columns, style)
                                       : Waiting(answer.error(), terminal.columns);
  return Print(Repaint(text, terminal.columns, terminal.rows, style.unicode));
}

// Asks on another thread, so that keys and resizes are heeded even while the daemon is stuck.
Status Follow(const Globals& globals, milliseconds interval, Answer shown,
              std::future<Answer>& pending) {
  os::FullScreen screen = TRY(os::FullScreen::Enter());
  TRY(Paint(shown));
  for (Clock::time_point due = Clock::now() + interval;;) {
    const Event event = screen.Wait(
        pending.valid() ? kAnswerCheck : std::chrono::ceil<milliseconds>(due - Clock::now()));
    if (event.kind == Event::kQuit || event.key == 'q' || event.key == 'Q') return {};
    if (event.kind == Event::kRedraw) TRY(Paint(shown));
    if (pending.valid() && pending.wait_for(milliseconds(0)) == std::future_status::ready) {
      shown = pending.get();
      TRY(Paint(shown));
    } else if (!pending.valid() && Clock::now() >= due) {
      due = Clock::now() + interval;
      pending = std::async(std::launch::async, Ask, globals);
    }
  }
}

class Top final : public Command {
 public:
  Help help() const override {
    return {"top", "Show the budget, residency and clients, live", kTopDetails};
  }

  void Declare(Arguments& arguments) override {
    arguments.Option("--interval", "SECONDS", interval_, "The time between updates (default: 1)");
  }

  Status Run(const Globals& globals) const override {
    if (std::isnan(interval_) || interval_ < kShortestInterval || interval_ > kLongestInterval) {
      return Fail(Code::kInvalid, "--interval is {}; give from {} to {} seconds", interval_,
                  kShortestInterval, kLongestInterval);
    }
    v1::GetStatusResponse first = TRY(Ask(globals));
    if (!os::OutputTerminal()) {
      return Print(TopView(first, os::Terminal().columns, Style::OfOutput()));
    }
    const auto interval =
        std::chrono::round<milliseconds>(std::chrono::duration<double>(interval_));
    std::future<Answer> pending;
    TRY(Follow(globals, interval, std::move(first), pending));
    // The terminal is restored, and an answer that may be 30 s away is of no use any more.
    if (pending.valid()) os::ExitAtOnce(EXIT_SUCCESS);
    return {};
  }

 private:
  double interval_ = 1;
};

}  // namespace

std::unique_ptr<Command> TopCommand() { return std::make_unique<Top>(); }

}  // namespace weightd::cli
