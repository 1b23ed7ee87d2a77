#include "client/cli/terminal/progress_bar.h"

#include <fmt/core.h>

#include <algorithm>

#include "client/cli/terminal/output.h"
#include "common/base/size.h"
#include "common/os/process.h"

namespace weightd::cli {
namespace {

std::string Bar(double fraction, size_t room) {
  constexpr size_t kNarrowest = 10;
  constexpr size_t kWidest = 40;
  constexpr size_t kFrame = 3;
  if (room < kNarrowest + kFrame) return "";
  const size_t width = std::min(room - kFrame, kWidest);
  const auto filled = static_cast<size_t>(fraction * static_cast<double>(width));
  return fmt::format(" [{:<{}}]", std::string(filled, '='), width);
}

}  // namespace

ProgressBar::~ProgressBar() {
  if (drawn_ != 0) Tell(fmt::format("\r{:{}}\r", "", drawn_));
}

void ProgressBar::Update(std::string_view activity, uint64_t done_bytes, uint64_t total_bytes) {
  const std::optional<size_t> columns = os::TerminalColumns(os::Stream::kError);
  if (!columns) return;
  // A line that wraps cannot be redrawn, and the terminal echoes "^C" after it.
  const size_t room = SubtractOrZero(*columns, 3);

  if (activity != activity_) first_.reset();  // Each activity has a rate of its own.
  activity_ = activity;

  std::string line(activity);
  if (total_bytes != 0) {
    const double fraction =
        std::min(1.0, static_cast<double>(done_bytes) / static_cast<double>(total_bytes));
    const std::string figures =
        fmt::format(" {:3}% {:>10} of {} {:>12}", static_cast<int>(100 * fraction),
                    FormatSize(done_bytes), FormatSize(total_bytes), Rate(done_bytes));
    line += Bar(fraction, SubtractOrZero(room, line.size() + figures.size())) + figures;
  }
  drawn_ = std::min(std::max(drawn_, line.size()), room);
  line.resize(drawn_, ' ');
  Tell("\r" + line);
}

std::string ProgressBar::Rate(uint64_t done_bytes) {
  const auto now = std::chrono::steady_clock::now();
  if (!first_) first_ = {now, done_bytes};
  if (done_bytes <= first_->bytes || now == first_->time) return "";
  const std::chrono::duration<double> elapsed = now - first_->time;
  const double rate = static_cast<double>(done_bytes - first_->bytes) / elapsed.count();
  return FormatSize(static_cast<uint64_t>(rate)) + "/s";
}

}  // namespace weightd::cli
