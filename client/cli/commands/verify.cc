#include <algorithm>

#include "client/cli/commands/all.h"
#include "client/cli/rpc/daemon.h"
#include "client/cli/terminal/output.h"
#include "client/cli/terminal/progress_bar.h"
#include "client/cli/terminal/table.h"
#include "client/cli/views/describe.h"
#include "client/cli/views/json.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

using File = v1::Verification::File;

constexpr const char* kVerifyDetails = R"(Compares every byte that is served, file by file, with
  SOURCE   the file that it was loaded from, on its drive
  DIGEST   the SHA-256 that a Hugging Face or Ollama cache records
Fails if either differs, or if neither is available.

Examples:
  weightctl verify gpt2
  weightctl verify gpt2 --json | jq -r '.files[].sha256')";

std::string FileTable(const v1::Verification& result) {
  const auto word = [](v1::Verification::Outcome outcome) {
    return EnumWord(v1::Verification::Outcome_Name(outcome));
  };
  Table table({{"FILE"}, {"SOURCE"}, {"DIGEST"}, {"SHA-256"}});
  for (const File& file : result.files()) {
    table.Add({file.name(), word(file.source()), word(file.digest()), file.sha256()});
  }
  return table.Render();
}

// One fault is told in full: those of a model's other files mostly have the same remedy.
Error FailureOf(std::string_view model, const v1::Verification& result) {
  const auto faulty = [](const File& file) { return !file.fault().empty(); };
  std::string message = fmt::format("{} failed verification", Quoted(model));
  const auto count = std::ranges::count_if(result.files(), faulty);
  if (count > 1) message += fmt::format(" in {} files (--json has every fault)", count);
  if (count > 0) message += ": " + std::ranges::find_if(result.files(), faulty)->fault();
  return {Code::kBadFile, message};
}

class Verify final : public Command {
 public:
  Help help() const override {
    return {"verify", "Compare a model with its source and its recorded SHA-256", kVerifyDetails};
  }

  void Declare(Arguments& arguments) override {
    arguments.Required("MODEL", model_, "The model's name");
    arguments.Flag("--json", json_, "Print JSON");
  }

  Status Run(const Globals& globals) const override {
    const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kChange));
    const v1::Verification result = TRY(Await(daemon));
    TRY(Print(json_ ? JsonLine(result) : FileTable(result)));
    if (!result.ok()) return FailureOf(model_, result);
    if (json_) return {};
    return Print(fmt::format("\nVerified {}: {}\n", Printable(model_),
                             CountOf(result.files_size(), "file")));
  }

 private:
  Result<v1::Verification> Await(const Daemon& daemon) const {
    ProgressBar bar;
    return daemon.Verify(model_, [&](const v1::Progress& progress) {
      bar.Update("verifying", progress.done_bytes(), progress.total_bytes());
      return Status();
    });
  }

  std::string model_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> VerifyCommand() { return std::make_unique<Verify>(); }

}  // namespace weightd::cli
