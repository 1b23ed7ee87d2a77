#include "client/cli/views/outline.h"

#include <fmt/format.h>

#include <algorithm>

#include "client/cli/commands/all.h"

namespace weightd::cli {
namespace {

std::vector<std::string> SplitAt(char separator, std::string_view text) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    parts.emplace_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(text.size(), parts.back().size() + 1));
  }
  return parts;
}

class Outliner final : public Arguments {
 public:
  explicit Outliner(Outline& outline) : outline_(outline) {}

  void Required(const char* name, std::string&, const char* help) override {
    AddPositional(name, help).required = true;
  }
  void Required(const char* name, NumaPolicy&, const char* help) override {
    RequireOneOf(name, {"none", "bind:", "interleave", "split"}, help);
  }
  void Required(const char* name, std::vector<std::string> choices, std::string&,
                const char* help) override {
    RequireOneOf(name, std::move(choices), help);
  }
  void RequiredText(const char* name, std::string& value, const char* help) override {
    Required(name, value, help);
  }
  void Optional(const char* name, std::string&, const char* help) override {
    AddPositional(name, help);
  }
  void Optional(const char* name, std::vector<std::string>&, const char* help) override {
    AddPositional(name, help).repeated = true;
  }
  void Flag(const char* name, bool&, const char* help) override { AddOption(name, "", help); }
  void Option(const char* name, const char* placeholder, std::string&, const char* help) override {
    AddOption(name, placeholder, help);
  }
  void Option(const char* name, const char* placeholder, int32_t&, const char* help) override {
    AddOption(name, placeholder, help);
  }
  void Option(const char* name, const char* placeholder, double&, const char* help) override {
    AddOption(name, placeholder, help);
  }
  void Option(const char* name, const char* placeholder, std::optional<std::chrono::seconds>&,
              const char* help) override {
    AddOption(name, placeholder, help);
  }
  void Option(const char* name, const char* placeholder, NumaPolicy&, const char* help) override {
    AddOption(name, placeholder, help).suggestions = {"none", "bind:", "interleave", "split",
                                                      "replicate"};
  }
  void NodeOption(const char* name, std::optional<NodeId>&, const char* help) override {
    AddOption(name, "N", help);
  }
  void Option(const char* name, const char* placeholder, std::vector<std::string>&,
              const char* help) override {
    AddOption(name, placeholder, help).repeated = true;
  }
  void Choice(const char* name, std::vector<std::string> choices, std::string&,
              const char* help) override {
    AddOption(name, fmt::format("{}", fmt::join(choices, "|")), help);
  }

 private:
  Parameter& AddPositional(const char* name, const char* help) {
    return outline_.positionals.emplace_back(Parameter{.placeholder = name, .help = help});
  }

  void RequireOneOf(const char* name, std::vector<std::string> suggestions, const char* help) {
    Parameter& positional = AddPositional(name, help);
    positional.required = true;
    positional.suggestions = std::move(suggestions);
  }

  Parameter& AddOption(const char* names, const std::string& placeholder, const char* help) {
    Parameter option{.names = SplitAt(',', names), .placeholder = placeholder, .help = help};
    if (placeholder.find('|') != std::string::npos) {
      option.suggestions = SplitAt('|', placeholder);
      for (std::string& choice : option.suggestions) {
        if (choice.ends_with(":N")) choice.pop_back();
      }
    }
    return outline_.options.emplace_back(std::move(option));
  }

  Outline& outline_;
};

}  // namespace

Outline OutlineProgram() {
  Outline outline{kProgram};
  Outliner outliner(outline);
  Globals().Declare(outliner);
  outline.options.push_back({.names = {"-h", "--help"}, .help = "Print help and exit"});
  return outline;
}

std::vector<Outline> OutlineCommands() {
  std::vector<Outline> outlines;
  for (const auto& command : AllCommands()) {
    if (command->help().hidden) continue;
    Outliner outliner(outlines.emplace_back(Outline{command->help()}));
    command->Declare(outliner);
  }
  return outlines;
}

}  // namespace weightd::cli
