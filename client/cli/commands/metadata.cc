#include "client/cli/commands/all.h"
#include "client/cli/rpc/daemon.h"
#include "client/cli/terminal/output.h"
#include "client/cli/views/json.h"
#include "client/cli/views/metadata_view.h"

namespace weightd::cli {
namespace {

constexpr const char* kMetadataDetails = R"(The table shortens long values; JSON has them whole.

Examples:
  weightctl metadata gpt2
  weightctl metadata gpt2 --json | jq -r .metadata.format)";

class Metadata final : public Command {
 public:
  Help help() const override {
    return {"metadata", "Show a model's files and the metadata in them", kMetadataDetails};
  }

  void Declare(Arguments& arguments) override {
    arguments.Required("MODEL", model_, "The model's name");
    arguments.Flag("--json", json_, "Print JSON");
  }

  Status Run(const Globals& globals) const override {
    const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kRead));
    const v1::GetMetadataResponse response = TRY(daemon.GetMetadata(model_));
    return Print(json_ ? JsonLine(response)
                       : FilesAndMetadata(response.files(), response.metadata()));
  }

 private:
  std::string model_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> MetadataCommand() { return std::make_unique<Metadata>(); }

}  // namespace weightd::cli
