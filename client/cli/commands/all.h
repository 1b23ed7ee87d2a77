#pragma once

#include <array>
#include <memory>

#include "client/cli/command.h"

namespace weightd::cli {

inline constexpr Help kProgram = {"weightctl",
                                  "Loads and inspects the models that weightd keeps warm.",
                                  R"(Examples:
  weightctl run llama-server ...   run an engine whose workers share one copy
  weightctl load ./models/gpt2     warm a model, and name it after its folder
  weightctl status                 see what is loaded, and who uses it
  weightctl top                    watch what is in memory, live
  weightctl tensors gpt2 'h.0.*'   list some of its tensors
  weightctl inspect model.gguf     look inside a file, without a daemon
  weightctl doctor                 find what is set up wrong, and how to fix it
  weightctl load --help            learn more about a command)"};
inline constexpr const char* kVersionHelp = "Print the version and exit";

std::unique_ptr<Command> RunCommand();
std::unique_ptr<Command> LoadCommand();
std::unique_ptr<Command> UnloadCommand();
std::unique_ptr<Command> WaitCommand();
std::unique_ptr<Command> ReloadCommand();
std::unique_ptr<Command> StatusCommand();
std::unique_ptr<Command> TopCommand();
std::unique_ptr<Command> WhoCommand();
std::unique_ptr<Command> PrefetchCommand();
std::unique_ptr<Command> EvictCommand();
std::unique_ptr<Command> PinCommand();
std::unique_ptr<Command> UnpinCommand();
std::unique_ptr<Command> MoveCommand();
std::unique_ptr<Command> SegmentsCommand();
std::unique_ptr<Command> TensorsCommand();
std::unique_ptr<Command> MetadataCommand();
std::unique_ptr<Command> StatsCommand();
std::unique_ptr<Command> VerifyCommand();
std::unique_ptr<Command> CatCommand();
std::unique_ptr<Command> PathCommand();
std::unique_ptr<Command> ExportCommand();
std::unique_ptr<Command> WatchCommand();
std::unique_ptr<Command> InspectCommand();
std::unique_ptr<Command> ProbeCommand();
std::unique_ptr<Command> DoctorCommand();
std::unique_ptr<Command> CompletionCommand();
std::unique_ptr<Command> CompleteCommand();
std::unique_ptr<Command> ManualCommand();

// In the order that --help lists them.
inline auto AllCommands() {
  return std::array{RunCommand(),      LoadCommand(),       UnloadCommand(),   WaitCommand(),
                    ReloadCommand(),   StatusCommand(),     TopCommand(),      WhoCommand(),
                    PrefetchCommand(), EvictCommand(),      PinCommand(),      UnpinCommand(),
                    MoveCommand(),     SegmentsCommand(),   TensorsCommand(),  MetadataCommand(),
                    StatsCommand(),    VerifyCommand(),     CatCommand(),      PathCommand(),
                    ExportCommand(),   WatchCommand(),      InspectCommand(),  ProbeCommand(),
                    DoctorCommand(),   CompletionCommand(), CompleteCommand(), ManualCommand()};
}

}  // namespace weightd::cli
