#include <map>
#include "client/cli/commands/all.h"
#include "client/cli/daemon.h"
#include "client/cli/json.h"
#include "client/cli/output.h"
#include "client/cli/table.h"
#include "common/base/size.h"

namespace weightd::cli {
namespace {

constexpr const char* kDetails = R"(The table shortens long values; JSON has them whole.

Examples:
  weightctl metadata gpt2
  weightctl metadata gpt2 --json | jq -r .metadata.format)";

// A value may be a whole vocabulary.
std::string Shorten(const std::string& value) {
  constexpr size_t kLongest = 100;
  if (value.size() <= kLongest) return value;
  size_t end = kLongest;
  while (end > 0 && (value[end] & 0xC0) == 0x80) --end;  // Not inside a UTF-8 character.
  return fmt::format("{}... ({})", value.substr(0, end), FormatSize(value.size()));
}

std::string Tables(const v1::GetMetadataResponse& response) {
  Table files({{"FILE"}, {"SIZE", Table::kRight}});
  for (const v1::File& file : response.files()) files.Add({file.name(), FormatSize(file.bytes())});
  if (response.metadata().empty()) return files.Render() + "\nThe files hold no metadata.\n";

  std::map<std::string, std::string> sorted;
  for (const auto& [key, value] : response.metadata()) sorted[key] = Shorten(value);
  Table entries({{"KEY"}, {"VALUE"}});
  for (const auto& [key, value] : sorted) entries.Add({key, value});
  return files.Render() + "\n" + entries.Render();
}

class Metadata final : public Command {
 public:
  Help help() const override {
    return {"metadata", "Show a model's files and the metadata in them", kDetails};
  }

  void Declare(Arguments& arguments) override {
    arguments.Required("MODEL", model_, "The model's name");
    arguments.Flag("--json", json_, "Print JSON");
  }

  Status Run(const Globals& globals) const override {
    const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kRead));
    const v1::GetMetadataResponse response = TRY(daemon.GetMetadata(model_));
    return Print(json_ ? JsonLine(response) : Tables(response));
  }

 private:
  std::string model_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> MetadataCommand() { return std::make_unique<Metadata>(); }

}  // namespace weightd::cli
