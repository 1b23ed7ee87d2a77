#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace weightd::os {

// Call it first in main. Gives the arguments in UTF-8, and makes the standard streams take any
// bytes.
std::span<char*> PrepareProgram(int argc, char** argv);

uint32_t ProcessId();
uint32_t UserId();
// The account's name, or its number if it has none.
std::string UserName(uint32_t user_id);
// Empty when the process cannot be seen from here.
std::string ProcessName(uint32_t process_id);

// Differs after each boot. Empty if the kernel does not say.
std::string BootId();

// Nothing when the variable is unset or empty.
std::optional<std::string> Environment(const char* name);

// Raises the soft limits on open files and locked memory to the hard ones.
void RaiseLimits();
// Lets only this user write to new files, and disarms the signals that a peer or a file lease could
// otherwise kill a server with.
void PrepareToServe();
uint64_t OpenFileLimit();
// Nothing when there is no limit.
std::optional<uint64_t> LockLimit();

// Gives the system what the heap holds and does not use.
void ReturnFreeHeap();

// Marks the calling thread as bulk work, which gives way to threads that answer requests.
void RunInBackground();

// The width of the terminal on a standard stream, or nothing if it is not a terminal.
enum class Stream : uint8_t { kOutput = 1, kError = 2 };
std::optional<size_t> TerminalColumns(Stream stream);

}  // namespace weightd::os
