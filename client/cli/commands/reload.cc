#include <algorithm>

#include "client/cli/commands/all.h"
#include "client/cli/rpc/daemon.h"
#include "client/cli/terminal/output.h"
#include "client/cli/views/describe.h"
#include "client/cli/views/json.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

constexpr const char* kReloadDetails =
    R"(Applies the difference, and prints each change. A file with any fault changes nothing.
Returns once the file's loads are queued; `weightctl wait MODEL` waits for one.

Examples:
  weightctl reload
  weightctl reload && weightctl wait gpt2)";

// A file may have several faults, each on a line. The daemon makes its errors printable.
Error ComplainOfEachLine(const Error& error) {
  const std::string newline = Printable("\n");
  const std::string message = Printable(error.message);
  for (std::string_view rest = message; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find(newline));
    Complain(line);
    rest.remove_prefix(std::min(rest.size(), line.size() + newline.size()));
  }
  return {error.code, ""};
}

class Reload final : public Command {
 public:
  Help help() const override {
    return {"reload", "Make the daemon read its configuration file again", kReloadDetails};
  }

  void Declare(Arguments& arguments) override { arguments.Flag("--json", json_, "Print JSON"); }

  Status Run(const Globals& globals) const override {
    const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kChange));
    const Result<v1::ReloadResponse> response = daemon.Reload();
    if (!response.ok()) return ComplainOfEachLine(response.error());
    if (json_) return Print(JsonLine(*response));
    std::string changes;
    for (const std::string& change : response->changes()) changes += Printable(change) + "\n";
    TRY(Print(changes.empty() ? "Nothing changed.\n" : changes));
    for (const v1::Note& note : response->notes()) Tell(Describe(note));
    return {};
  }

 private:
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> ReloadCommand() { return std::make_unique<Reload>(); }

}  // namespace weightd::cli
