// A way for one process to stop others that have no thread to listen with, and that it may neither
// see nor signal. An alarm is a FIFO, and so outlives the process that made it.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "common/base/result.h"
#include "common/os/file.h"

namespace weightd::os {

// For one listener. Makes the alarm if need be. Whoever has the result can raise the alarm too.
Result<File> OpenAlarm(const std::filesystem::path& path);
bool HasListener(const std::filesystem::path& alarm);
void RaiseAlarm(const std::filesystem::path& alarm);

// While it lives, the alarm makes this process and those that it forks write `line` to standard
// error, and die as by SIGBUS. Any other SIGBUS goes where it would have gone.
class AlarmListener {
 public:
  // Gives kBadFile if the alarm has been raised already.
  static Result<std::unique_ptr<AlarmListener>> Start(const File& alarm, std::string line);
  AlarmListener(const AlarmListener&) = delete;
  AlarmListener& operator=(const AlarmListener&) = delete;
  ~AlarmListener();

 private:
  struct All;

  AlarmListener(File alarm, std::string line) : alarm_(std::move(alarm)), line_(std::move(line)) {}

  File alarm_;
  std::string line_;
  AlarmListener* next_ = nullptr;
};

}  // namespace weightd::os
