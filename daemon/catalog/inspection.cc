#include "daemon/catalog/inspection.h"

#include <xxhash.h>

#include "common/base/text.h"
#include "common/os/mapping.h"
#include "common/wire/descriptors.h"

namespace weightd::catalog {
namespace {

namespace fs = std::filesystem;

std::string Describe(const formats::SourceFile& file) {
  const os::FileIdentity& id = file.identity;
  return fmt::format("{} {} {} {} {} {}\n", id.device, id.inode, id.born_ns, id.bytes,
                     id.modified_ns, file.part.prefix);
}

std::string Digest(std::string_view text) {
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

Result<fs::path> RealPath(const fs::path& path, const fs::path& store) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (error) return Fail(Code::kNotFound, "{}: {}", Printable(path.string()), error.message());
  if (!real.native().starts_with((fs::canonical(store, error) / "").native())) return real;
  return Fail(Code::kInvalid,
              "{}: this is the daemon's own copy; attach that model by its name, "
              "or load the source that it was copied from",
              Printable(path.string()));
}

Result<Origin> OriginOf(const v1::LoadRequest& request, const formats::Checkpoint& checkpoint,
                        const fs::path& store) {
  Origin origin{.request = request,
                .files = checkpoint.files,
                .entry = checkpoint.entry,
                .notes = checkpoint.notes};
  if (!checkpoint.folder.empty()) origin.real_folder = TRY(RealPath(checkpoint.folder, store));
  for (const formats::SourceFile& file : checkpoint.files) {
    if (!checkpoint.folder.empty()) break;
    origin.real_files.push_back(TRY(RealPath(file.part.path, store)));
  }
  if (const Result<os::FileIdentity> identity = os::IdentityAt(checkpoint.pointer); identity.ok()) {
    origin.pointer = {{checkpoint.pointer}, *identity};
  }
  if (request.hot().empty()) return origin;
  const std::vector<memory::Extent> hot =
      TRY(SelectTensors(checkpoint, {request.hot().begin(), request.hot().end()}).About("--hot"));
  for (const memory::Piece& piece : memory::LayoutOf(checkpoint.files).Cover(hot)) {
    if (origin.hot_segments.empty() || origin.hot_segments.back() != piece.segment)
      origin.hot_segments.push_back(piece.segment);
  }
  return origin;
}

}  // namespace

Result<std::vector<memory::Extent>> SelectTensors(const formats::Checkpoint& checkpoint,
                                                  const std::vector<std::string>& globs) {
  std::vector<memory::Extent> extents;
  std::vector<bool> matched(globs.size());
  for (const formats::Tensor& tensor : checkpoint.tensors) {
    bool wanted = globs.empty();
    for (size_t i = 0; i < globs.size(); ++i) {
      if (MatchesGlob(globs[i], tensor.name)) matched[i] = wanted = true;
    }
    if (wanted) extents.push_back({tensor.file, tensor.range});
  }
  for (size_t i = 0; i < globs.size(); ++i) {
    if (matched[i]) continue;
    return Fail(Code::kNotFound,
                "no tensor matches {}; list them with `weightctl tensors` or `weightctl inspect`",
                Quoted(globs[i]));
  }
  return extents;
}

Result<Inspection> Inspect(const v1::LoadRequest& request, const fs::path& store) {
  NumaPlan numa = TRY(PlanNumaOnThisHost(request.numa()));
  Inspection inspection{TRY(formats::Open(wire::Decode(request.source())))};
  const formats::Checkpoint& checkpoint = inspection.source.checkpoint;
  SourceFacts& facts = inspection.facts;
  inspection.origin = TRY(OriginOf(request, checkpoint, store));
  inspection.origin.numa = std::move(numa);
  if (TRY(ParseNumaPolicy(request.numa())).replicates())
    facts.option_needing_copy = "--numa replicate";

  std::string mapped = checkpoint.format;
  for (size_t i = 0; i < checkpoint.files.size(); ++i) {
    const os::File& file = inspection.source.files[i];
    mapped += Describe(checkpoint.files[i]);
    facts.remote |= file.medium() == os::Medium::kRemote;
    const Result<os::Mapping> trial = os::Mapping::Map(file, 1, os::Access::kRead)
                                          .About(Printable(checkpoint.files[i].part.path.string()));
    if (!trial.ok()) facts.unmappable_because = trial.error().message;
  }
  facts.mapped_bytes = checkpoint.Bytes();

  // A copy is a folder, so its files' names and its side files are part of what it is.
  std::string copied = "copy " + mapped;
  for (const auto* files : {&checkpoint.files, &checkpoint.side_files}) {
    for (const formats::SourceFile& file : *files) {
      copied += file.part.name + Describe(file);
      facts.copied_bytes += file.identity.bytes;
    }
  }
  facts.copied_bytes *= inspection.origin.numa.copy_count();
  inspection.mapped_id = Digest(mapped);
  inspection.copied_id = Digest(copied);
  return inspection;
}

}  // namespace weightd::catalog
