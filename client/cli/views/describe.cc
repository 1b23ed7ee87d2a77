#include "client/cli/views/describe.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "common/base/size.h"
#include "common/base/text.h"
#include "common/os/process.h"

namespace weightd::cli {

std::string Paragraphs(std::initializer_list<std::string> paragraphs) {
  std::string text;
  for (const std::string& paragraph : paragraphs) {
    if (!text.empty() && !paragraph.empty()) text += '\n';
    text += paragraph;
  }
  return text;
}

std::string Percent(uint64_t part, uint64_t whole) {
  return fmt::format("{}%", part >= whole ? 100 : 100 * part / whole);
}

std::string MarkEstimate(const std::string& figure, bool estimated) {
  return estimated ? "~" + figure : figure;
}

std::string ResidentPercent(const v1::Model& model) {
  return MarkEstimate(Percent(model.resident_bytes(), model.bytes()), model.resident_estimated());
}

std::string StateOf(const v1::Model& model) {
  if (model.pinned() && model.state() == v1::Model::STATE_SERVING) return "pinned";
  return EnumWord(v1::Model::State_Name(model.state()));
}

std::string PriorityOf(const v1::Model& model) {
  return model.priority() == INT32_MIN ? "lowest" : std::to_string(model.priority());
}

std::string VariantOptions(const v1::Model& model) {
  std::string options = model.dtype().empty() ? "" : "--dtype " + Lowercase(model.dtype());
  if (model.pad_rows()) options += " --pad-rows";
  if (model.narrow_all()) options += " --narrow-all";
  if (model.repack()) options += " --repack";
  return std::string(Trim(options));
}

bool HasClientNodes(const v1::Model& model) {
  return std::ranges::any_of(model.clients(), &v1::Client::has_node);
}

std::vector<Table::Column> ClientColumns(bool with_node) {
  std::vector<Table::Column> columns = {
      {"PID", Table::kRight}, {"USER"}, {"ATTACHED", Table::kRight}};
  if (with_node) columns.push_back({"NODE", Table::kRight});
  columns.push_back({"COMMAND"});
  return columns;
}

std::vector<std::string> ClientCells(const v1::Client& client, bool with_node) {
  std::vector<std::string> cells = {client.pid() == 0 ? "-" : std::to_string(client.pid()),
                                    os::UserName(client.uid()),
                                    Duration(client.attached_seconds())};
  if (with_node) cells.push_back(client.has_node() ? std::to_string(client.node()) : "-");
  cells.push_back(client.command());
  return cells;
}

std::string Duration(uint64_t seconds) {
  const uint64_t minutes = seconds / 60;
  const uint64_t hours = minutes / 60;
  if (minutes == 0) return fmt::format("{}s", seconds);
  if (hours == 0) return fmt::format("{}m{:02}s", minutes, seconds % 60);
  if (hours < 24) return fmt::format("{}h{:02}m", hours, minutes % 60);
  return fmt::format("{}d{:02}h", hours / 24, hours % 24);
}

std::string EnumWord(std::string_view value_name) {
  if (value_name.empty()) return "unknown";  // A value from a newer daemon.
  std::string word = Lowercase(value_name.substr(value_name.find('_') + 1));
  std::ranges::replace(word, '_', '-');
  return word;
}

std::string Describe(v1::Backing backing) { return EnumWord(v1::Backing_Name(backing)); }

std::string Describe(const v1::Source& source) {
  std::string text = source.location();
  if (!source.variant().empty()) text += fmt::format(" (variant {})", source.variant());
  for (const std::string& glob : source.exclude()) text += fmt::format(" (without {})", glob);
  if (source.raw()) text += " (raw)";
  return text;
}

std::string Describe(const v1::Progress& progress) {
  if (progress.stage() == v1::Progress::STAGE_QUEUED) return "queued";
  if (progress.total_bytes() == 0) return "inspecting";
  return fmt::format("{}{} of {}", progress.stage() == v1::Progress::STAGE_MOVING ? "moving " : "",
                     Percent(progress.done_bytes(), progress.total_bytes()),
                     FormatSize(progress.total_bytes()));
}

std::string Describe(v1::Reason reason) {
  switch (reason) {
    case v1::REASON_HOT:
      return "kept, guaranteed: it holds a hot tensor";
    case v1::REASON_PINNED:
      return "kept, guaranteed: the model is pinned";
    case v1::REASON_COPY:
      return "kept: a copy is in memory whole, or not at all";
    case v1::REASON_HEAT:
      return "kept: it is used more than other segments";
    case v1::REASON_ROOM:
      return "kept: the budget has room for it";
    case v1::REASON_BUDGET:
      return "not kept: the budget goes to others with as good a claim";
    case v1::REASON_PRESSURE:
      return "not kept: the host is short of memory";
    case v1::REASON_STALE:
      return "not kept: its file was overwritten, or cannot be read";
    default:
      return "for a reason that this weightctl does not know";
  }
}

std::string Describe(const v1::Pressure& pressure) {
  std::string state = pressure.available_bytes() < pressure.floor_bytes() ? "high" : "none";
  if (pressure.withheld_bytes() != 0) {
    state = fmt::format("{} of the budget withheld", FormatSize(pressure.withheld_bytes()));
  }
  return fmt::format("Pressure: {} ({} available, floor {})\n", state,
                     FormatSize(pressure.available_bytes()), FormatSize(pressure.floor_bytes()));
}

std::string Describe(const v1::Note& note, std::string_view models) {
  std::string text = "note";
  if (!models.empty()) text += fmt::format(" on {}", Printable(models));
  text += fmt::format(": {}\n", Printable(note.message()));
  if (!note.remedy().empty()) text += fmt::format("  remedy: {}\n", Printable(note.remedy()));
  return text;
}

std::vector<Concern> ConcernsOf(const v1::GetStatusResponse& status) {
  std::map<std::pair<std::string, std::string>, Concern> by_remedy;
  for (const v1::Model& model : status.models()) {
    for (const v1::Note& note : model.notes()) {
      if (note.remedy().empty()) continue;
      Concern& concern = by_remedy[{note.topic(), note.remedy()}];
      if (concern.note == nullptr) concern.note = &note;
      concern.models.push_back(model.name());
    }
  }
  std::vector<Concern> concerns;
  concerns.reserve(by_remedy.size());
  for (auto& [key, concern] : by_remedy) concerns.push_back(std::move(concern));
  return concerns;
}

}  // namespace weightd::cli
