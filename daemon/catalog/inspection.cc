#include "daemon/catalog/inspection.h"

#include <fmt/format.h>

#include <random>

#include "common/base/text.h"
#include "common/os/mapping.h"
#include "common/os/platform.h"
#include "common/os/sha256.h"
#include "common/wire/descriptors.h"
#include "daemon/memory/load_copy.h"

namespace weightd::catalog {
namespace {

namespace fs = std::filesystem;

std::string Describe(const sources::SourceFile& file) {
  const os::FileIdentity& id = file.identity;
  return fmt::format("{} {} {} {} {} {}\n", id.device, id.inode, id.born_ns, id.bytes,
                     id.modified_ns, file.part.prefix);
}

// A member chooses what goes into an id, and must not be able to arrive at another model's.
Result<std::string> Digest(std::string_view text) {
  os::Sha256 hash;
  hash.Add(std::as_bytes(std::span(text)));
  return TRY(hash.Finish()).substr(0, 16);
}

Result<fs::path> RealPath(const fs::path& path, const fs::path& store) {
  const fs::path real = TRY(os::RealPath(path).About(Printable(path.string())));
  if (!real.native().starts_with((store / "").native())) return real;
  return Fail(Code::kInvalid,
              "{}: this is the daemon's own copy; attach that model by its name, "
              "or load the source that it was copied from",
              Printable(path.string()));
}

Result<Origin> OriginOf(const v1::LoadRequest& request, const sources::Checkpoint& checkpoint,
                        const fs::path& store) {
  Origin origin{.request = request, .files = checkpoint.files};
  if (!checkpoint.folder.empty()) origin.real_folder = TRY(RealPath(checkpoint.folder, store));
  for (const sources::SourceFile& file : checkpoint.files) {
    if (!checkpoint.folder.empty()) break;
    origin.real_files.push_back(TRY(RealPath(file.part.path, store)));
  }
  if (const Result<os::FileIdentity> identity = os::IdentityAt(checkpoint.pointer); identity.ok()) {
    origin.pointer = {{checkpoint.pointer}, *identity};
  }
  return origin;
}

void NoteRestOfFolder(const sources::OpenCheckpoint& source, Origin& origin) {
  constexpr size_t kMostListed = 200;
  origin.side_files = source.checkpoint.side_files;
  origin.listings = source.listings;
  origin.left_out_count = source.left_out.size();
  std::copy_n(source.left_out.begin(), std::min(source.left_out.size(), kMostListed),
              std::back_inserter(origin.left_out));
}

void NotePrivateFiles(Origin& origin) {
  std::vector<std::string> names;
  for (const sources::SourceFile& file : origin.side_files) {
    if (file.part.is_private) names.push_back(file.part.name);
  }
  if (names.empty()) return;
  origin.notes.push_back(
      {"private-files",
       fmt::format("the daemon's group cannot read {} at the source, and so not in the copy either",
                   ListOf(names, 3)),
       "if members' engines need them, let the group read them there, and load it again"});
}

// What depends on the files that are served, which for a variant are not the source's.
Status NoteWhatIsServed(Inspection& inspection) {
  const sources::Checkpoint& served = inspection.served();
  Origin& origin = inspection.origin;
  origin.entry = served.entry;
  origin.notes = served.notes;
  inspection.facts.copied_bytes = memory::BytesOfCopy(served, origin.numa.copy_count());

  const auto& globs = origin.request.hot();
  if (globs.empty()) return {};
  std::vector<memory::Extent> hot;
  for (memory::Extent extent :
       TRY(SelectTensors(served, {globs.begin(), globs.end()}).About("--hot"))) {
    for (size_t copy = 0; copy < origin.numa.copy_count(); ++copy) {
      hot.push_back(extent);
      extent.file += static_cast<uint32_t>(served.files.size());
    }
  }
  for (const memory::Piece& piece :
       memory::LayoutOf(served.files, origin.numa.copy_count()).Cover(hot)) {
    if (origin.hot_segments.empty() || origin.hot_segments.back() != piece.segment)
      origin.hot_segments.push_back(piece.segment);
  }
  return {};
}

}  // namespace

Result<std::vector<memory::Extent>> SelectTensors(const sources::Checkpoint& checkpoint,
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

Result<variant::Options> VariantOf(const v1::LoadRequest& request) {
  variant::Options options{TRY(variant::ParseDtype(request.dtype())), request.pad_rows()};
  options.repack = request.repack() && !options.any();  // The others rewrite it anyway.
  options.narrow_all = request.narrow_all() && !options.dtype.empty();
  return options;
}

Result<Inspection> Inspect(const v1::LoadRequest& request, const os::Fence& fence,
                           const memory::Store& store) {
  const fs::path real_store = TRY(os::RealPath(store.folder().path()).About("the store"));
  const os::Fence::Scope fenced(fence);
  NumaPlan numa = TRY(PlanNumaOnThisHost(request.numa()));
  const variant::Options options = TRY(VariantOf(request));
  Inspection inspection{TRY(sources::Open(wire::Decode(request.source()), store.group()))};
  const sources::Checkpoint& checkpoint = inspection.source.checkpoint;
  SourceFacts& facts = inspection.facts;
  inspection.origin = TRY(OriginOf(request, checkpoint, real_store));
  NoteRestOfFolder(inspection.source, inspection.origin);
  facts.uncopyable_because = inspection.source.uncopyable_because;
  inspection.origin.fence = fence;
  inspection.origin.numa = std::move(numa);
  inspection.origin.variant = options;
  // What is cached of a file is already on some node.
  if (!os::ThisPlatform().moves_pages && !inspection.origin.numa.Effective().is_none())
    facts.option_needing_copy = "--numa " + request.numa();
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
  std::string copied = fmt::format("copy {}{}", variant::Describe(options), mapped);
  for (const auto* files : {&checkpoint.files, &checkpoint.side_files}) {
    for (const sources::SourceFile& file : *files)
      copied += file.part.name + (file.part.is_private ? "\nprivate " : "") + Describe(file);
  }
  if (!options.dtype.empty() && !options.narrow_all) copied += "some stay wide";
  // A variant under its source's name would be mistaken for it.
  inspection.default_name = checkpoint.default_name;
  if (!options.dtype.empty()) inspection.default_name += "-" + Lowercase(options.dtype);
  if (options.pad_rows) inspection.default_name += "-padded";
  inspection.mapped_id = TRY(Digest(mapped));
  inspection.copied_id = TRY(Digest(copied));
  if (options.any()) {
    facts.option_needing_copy = variant::Describe(options);
    inspection.supply = TRY(variant::Plan(std::exchange(inspection.source, {}), options)
                                .About(Printable(request.source().location())));
  }
  TRY(NoteWhatIsServed(inspection));
  if (store.group()) NotePrivateFiles(inspection.origin);
  return inspection;
}

Result<Inspection> InspectOffer(const v1::LoadRequest& request, const std::string& key, Offer offer,
                                os::Connection upload) {
  NumaPlan numa = TRY(PlanNumaOnThisHost(request.numa()));
  std::random_device random;
  Inspection inspection{
      .supply = TRY(std::move(offer).Lay(request.source().location(), std::move(upload))),
      .copied_id = fmt::format("{:08x}{:08x}", random(), random()),
      .origin = {.request = request, .numa = std::move(numa), .key = key}};
  TRY(NoteWhatIsServed(inspection));
  return inspection;
}

}  // namespace weightd::catalog
