#include "client/cli/commands/all.h"
#include "client/cli/rpc/daemon.h"
#include "client/cli/terminal/output.h"
#include "client/cli/terminal/progress_bar.h"
#include "client/cli/terminal/table.h"
#include "client/cli/views/describe.h"
#include "client/cli/views/json.h"
#include "common/base/size.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

using Stay = v1::MoveResult::Stay;

constexpr const char* kMoveDetails =
    R"(Gives the model another policy, and migrates its pages while clients read them.
Fails if any page stayed on the wrong node; running it again retries those.
Ctrl-C leaves the new policy in force. Only `load` makes or drops replicas.

Examples:
  weightctl move gpt2 bind:1
  weightctl move gpt2 interleave:0,2-3 --json)";

std::string WhyItStayed(Stay::Cause cause) {
  switch (cause) {
    case Stay::CAUSE_BUSY:
      return "stayed: busy";
    case Stay::CAUSE_SHARED:
      return "stayed: mapped by another process";
    case Stay::CAUSE_NO_ROOM:
      return "stayed: no room on the node";
    default:
      return "stayed";
  }
}

std::string OutcomeTable(const v1::MoveResult& result) {
  Table table({{"PAGES", Table::kRight}, {"SIZE", Table::kRight}, {"OUTCOME"}});
  const auto add = [&](uint64_t pages, const std::string& outcome) {
    table.Add({std::to_string(pages), FormatSize(pages * result.page_bytes()), outcome});
  };
  add(result.moved_pages(), "moved");
  add(result.in_place_pages(), "already in place");
  add(result.absent_pages(), "not in memory");
  if (result.stays().empty()) add(result.stayed_pages(), "stayed");
  for (const Stay& stay : result.stays()) add(stay.pages(), WhyItStayed(stay.cause()));
  return table.Render();
}

class Move final : public Command {
 public:
  Help help() const override { return {"move", "Move a model to other NUMA nodes", kMoveDetails}; }

  void Declare(Arguments& arguments) override {
    arguments.Required("MODEL", model_, "The model's name");
    arguments.Required("POLICY", policy_, "none, bind:N, interleave or split, as in `load --numa`");
    arguments.Flag("--json", json_, "Print JSON");
  }

  Status Run(const Globals& globals) const override {
    const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kChange));
    const v1::MoveResult result = TRY(Await(daemon));
    TRY(Print(json_ ? JsonLine(result)
                    : fmt::format("The policy of {} is now {}\n\n{}", Printable(model_),
                                  Printable(result.numa()), OutcomeTable(result))));
    for (const v1::Note& note : result.notes()) Tell(Describe(note));
    if (result.stayed_pages() == 0) return {};
    return Fail(Code::kSystem, "{} of {} stayed on the wrong node; the same command tries again",
                CountOf(result.stayed_pages(), "page"), Quoted(model_));
  }

 private:
  Result<v1::MoveResult> Await(const Daemon& daemon) const {
    ProgressBar bar;
    return daemon.Move(model_, policy_, [&](const v1::Progress& progress) {
      bar.Update(EnumWord(v1::Progress::Stage_Name(progress.stage())), progress.done_bytes(),
                 progress.total_bytes());
      return Status();
    });
  }

  std::string model_;
  NumaPolicy policy_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> MoveCommand() { return std::make_unique<Move>(); }

}  // namespace weightd::cli
