#include <fmt/format.h>

#include "client/cli/commands/all.h"
#include "client/cli/terminal/output.h"
#include "client/cli/terminal/screen.h"
#include "client/cli/views/outline.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

constexpr std::string_view kManualHead = R"(.TH WEIGHTCTL 1 "" "weightd )" WEIGHTD_VERSION
                                         R"(" "User Commands"
.nh
.ad l
.SH NAME
weightctl \- load and inspect the models that weightd keeps warm
.SH SYNOPSIS
\fBweightctl\fR \fICOMMAND\fR [\fIOPTION\fR...] [\fIARGUMENT\fR...]
.br
\fBweightctl \-\-version\fR
.SH DESCRIPTION
)";

constexpr std::string_view kManualTail = R"(.SH ENVIRONMENT
.TP
.B WEIGHTD_RUNTIME_DIR
The daemon's runtime folder.
Without it, weightctl tries your own daemon and then the system's, in
.IR /run/weightd .
.TP
.B NO_COLOR
When set, nothing is coloured.
.SH EXIT STATUS
0 for success, 1 for a failure and 2 for a wrong command line.
.SH SEE ALSO
.BR weightd (8)
)";

// So that a command can be copied from the page, and no line is taken for a request.
std::string Roff(std::string_view text) {
  std::string roff = text.starts_with('.') ? R"(\&)" : "";
  for (const char c : text) {
    switch (c) {
      case '\\':
        roff += R"(\e)";
        break;
      case '-':
        roff += R"(\-)";
        break;
      case '\'':
        roff += R"(\(aq)";
        break;
      case '`':
        roff += R"(\(ga)";
        break;
      case '~':
        roff += R"(\(ti)";
        break;
      default:
        roff += c;
    }
  }
  return roff;
}

// Prose is filled. Indented lines are tables and examples, and stay as they are.
std::string RoffDetails(std::string_view details) {
  std::string roff = ".PP\n";
  bool verbatim = false;
  for (const std::string_view line : Lines(details)) {
    if (line.starts_with(' ') != verbatim) {
      verbatim = !verbatim;
      roff += verbatim ? ".nf\n" : ".fi\n";
    }
    roff += (line.empty() ? ".PP" : Roff(line)) + "\n";
  }
  return verbatim ? roff + ".fi\n" : roff;
}

std::string RoffParameters(const std::vector<Parameter>& parameters) {
  std::string roff;
  for (const Parameter& parameter : parameters) {
    std::string tag;
    for (const std::string& name : parameter.names) {
      tag += fmt::format(R"({}\fB{}\fR)", tag.empty() ? "" : ", ", Roff(name));
    }
    if (!parameter.placeholder.empty()) tag += fmt::format(R"( \fI{}\fR)", parameter.placeholder);
    roff += fmt::format(".TP\n{}\n{}.\n", Trim(tag), Roff(parameter.help));
  }
  return roff;
}

std::string RoffCommand(const Outline& command) {
  std::string usage = fmt::format(R"(\fBweightctl {}\fR)", command.help.name);
  if (!command.options.empty()) usage += R"( [\fIOPTION\fR...])";
  for (const Parameter& positional : command.positionals) {
    const std::string word =
        fmt::format(R"(\fI{}\fR{})", positional.placeholder, positional.repeated ? "..." : "");
    usage += positional.required ? " " + word : " [" + word + "]";
  }
  return fmt::format(".SS {}\n{}\n.PP\n{}.\n{}{}{}", command.help.name, usage,
                     Roff(command.help.summary), RoffParameters(command.positionals),
                     RoffParameters(command.options), RoffDetails(command.help.details));
}

class Manual final : public Command {
 public:
  Help help() const override {
    return {"manual", "Print the manual page, in roff", "Example:\n  weightctl manual | man -l -",
            /*hidden=*/true};
  }

  void Declare(Arguments&) override {}

  Status Run(const Globals&) const override {
    const Outline program = OutlineProgram();
    std::string page =
        fmt::format("{}{}\n{}.SH OPTIONS\nEvery command takes these.\n{}.SH COMMANDS\n",
                    kManualHead, Roff(program.help.summary), RoffDetails(program.help.details),
                    RoffParameters(program.options));
    for (const Outline& command : OutlineCommands()) page += RoffCommand(command);
    return Print(page.append(kManualTail));
  }
};

}  // namespace

std::unique_ptr<Command> ManualCommand() { return std::make_unique<Manual>(); }

}  // namespace weightd::cli
