// Parses the command line and runs one command.
#include <CLI/CLI.hpp>
#include <exception>

#include "client/cli/commands/all.h"
#include "client/cli/terminal/output.h"
#include "common/base/duration.h"
#include "common/base/text.h"
#include "common/os/process.h"

namespace weightd::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

Result<NodeId> ParseNode(std::string_view text) {
  const std::optional<uint64_t> node = ParseNumber(text);
  if (node && *node <= INT32_MAX) return static_cast<NodeId>(*node);
  return Fail(Code::kInvalid, "{} is not the number of a NUMA node", Quoted(text));
}

size_t SkipOptions(std::span<char*> words, size_t at) {
  while (at < words.size() && words[at][0] == '-' && words[at] != std::string_view("--"))
    at += words[at] == std::string_view("--runtime-dir") ? 2 : 1;
  return at;
}

class Subcommand final : public Arguments {
 public:
  // `words` are those that the parser will get.
  Subcommand(CLI::App& app, std::span<char*>& words) : app_(app), words_(words) {}

  void Required(const char* name, std::string& value, const char* help) override {
    app_.add_option(name, value, help)->required()->check(NotEmpty)->option_text(" ");
  }
  void Required(const char* name, NumaPolicy& value, const char* help) override {
    AddParsed(name, " ", value, ParseNumaPolicy, help)->required()->check(NotEmpty);
  }
  void Required(const char* name, std::vector<std::string> choices, std::string& value,
                const char* help) override {
    app_.add_option(name, value, help)
        ->required()
        ->check(CLI::IsMember(std::move(choices)))
        ->option_text(" ");
  }
  void RequiredText(const char* name, std::string& value, const char* help) override {
    app_.add_option(name, value, help)->required()->option_text(" ");
  }
  void Optional(const char* name, std::string& value, const char* help) override {
    app_.add_option(name, value, help)->check(NotEmpty)->option_text(" ");
  }
  void Optional(const char* name, std::vector<std::string>& values, const char* help) override {
    app_.add_option(name, values, help)->check(NotEmpty)->option_text("...");
  }
  // The parser would take "[a,b]" for two words, and "-h" for ours.
  void Rest(const char* name, std::vector<std::string>& values, const char* help) override {
    Optional(name, values, help);
    const size_t command = SkipOptions(words_, 1);
    if (command >= words_.size() || words_[command] != app_.get_name()) return;
    const size_t end = std::min(SkipOptions(words_, command + 1), words_.size());
    values.assign(words_.begin() + static_cast<ptrdiff_t>(end), words_.end());
    if (!values.empty() && values.front() == "--") values.erase(values.begin());
    words_ = words_.first(end);
  }
  void Flag(const char* name, bool& value, const char* help) override {
    app_.add_flag(name, value, help);
  }
  void Option(const char* name, const char* placeholder, std::string& value,
              const char* help) override {
    Add(name, placeholder, value, help);
  }
  void Option(const char* name, const char* placeholder, int32_t& value,
              const char* help) override {
    Add(name, placeholder, value, help);
  }
  void Option(const char* name, const char* placeholder, double& value, const char* help) override {
    Add(name, placeholder, value, help);
  }
  void Option(const char* name, const char* placeholder, std::optional<std::chrono::seconds>& value,
              const char* help) override {
    AddParsed(name, placeholder, value, ParseDuration, help);
  }
  void Option(const char* name, const char* placeholder, NumaPolicy& value,
              const char* help) override {
    AddParsed(name, placeholder, value, ParseNumaPolicy, help)->check(NotEmpty);
  }
  void NodeOption(const char* name, std::optional<NodeId>& value, const char* help) override {
    AddParsed(name, "N", value, ParseNode, help);
  }
  void Option(const char* name, const char* placeholder, std::vector<std::string>& values,
              const char* help) override {
    Add(name, placeholder, values, help)->allow_extra_args(false);
  }
  void Choice(const char* name, std::vector<std::string> choices, std::string& value,
              const char* help) override {
    const std::string placeholder = CLI::detail::join(choices, "|");
    app_.add_option(name, value, help)
        ->check(CLI::IsMember(std::move(choices)))
        ->option_text(placeholder);
  }

 private:
  // An unset shell variable must not turn one model into all of them.
  static std::string NotEmpty(const std::string& text) { return text.empty() ? "is empty" : ""; }

  template <typename Value>
  CLI::Option* Add(const char* name, const char* placeholder, Value& value, const char* help) {
    return app_.add_option(name, value, help)->check(NotEmpty)->option_text(placeholder);
  }

  template <typename Value, typename Parsed>
  CLI::Option* AddParsed(const char* name, const char* placeholder, Value& value,
                         Result<Parsed> (*parse)(std::string_view), const char* help) {
    const auto take = [name, &value, parse](const std::string& text) {
      const Result<Parsed> parsed = parse(text);
      if (!parsed.ok()) throw CLI::ValidationError(name, parsed.error().message);
      value = *parsed;
    };
    return app_.add_option_function<std::string>(name, take, help)->option_text(placeholder);
  }

  CLI::App& app_;
  std::span<char*>& words_;
};

int ExitWith(std::string_view message, int exit_code) {
  Complain(message);
  return exit_code;
}

int ComplainOfUsage(const CLI::App& app, std::string_view problem) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  const std::string command = chosen.empty() ? "" : chosen.front()->get_name() + " ";
  return ExitWith(fmt::format("{}; see `weightctl {}--help`", problem, command), kBadUsage);
}

int Main(std::span<char*> words) {
  CLI::App app(kProgram.summary, kProgram.name);
  app.set_version_flag("--version", "weightctl " WEIGHTD_VERSION, kVersionHelp);
  app.require_subcommand(0, 1);
  app.footer(kProgram.details);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.get_formatter()->label("Positionals", "Arguments");

  Globals globals;
  Subcommand top(app, words);
  globals.Declare(top);
  const auto commands = AllCommands();
  for (const auto& command : commands) {
    const Help help = command->help();
    Subcommand arguments(*app.add_subcommand(help.name, help.summary)
                              ->group(help.hidden ? "" : "Commands")
                              ->footer(help.details),
                         words);
    command->Declare(arguments);
    globals.Declare(arguments);
  }

  try {
    app.parse(static_cast<int>(words.size()), words.data());
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const std::vector<std::string> unknown = app.remaining();
    if (app.get_subcommands().empty() && !unknown.empty() && !unknown.front().starts_with('-')) {
      return ComplainOfUsage(app, fmt::format("{} is not a command", Quoted(unknown.front())));
    }
    return ComplainOfUsage(app, error.what());
  }

  for (const auto& command : commands) {
    if (!app.got_subcommand(command->help().name)) continue;
    const Status status = command->Run(globals);
    return status.ok() ? 0 : ExitWith(status.error().message, kFailure);
  }
  Tell(app.help());
  return kBadUsage;
}

}  // namespace
}  // namespace weightd::cli

int main(int argc, char** argv) {
  try {
    return weightd::cli::Main(weightd::os::PrepareProgram(argc, argv));
  } catch (const std::exception& error) {
    return weightd::cli::ExitWith(error.what(), weightd::cli::kFailure);
  }
}
