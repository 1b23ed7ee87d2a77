#include <algorithm>

#include "client/cli/commands/all.h"
#include "client/cli/doctor/diagnosis.h"
#include "client/cli/terminal/output.h"
#include "client/cli/terminal/table.h"
#include "client/cli/views/describe.h"
#include "client/cli/views/json.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

constexpr const char* kDoctorDetails =
    R"(Checks the lock limit, huge pages, the store, NUMA, permissions, saved state and the models.
It changes nothing. With no daemon, it checks what one started from this shell would get.
  ok        nothing to do
  warning   it works, but is slower or less safe than it could be
  problem   something does not work, or is not safe; doctor then fails
  unknown   it cannot be seen from here

Examples:
  weightctl doctor
  weightctl doctor --json | jq -r '.findings[].remedy | select(. != "")')";

std::string FindingTable(const v1::Diagnosis& diagnosis) {
  Table table({{}, {}, {}});
  for (const v1::Finding& finding : diagnosis.findings()) {
    table.Add({EnumWord(v1::Finding::Verdict_Name(finding.verdict())), finding.topic(),
               finding.message()});
    if (!finding.remedy().empty()) table.Add({"", "", "fix: " + finding.remedy()});
  }
  return table.Render();
}

class Doctor final : public Command {
 public:
  Help help() const override {
    return {"doctor", "Check the host and the daemon, and say how to fix each fault",
            kDoctorDetails};
  }

  void Declare(Arguments& arguments) override { arguments.Flag("--json", json_, "Print JSON"); }

  Status Run(const Globals& globals) const override {
    const v1::Diagnosis diagnosis = Diagnose(GatherFacts(globals));
    TRY(Print(json_ ? JsonLine(diagnosis) : FindingTable(diagnosis)));
    if (diagnosis.ok()) return {};
    const auto problems = std::ranges::count(diagnosis.findings(), v1::Finding::VERDICT_PROBLEM,
                                             &v1::Finding::verdict);
    return Fail(Code::kSystem, "found {}", CountOf(problems, "problem"));
  }

 private:
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> DoctorCommand() { return std::make_unique<Doctor>(); }

}  // namespace weightd::cli
