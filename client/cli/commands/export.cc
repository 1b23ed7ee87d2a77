#include <algorithm>

#include "client/cli/commands/all.h"
#include "client/cli/rpc/attachment.h"
#include "client/cli/rpc/daemon.h"
#include "client/cli/terminal/output.h"
#include "client/cli/terminal/progress_bar.h"
#include "client/cli/views/describe.h"
#include "client/cli/weights/export_plan.h"
#include "common/base/size.h"
#include "common/base/text.h"
#include "common/os/new_folder.h"

namespace weightd::cli {
namespace {

constexpr const char* kExportDetails =
    R"(Writes an ordinary safetensors model folder, with every file that a copy holds.
DEST must not exist, and appears whole or not at all. Padded rows are written packed,
and a dtype that safetensors lacks, such as Q4_K, is stored as U8.

Examples:
  weightctl load ./models/gpt2 --name gpt2-bf16 --dtype bf16
  weightctl export gpt2-bf16 ./models/gpt2-bf16)";

class FolderWriter {
 public:
  FolderWriter(os::NewFolder folder, uint64_t total_bytes, bool quiet)
      : folder_(std::move(folder)), total_bytes_(total_bytes), quiet_(quiet) {}

  Status Write(const ExportPlan& plan) {
    for (const ExportedFile& file : plan.files) {
      TRY(folder_.AddFile(file.name, file.copied && file.copied->part.is_private));
      TRY(Append(file.text));
      TRY(Append(file.mapped));
      for (const weightd_tensor* tensor : file.tensors) TRY(AppendPacked(*tensor));
      if (file.copied) TRY(AppendCopy(*file.copied));
    }
    return folder_.Commit();
  }

 private:
  static constexpr uint64_t kPieceBytes = 4 * kMiB;

  Status Append(std::string_view bytes) {
    for (size_t at = 0; at < bytes.size(); at += kPieceBytes) {
      const std::string_view piece = bytes.substr(at, kPieceBytes);
      TRY(folder_.Append(piece));
      done_bytes_ += piece.size();
      if (!quiet_) bar_.Update("writing", done_bytes_, total_bytes_);
    }
    return {};
  }

  Status AppendPacked(const weightd_tensor& tensor) {
    if (tensor.contiguous != 0)
      return Append({static_cast<const char*>(tensor.data), tensor.bytes});
    for (uint64_t done = 0; done < tensor.packed_bytes; done += packed_.size()) {
      packed_.resize(std::min(kPieceBytes, tensor.packed_bytes - done));
      TRY(ReadPacked(tensor, done, packed_));
      TRY(Append(packed_));
    }
    return {};
  }

  Status AppendCopy(const sources::SourceFile& source) {
    const os::File file = TRY(source.OpenUnchanged());
    for (uint64_t done = 0; done < source.identity.bytes; done += packed_.size()) {
      packed_.resize(std::min(kPieceBytes, source.identity.bytes - done));
      TRY(file.ReadAt(done, std::as_writable_bytes(std::span(packed_)))
              .About(Quoted(source.part.name)));
      TRY(Append(packed_));
    }
    TRY(source.OpenUnchanged());
    return {};
  }

  os::NewFolder folder_;
  ProgressBar bar_;  // After the folder, so that it is erased before a Ctrl-C takes effect.
  const uint64_t total_bytes_;
  const bool quiet_;
  uint64_t done_bytes_ = 0;
  std::string packed_;
};

// Side files are found by the model's name, which may have passed to another model meanwhile.
Result<v1::Model> ReportOn(const weightd_model* model, const Daemon& daemon) {
  const v1::GetStatusResponse status = TRY(daemon.GetStatus(weightd_model_name(model)));
  if (!status.models().empty() && status.models(0).version() == weightd_model_version(model)) {
    return status.models(0);
  }
  return Fail(Code::kConflict, "{} was replaced or unloaded meanwhile; try again",
              Quoted(weightd_model_name(model)));
}

class Export final : public Command {
 public:
  Help help() const override {
    return {"export", "Save a variant, a published model or any other to disk", kExportDetails};
  }

  void Declare(Arguments& arguments) override {
    arguments.Required("MODEL", model_, "The model's name");
    arguments.Required("DEST", destination_, "The folder to create");
    arguments.Flag("-q,--quiet", quiet_, "Print no progress or summary");
  }

  Status Run(const Globals& globals) const override {
    const std::string where = Printable(destination_);
    TRY(os::NewFolder::RequireAbsent(destination_).About(where));
    const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kRead));
    const Attachment model = TRY(Attach(model_, globals));
    const v1::Model about = TRY(ReportOn(model.get(), daemon));
    const ExportPlan plan = TRY(PlanExport(model.get(), about).About(Quoted(about.name())));
    TRY(ReportOn(model.get(), daemon));
    TRY(Save(plan).About(where));

    for (const v1::Note& note : plan.notes) Tell(Describe(note));
    if (quiet_) return {};
    return Print(fmt::format("Exported {} to {}: {}, {} in {}\n", Printable(about.name()), where,
                             CountOf(about.tensor_count(), "tensor"), FormatSize(plan.Bytes()),
                             CountOf(plan.files.size(), "file")));
  }

 private:
  Status Save(const ExportPlan& plan) const {
    os::NewFolder folder = TRY(os::NewFolder::Begin(destination_, plan.Bytes()));
    return FolderWriter(std::move(folder), plan.Bytes(), quiet_).Write(plan);
  }

  std::string model_;
  std::string destination_;
  bool quiet_ = false;
};

}  // namespace

std::unique_ptr<Command> ExportCommand() { return std::make_unique<Export>(); }

}  // namespace weightd::cli
