#include "client/cli/views/who_view.h"

#include <fmt/core.h>

#include "client/cli/terminal/screen.h"
#include "client/cli/terminal/table.h"
#include "client/cli/views/describe.h"
#include "common/base/size.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

constexpr size_t kWhoCommandColumns = 48;

std::string ShortCommand(const std::string& command) {
  std::string text = Printable(command);
  if (DisplayWidth(text) <= kWhoCommandColumns) return text;
  return Clip(text, kWhoCommandColumns - 3, /*unicode=*/true) + "...";
}

std::string AttachedWord(const v1::MappingProcess& process) {
  if (!process.has_attached()) return "?";
  return process.attached() ? "yes" : "no";
}

std::string MapperTable(const v1::ModelUsers& users) {
  if (users.processes().empty()) return "";
  Table table({{"PID", Table::kRight},
               {"USER"},
               {"ATTACHED"},
               {"MAPPED", Table::kRight},
               {"SHARED", Table::kRight},
               {"HUGE", Table::kRight},
               {"PRIVATE", Table::kRight},
               {"OTHER", Table::kRight},
               {"SHARES"},
               {"COMMAND"}});
  for (const v1::MappingProcess& process : users.processes()) {
    table.Add({std::to_string(process.pid()), process.user(), AttachedWord(process),
               FormatSize(process.mapped_bytes()), FormatSize(process.shared_bytes()),
               FormatSize(process.huge_mapped_bytes()), FormatSize(process.private_bytes()),
               FormatSize(process.other_anonymous_bytes()), process.shares() ? "yes" : "no",
               ShortCommand(process.command())});
  }
  return table.Render();
}

std::string MapperTotal(const v1::ModelUsers& users) {
  const std::string name = Printable(users.name());
  if (users.processes().empty()) return fmt::format("No visible process maps {}.\n", name);
  uint64_t copied = 0;
  uint64_t other = 0;
  for (const v1::MappingProcess& process : users.processes()) {
    copied += process.private_bytes();
    other += process.other_anonymous_bytes();
  }
  return fmt::format("{} {} {} ({}), with {} copied on write and {} of other memory.\n",
                     users.processes_size(),
                     users.processes_size() == 1 ? "process maps" : "processes map", name,
                     FormatSize(users.bytes()), FormatSize(copied), FormatSize(other));
}

std::string UnseenClientTable(const v1::ModelUsers& users) {
  if (users.unseen_clients().empty()) return "";
  Table table(ClientColumns(/*with_node=*/false));
  for (const v1::Client& client : users.unseen_clients()) {
    table.Add(ClientCells(client, /*with_node=*/false));
  }
  return "Attached, but not found among the processes that map it:\n" + table.Render();
}

}  // namespace

std::string WhoView(const v1::ModelUsers& users) {
  std::string notes;
  for (const v1::Note& note : users.notes()) notes += Describe(note);
  return Paragraphs({MapperTable(users), MapperTotal(users), UnseenClientTable(users), notes});
}

}  // namespace weightd::cli
