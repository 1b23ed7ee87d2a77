// What a command is. To add one, write a file in commands/ and list it in commands/all.h.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/numa_policy.h"
#include "common/base/result.h"

namespace weightd::cli {

// Where a command declares its arguments; parsing fills in the variables. This keeps the parser's
// header, which is slow to compile, out of every command.
//
// Shells complete a value by its name or placeholder, if that is MODEL, SOURCE, DIR, DEST or a|b.
class Arguments {
 public:
  virtual ~Arguments() = default;

  virtual void Required(const char* name, std::string& value, const char* help) = 0;
  virtual void Required(const char* name, NumaPolicy& value, const char* help) = 0;
  virtual void Required(const char* name, std::vector<std::string> choices, std::string& value,
                        const char* help) = 0;
  // The only kind whose value may be empty, as a name in a file can be.
  virtual void RequiredText(const char* name, std::string& value, const char* help) = 0;
  virtual void Optional(const char* name, std::string& value, const char* help) = 0;
  // Takes all the words that are left.
  virtual void Optional(const char* name, std::vector<std::string>& values, const char* help) = 0;
  // Takes the first word that is no option of ours, or follows --, and all after it, as they are.
  virtual void Rest(const char* name, std::vector<std::string>& values, const char* help) {
    Optional(name, values, help);
  }
  virtual void Flag(const char* name, bool& value, const char* help) = 0;
  virtual void Option(const char* name, const char* placeholder, std::string& value,
                      const char* help) = 0;
  virtual void Option(const char* name, const char* placeholder, int32_t& value,
                      const char* help) = 0;
  virtual void Option(const char* name, const char* placeholder, double& value,
                      const char* help) = 0;
  virtual void Option(const char* name, const char* placeholder,
                      std::optional<std::chrono::seconds>& value, const char* help) = 0;
  virtual void Option(const char* name, const char* placeholder, NumaPolicy& value,
                      const char* help) = 0;
  // Takes the number of a NUMA node.
  virtual void NodeOption(const char* name, std::optional<NodeId>& value, const char* help) = 0;
  // May be repeated, with one value each time.
  virtual void Option(const char* name, const char* placeholder, std::vector<std::string>& values,
                      const char* help) = 0;
  virtual void Choice(const char* name, std::vector<std::string> choices, std::string& value,
                      const char* help) = 0;
};

// The options that every command takes.
struct Globals {
  std::string runtime_dir;  // Empty to search as the client library does.

  void Declare(Arguments& arguments) {
    arguments.Option("--runtime-dir", "DIR", runtime_dir,
                     "The daemon's runtime folder; overrides WEIGHTD_RUNTIME_DIR");
  }
};

struct Help {
  const char* name;
  const char* summary;
  const char* details;  // Shown after the options; ends with examples.
  bool hidden = false;  // From --help, the manual and completion.
};

class Command {
 public:
  virtual ~Command() = default;

  virtual Help help() const = 0;
  virtual void Declare(Arguments& arguments) = 0;
  // An error with an empty message fails the program in silence.
  virtual Status Run(const Globals& globals) const = 0;
};

}  // namespace weightd::cli
