// The words that several commands use for the parts of a model.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "client/cli/terminal/table.h"
#include "weightd/v1/service.pb.h"

namespace weightd::cli {

// The model, load or failure of that name, or null.
template <typename Message>
const Message* FindNamed(const google::protobuf::RepeatedPtrField<Message>& messages,
                         std::string_view name) {
  const auto found = std::find_if(messages.begin(), messages.end(),
                                  [&](const Message& message) { return message.name() == name; });
  return found != messages.end() ? &*found : nullptr;
}

// Joins those that are not empty with blank lines.
std::string Paragraphs(std::initializer_list<std::string> paragraphs);

// Rounds down, so that "100%" means all of it.
std::string Percent(uint64_t part, uint64_t whole);

// "~40%" for an estimate.
std::string MarkEstimate(const std::string& figure, bool estimated);
std::string ResidentPercent(const v1::Model& model);

// "serving", "pinned" or "evicted".
std::string StateOf(const v1::Model& model);

// The number, or "lowest" for that of a member's model.
std::string PriorityOf(const v1::Model& model);

// The options that made it, as `load` takes them: "--dtype bf16". Empty unless it is a variant.
std::string VariantOptions(const v1::Model& model);

// Whether any of its clients was given one of several replicas.
bool HasClientNodes(const v1::Model& model);
// A client's PID, user, time attached, node if `with_node`, and command.
std::vector<Table::Column> ClientColumns(bool with_node);
std::vector<std::string> ClientCells(const v1::Client& client, bool with_node);

// "45s", "12m05s", "3h20m", "2d04h".
std::string Duration(uint64_t seconds);

// An enum value as people type it: "KIND_LOAD_FAILED" is "load-failed".
std::string EnumWord(std::string_view value_name);

std::string Describe(v1::Backing backing);
std::string Describe(const v1::Source& source);
// "queued", "40% of 2.00 GiB".
std::string Describe(const v1::Progress& progress);
// What became of such bytes, and why.
std::string Describe(v1::Reason reason);
// A whole line.
std::string Describe(const v1::Pressure& pressure);

// Printable lines: the message, then its remedy. `models` says whom it concerns, if not empty.
std::string Describe(const v1::Note& note, std::string_view models = {});

// A note with a remedy, and the names of the models that have it.
struct Concern {
  const v1::Note* note = nullptr;  // That of the first model, whose figures it may hold.
  std::vector<std::string> models;
};
// A host that lacks something gives every model the same note, which is worth saying once.
std::vector<Concern> ConcernsOf(const v1::GetStatusResponse& status);

}  // namespace weightd::cli
