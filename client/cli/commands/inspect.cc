#include "client/cli/commands/all.h"
#include "client/cli/commands/source_arguments.h"
#include "client/cli/terminal/output.h"
#include "client/cli/terminal/table.h"
#include "client/cli/views/describe.h"
#include "client/cli/views/json.h"
#include "client/cli/views/metadata_view.h"
#include "client/cli/views/tensor_table.h"
#include "common/base/size.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "common/sources/checkpoint.h"
#include "common/wire/descriptors.h"
#include "weightd/v1/tools.pb.h"

namespace weightd::cli {
namespace {

constexpr const char* kInspectDetails =
    R"(Shows what `weightctl load` would find. Needs no daemon, and reads only headers.
The table shortens long metadata values; JSON has them whole.

Examples:
  weightctl inspect model.gguf
  weightctl inspect hf:openai-community/gpt2
  weightctl inspect ollama:gemma3:1b --json | jq -r '.tensors[].dtype' | sort -u)";

v1::Inspection Encode(const Source& source, const sources::OpenCheckpoint& opened) {
  const sources::Checkpoint& checkpoint = opened.checkpoint;
  v1::Inspection message;
  *message.mutable_source() = wire::Encode(source);
  message.set_default_name(ToUtf8(checkpoint.default_name));
  message.set_format(checkpoint.format);
  message.set_bytes(checkpoint.Bytes());
  for (const auto& file : checkpoint.files) *message.add_files() = wire::Encode(file);
  for (const Note& note : checkpoint.notes) *message.add_notes() = wire::Encode(note);
  for (const auto& file : checkpoint.side_files) *message.add_side_files() = wire::Encode(file);
  for (const auto& file : opened.left_out) *message.add_left_out() = wire::Encode(file);
  if (opened.uncopyable_because) {
    *message.add_notes() =
        wire::Encode(Note{"copy", "it cannot be copied: " + opened.uncopyable_because->message});
  }
  for (const auto& [key, value] : checkpoint.metadata) (*message.mutable_metadata())[key] = value;
  for (const auto& tensor : checkpoint.tensors) wire::Encode(tensor, *message.add_tensors());
  return message;
}

std::string Report(const v1::Inspection& inspection) {
  Table facts({{}, {}});
  facts.Add({"Source", Describe(inspection.source())});
  facts.Add({"Format", fmt::format("{}, {} in {}", inspection.format(),
                                   CountOf(inspection.tensors_size(), "tensor"),
                                   CountOf(inspection.files_size(), "file"))});
  facts.Add({"Size", FormatSize(inspection.bytes())});
  uint64_t side_bytes = 0;
  for (const v1::File& file : inspection.side_files()) side_bytes += file.bytes();
  if (!inspection.side_files().empty()) {
    facts.Add({"Beside it", fmt::format("{} in {}", FormatSize(side_bytes),
                                        CountOf(inspection.side_files_size(), "file"))});
  }
  std::string notes;
  for (const v1::Note& note : inspection.notes()) notes += Describe(note);
  return Paragraphs({facts.Render(), notes,
                     FilesAndMetadata(inspection.files(), inspection.metadata()),
                     LeftOutTable(inspection.left_out(), 0), TensorTable(inspection.tensors())});
}

class Inspect final : public Command {
 public:
  Help help() const override {
    return {"inspect", "Show a source's format, metadata and tensors, without a daemon",
            kInspectDetails};
  }

  void Declare(Arguments& arguments) override {
    source_.Declare(arguments);
    arguments.Flag("--json", json_, "Print JSON");
  }

  Status Run(const Globals& /*globals*/) const override {
    // Every shard is held open, and a shell's usual limit is 1,024 files.
    os::RaiseLimits();
    const Source source = TRY(source_.Locate());
    const sources::OpenCheckpoint opened = TRY(sources::Open(source));
    const v1::Inspection inspection = Encode(source, opened);
    return Print(json_ ? JsonLine(inspection) : Report(inspection));
  }

 private:
  SourceArguments source_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> InspectCommand() { return std::make_unique<Inspect>(); }

}  // namespace weightd::cli
