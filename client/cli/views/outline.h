// What a command declares, as data. Completion and the manual come from it, so neither goes stale.
#pragma once

#include <string>
#include <vector>

#include "client/cli/command.h"

namespace weightd::cli {

struct Parameter {
  std::vector<std::string> names;  // "-q" and "--quiet". None for an argument given by position.
  std::string placeholder;         // For its value: "MODEL", "auto|map|copy". Empty for a flag.
  std::string help;
  std::vector<std::string> suggestions;  // Values that it takes, and maybe not all of them.
  bool required = false;
  bool repeated = false;
};

struct Outline {
  Help help;
  std::vector<Parameter> positionals;
  std::vector<Parameter> options;
};

// The program itself, with the options that every command takes.
Outline OutlineProgram();

// The commands that --help lists, each with its own options only.
std::vector<Outline> OutlineCommands();

}  // namespace weightd::cli
