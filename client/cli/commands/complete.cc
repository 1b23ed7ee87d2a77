#include <algorithm>
#include <chrono>
#include <map>

#include "client/cli/commands/all.h"
#include "client/cli/rpc/daemon.h"
#include "client/cli/terminal/output.h"
#include "client/cli/views/describe.h"
#include "client/cli/views/outline.h"
#include "common/base/text.h"
#include "common/os/locate.h"

namespace weightd::cli {
namespace {

constexpr const char* kCompleteDetails =
    R"(For the scripts of `weightctl completion`. The first line is "words", "files" or
"folders", a tab, and the word under the cursor. Each other line is a word that may replace
that one, a tab, and what it means.

Example:
  weightctl complete 'weightctl load --b')";

// Someone is waiting at the keyboard.
constexpr std::chrono::seconds kLongestLookUp(2);

using Candidates = std::map<std::string, std::string>;  // Each word, and what it means.

// Takes quotes and backslashes away, as a shell does. The last word is the unfinished one.
std::vector<std::string> SplitLine(std::string_view line) {
  std::vector<std::string> words(1);
  char quote = 0;
  bool escaped = false;
  for (const char c : line) {
    const bool literal = std::exchange(escaped, false);
    const bool bare = !literal && quote == 0;
    if (!literal && c == '\\' && quote != '\'') {
      escaped = true;
    } else if (bare ? c == '"' || c == '\'' : !literal && c == quote) {
      quote = bare ? c : '\0';
    } else if (!bare || (c != ' ' && c != '\t' && c != '\n')) {
      words.back() += c;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

// None unless a daemon answers: the middle of a command line is no place for an error.
Candidates ModelNames(const Globals& globals) {
  const Result<Daemon> daemon =
      Daemon::Connect(globals, Daemon::Intent::kRead, os::Deadline::clock::now() + kLongestLookUp);
  const Result<v1::GetStatusResponse> status = daemon.ok() ? daemon->GetStatus("") : daemon.error();
  Candidates names;
  if (!status.ok()) return names;
  for (const v1::Model& model : status->models()) names.emplace(model.name(), StateOf(model));
  for (const v1::PendingLoad& load : status->loading()) names.emplace(load.name(), "loading");
  for (const v1::FailedLoad& load : status->failed()) names.emplace(load.name(), "failed");
  names.erase("");
  return names;
}

// Follows a command line word by word, as the parser would, to know what may come next.
class Completer {
 public:
  void Pass(const std::string& word) {
    if (awaited_ != nullptr) {
      TakeValue(*std::exchange(awaited_, nullptr), word);
    } else if (word == "--" && !options_ended_) {
      options_ended_ = true;
    } else if (IsOption(word)) {
      const size_t equals = word.find('=');
      const Parameter* option = FindOption(word.substr(0, equals));
      if (option == nullptr || option->placeholder.empty()) return;
      if (equals == std::string::npos) {
        awaited_ = option;
      } else {
        TakeValue(*option, word.substr(equals + 1));
      }
    } else if (command_ == nullptr) {
      const auto found =
          std::ranges::find(commands_, word, [](const Outline& each) { return each.help.name; });
      command_ = found != commands_.end() ? &*found : &unknown_;
    } else {
      ++position_;
    }
  }

  std::string Answer(const std::string& typed) const {
    if (awaited_ != nullptr) return Values(awaited_, "", typed);
    if (IsOption(typed)) {
      const size_t equals = typed.find('=');
      if (equals == std::string::npos) return Matching(OptionNames(), "", typed);
      return Values(FindOption(typed.substr(0, equals)), typed.substr(0, equals + 1), typed);
    }
    if (command_ != nullptr) return Values(NextPositional(), "", typed);
    Candidates names;
    for (const Outline& command : commands_) names[command.help.name] = command.help.summary;
    return Matching(names, "", typed);
  }

 private:
  static std::string Matching(const Candidates& candidates, const std::string& prefix,
                              const std::string& typed, std::string_view kind = "words") {
    std::string answer = fmt::format("{}\t{}\n", kind, Printable(typed));
    for (const auto& [candidate, meaning] : candidates) {
      const std::string word = prefix + candidate;
      if (word.starts_with(typed)) answer += fmt::format("{}\t{}\n", Printable(word), meaning);
    }
    return answer;
  }

  std::string Values(const Parameter* parameter, const std::string& prefix,
                     const std::string& typed) const {
    if (parameter == nullptr) return Matching({}, prefix, typed);
    const std::string& kind = parameter->placeholder;
    if (kind == "MODEL") return Matching(ModelNames(globals_), prefix, typed);
    if (kind == "SOURCE") return Matching({}, prefix, typed, "files");
    if (kind == "DIR" || kind == "DEST") return Matching({}, prefix, typed, "folders");
    Candidates values;
    for (const std::string& value : parameter->suggestions) values.emplace(value, "");
    return Matching(values, prefix, typed);
  }

  bool IsOption(std::string_view word) const { return !options_ended_ && word.starts_with('-'); }

  std::vector<const Parameter*> Options() const {
    std::vector<const Parameter*> options;
    for (const Outline* outline : {&program_, command_ != nullptr ? command_ : &unknown_}) {
      for (const Parameter& option : outline->options) options.push_back(&option);
    }
    return options;
  }

  const Parameter* FindOption(const std::string& name) const {
    for (const Parameter* option : Options()) {
      if (std::ranges::count(option->names, name) != 0) return option;
    }
    return nullptr;
  }

  Candidates OptionNames() const {
    Candidates names;
    if (command_ == nullptr) names["--version"] = kVersionHelp;
    for (const Parameter* option : Options()) names[option->names.back()] = option->help;
    return names;
  }

  const Parameter* NextPositional() const {
    const std::vector<Parameter>& positionals = command_->positionals;
    if (position_ < positionals.size()) return &positionals[position_];
    return !positionals.empty() && positionals.back().repeated ? &positionals.back() : nullptr;
  }

  void TakeValue(const Parameter& option, const std::string& value) {
    if (option.names.back() != "--runtime-dir") return;
    const Result<std::string> folder = os::AbsolutePath(value);  // The shell has yet to expand ~.
    if (folder.ok()) globals_.runtime_dir = *folder;
  }

  const Outline program_ = OutlineProgram();
  const std::vector<Outline> commands_ = OutlineCommands();
  const Outline unknown_{};
  Globals globals_;
  const Outline* command_ = nullptr;
  const Parameter* awaited_ = nullptr;  // The option whose value comes next.
  size_t position_ = 0;
  bool options_ended_ = false;
};

class Complete final : public Command {
 public:
  Help help() const override {
    return {"complete", "List the words that may come next", kCompleteDetails, /*hidden=*/true};
  }

  void Declare(Arguments& arguments) override {
    arguments.Required("LINE", line_, "A command line, up to the cursor");
  }

  Status Run(const Globals&) const override {
    const std::vector<std::string> words = SplitLine(line_);
    Completer completer;
    for (size_t i = 1; i + 1 < words.size(); ++i) completer.Pass(words[i]);
    return Print(completer.Answer(words.back()));
  }

 private:
  std::string line_;
};

}  // namespace

std::unique_ptr<Command> CompleteCommand() { return std::make_unique<Complete>(); }

}  // namespace weightd::cli
