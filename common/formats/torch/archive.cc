// One folder in a zip archive, holding data.pkl and a file data/KEY for each storage.
#include <algorithm>
#include <map>
#include <span>

#include "common/base/text.h"
#include "common/formats/torch/containers.h"
#include "common/formats/torch/pickle.h"
#include "common/formats/torch/walk.h"
#include "common/formats/torch/zip.h"

namespace weightd::formats::torch {
namespace {

constexpr std::string_view kPickleName = "data.pkl";

// Says what an archive without a pickle is instead.
Error NotACheckpoint(std::span<const ZipEntry> entries) {
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(entries,
                               [&](const ZipEntry& entry) { return entry.name.ends_with(ending); });
  };
  constexpr std::string_view kConvert = "convert it to safetensors, or serve it whole with --raw";
  if (has("model.weights.h5")) return Fail(Code::kBadFile, "this is a Keras model; {}", kConvert);
  if (has(".npy")) return Fail(Code::kBadFile, "this is a NumPy .npz archive; {}", kConvert);
  if (has("/archive_format") || has(".data/extern_modules")) {
    return Fail(Code::kBadFile,
                "this zip archive was made by torch.export or torch.package; save the model's "
                "state_dict() with torch.save, or serve it whole with --raw");
  }
  return Fail(Code::kBadFile,
              "this is a compressed archive (a zip without data.pkl), not a PyTorch checkpoint; "
              "unzip it and load what it holds");
}

// Ends in a slash, unless it is the top of the archive.
Result<std::string_view> FindFolder(std::span<const ZipEntry> entries) {
  for (const ZipEntry& entry : entries) {
    const std::string_view name = entry.name;
    const size_t after_slash = name.rfind('/') + 1;
    if (name.substr(after_slash) == kPickleName) return name.substr(0, after_slash);
  }
  return NotACheckpoint(entries);
}

// The entries of the checkpoint's folder, by their names within it.
class Members {
 public:
  Members(const Reader& file, std::span<const ZipEntry> entries, std::string_view folder)
      : file_(file) {
    for (const ZipEntry& entry : entries) {
      const std::string_view name = entry.name;
      if (name.starts_with(folder)) entries_.emplace(name.substr(folder.size()), &entry);
    }
  }

  bool Has(std::string_view name) const { return entries_.contains(name); }

  Result<Range> Locate(std::string_view name) const {
    const auto found = entries_.find(name);
    if (found == entries_.end()) return Damaged("the zip entry {} is missing", Quoted(name));
    return LocateZipEntry(file_, *found->second);
  }

 private:
  const Reader& file_;
  std::map<std::string_view, const ZipEntry*> entries_;
};

Status RequireLittleEndian(const Reader& file, const Members& members) {
  if (!members.Has("byteorder")) return {};
  Range range = TRY(members.Locate("byteorder"));
  range.bytes = std::min<uint64_t>(range.bytes, 16);
  const std::string order = TRY(file.Read(range, "the byte order"));
  if (order == "little") return {};
  return order == "big" ? BigEndian() : Damaged("the byte order {} is unknown", Quoted(order));
}

}  // namespace

Result<Contents> ParseArchive(const Reader& file) {
  const std::vector<ZipEntry> entries = TRY(ReadZipDirectory(file));
  const Members members(file, entries, TRY(FindFolder(entries)));
  const Range pickled = TRY(members.Locate(kPickleName));
  TRY(RequireLittleEndian(file, members));

  Cursor cursor(file, pickled.offset, "the pickle");
  const Pickle pickle = TRY(ReadPickle(cursor));
  if (cursor.position() > pickled.end()) return Damaged("the pickle runs past its zip entry");

  Result<Contents> contents = FindTensors(pickle.root, [&](std::string_view key) {
    return members.Locate(fmt::format("data/{}", key));
  });
  if (!members.Has("constants.pkl")) return contents;
  if (!contents.ok()) return std::move(contents).About("a TorchScript archive");
  contents->notes.push_back({"torchscript",
                             "this is a TorchScript archive: its parameters and buffers are served "
                             "as tensors, but not the constants in its code"});
  return contents;
}

}  // namespace weightd::formats::torch
