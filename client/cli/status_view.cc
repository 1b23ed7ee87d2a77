#include "client/cli/status_view.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "client/cli/describe.h"
#include "client/cli/table.h"
#include "common/base/size.h"
#include "common/base/text.h"
#include "common/os/process.h"

namespace weightd::cli {
namespace {

using Models = google::protobuf::RepeatedPtrField<v1::Model>;

// The end of a file fills no huge page, so it is not held against a model that lacks nothing else.
std::string HugePercent(const v1::Model& model) {
  const uint64_t huge = model.huge_page_bytes();
  const bool only_ends_are_small =
      huge != 0 && SubtractOrZero(model.bytes(), huge) < model.file_count() * 2 * kMiB &&
      std::ranges::none_of(
          model.notes(), [](const v1::Note& note) { return note.topic() == "huge-pages"; });
  return Percent(huge, only_ends_are_small ? huge : model.bytes());
}

std::string ModelTable(const char* heading, const Models& models) {
  if (models.empty()) return "";
  Table table({{heading},
               {"BACKING"},
               {"TENSORS", Table::kRight},
               {"SIZE", Table::kRight},
               {"RESIDENT", Table::kRight},
               {"LOCKED", Table::kRight},
               {"HUGE", Table::kRight},
               {"CLIENTS", Table::kRight}});
  for (const v1::Model& model : models) {
    table.Add({model.name(), Describe(model.backing()), std::to_string(model.tensor_count()),
               FormatSize(model.bytes()), Percent(model.resident_bytes(), model.bytes()),
               Percent(model.locked_bytes(), model.bytes()), HugePercent(model),
               std::to_string(model.clients_size())});
  }
  return table.Render();
}

std::string RetiredTable(const v1::GetStatusResponse& status) {
  if (status.retired().empty()) return "";
  return ModelTable("RETIRED", status.retired()) +
         "A retired model keeps its memory until its last user is gone.\n";
}

std::string LoadingTable(const v1::GetStatusResponse& status) {
  if (status.loading().empty()) return "";
  Table table({{"LOADING"}, {"PROGRESS"}, {"SOURCE"}});
  for (const v1::PendingLoad& load : status.loading()) {
    const uint64_t total = load.progress().total_bytes();
    table.Add({load.name().empty() ? "-" : load.name(),
               total == 0 ? "inspecting"
                          : fmt::format("{} of {}", Percent(load.progress().done_bytes(), total),
                                        FormatSize(total)),
               Describe(load.source())});
  }
  return table.Render();
}

// A host that lacks something gives every model the same note, which is worth saying once.
std::string Remedies(const Models& models) {
  struct Concern {
    const v1::Note* note = nullptr;
    std::vector<std::string> models;
  };
  std::map<std::pair<std::string, std::string>, Concern> concerns;
  for (const v1::Model& model : models) {
    for (const v1::Note& note : model.notes()) {
      if (note.remedy().empty()) continue;
      Concern& concern = concerns[{note.topic(), note.remedy()}];
      if (concern.note == nullptr) concern.note = &note;
      concern.models.push_back(model.name());
    }
  }
  std::string text;
  for (const auto& [key, concern] : concerns) {
    // The message may hold figures, which are those of the model that is named.
    text += Describe(*concern.note, ListOf(concern.models, 1));
  }
  return text;
}

std::string FactTable(const v1::Model& model) {
  const auto share = [&](uint64_t bytes) {
    return fmt::format("{} ({})", FormatSize(bytes), Percent(bytes, model.bytes()));
  };
  Table table({{}, {}});
  table.Add({"Name", model.name()});
  table.Add({"Version", model.version()});
  table.Add({"Source", Describe(model.source())});
  table.Add({"Path", model.path()});
  table.Add({"Format",
             fmt::format("{}, {} in {}", model.format(), CountOf(model.tensor_count(), "tensor"),
                         CountOf(model.file_count(), "file"))});
  table.Add({"Backing", fmt::format("{} ({})", Describe(model.backing()), model.backing_reason())});
  table.Add({"Size", FormatSize(model.bytes())});
  table.Add({"Resident", share(model.resident_bytes())});
  table.Add({"Locked", share(model.locked_bytes())});
  table.Add({"Huge pages",
             fmt::format("{} ({})", FormatSize(model.huge_page_bytes()), HugePercent(model))});
  table.Add({"Clients", std::to_string(model.clients_size())});
  return table.Render();
}

std::string ClientTable(const v1::Model& model) {
  if (model.clients().empty()) return "";
  Table table({{"PID", Table::kRight}, {"USER"}, {"ATTACHED", Table::kRight}, {"COMMAND"}});
  for (const v1::Client& client : model.clients()) {
    table.Add({client.pid() == 0 ? "-" : std::to_string(client.pid()), os::UserName(client.uid()),
               Duration(client.attached_seconds()), client.command()});
  }
  return table.Render();
}

}  // namespace

std::string Overview(const v1::GetStatusResponse& status) {
  return Paragraphs({status.models().empty()
                         ? "No models are loaded. Load one with `weightctl load SOURCE`.\n"
                         : ModelTable("NAME", status.models()),
                     LoadingTable(status), RetiredTable(status),
                     fmt::format("Budget: {} of {} used\n", FormatSize(status.used_bytes()),
                                 FormatSize(status.budget_bytes())),
                     Remedies(status.models())});
}

std::string Details(const v1::GetStatusResponse& status) {
  std::string text;
  for (const v1::Model& model : status.models()) {
    std::string notes;
    for (const v1::Note& note : model.notes()) notes += Describe(note);
    text = Paragraphs({text, FactTable(model), ClientTable(model), notes});
  }
  return Paragraphs({text, LoadingTable(status), RetiredTable(status)});
}

}  // namespace weightd::cli
