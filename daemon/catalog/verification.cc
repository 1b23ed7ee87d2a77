#include "daemon/catalog/verification.h"

#include <algorithm>

#include "common/base/text.h"
#include "daemon/memory/compare.h"

namespace weightd::catalog {
namespace {

using Verification = v1::Verification;

// `untouched`: the source is still the file that was loaded, going by its size and time.
void Judge(const memory::Comparison& comparison, const formats::Part& source, bool untouched,
           Verification::File& out) {
  const auto outcome = [](bool possible, bool same) {
    if (!possible) return Verification::OUTCOME_UNAVAILABLE;
    return same ? Verification::OUTCOME_MATCHES : Verification::OUTCOME_DIFFERS;
  };
  out.set_sha256(comparison.sha256);
  out.set_source(outcome(!comparison.source_error, !comparison.first_difference));
  out.set_digest(outcome(!source.sha256.empty(), source.sha256 == comparison.sha256));

  std::string fault;
  if (out.digest() == Verification::OUTCOME_DIFFERS) {
    fault = fmt::format(
        "its SHA-256 is {}, but its cache records {}; it is damaged, so remove it, "
        "download it again and load that",
        comparison.sha256, source.sha256);
  } else if (comparison.first_difference) {
    fault = fmt::format("it differs from what is served, first at byte {}; load the model again",
                        *comparison.first_difference);
  } else if (out.digest() == Verification::OUTCOME_UNAVAILABLE && comparison.source_error) {
    fault = "there is nothing to compare with: " + comparison.source_error->message;
  } else if (out.digest() == Verification::OUTCOME_UNAVAILABLE && !untouched) {
    out.set_source(Verification::OUTCOME_DIFFERS);
    fault = "it was overwritten after it was loaded; load the model again";
  }
  if (!fault.empty()) out.set_fault(fmt::format("{}: {}", Printable(source.path.string()), fault));
}

}  // namespace

Result<Verification> Verify(const Content& content, std::span<const formats::SourceFile> sources,
                            memory::Job& job) {
  std::vector<Verification::File> files(content.image().files().size());  // Of every replica.
  job.total_bytes = content.checkpoint->Bytes() * (files.size() / sources.size());
  TRY(ForEachInParallel(files.size(), memory::CopyingThreads(), job, [&](size_t i) -> Status {
    const formats::Part& source = sources[i % sources.size()].part;
    const os::File& served = content.resident.image->files()[i].file;
    const os::FileIdentity& loaded = content.checkpoint->files[i % sources.size()].identity;
    const std::optional<NodeId> node =
        content.image().placement()->NodeAt(static_cast<uint32_t>(i), 0);
    const std::string folder =
        files.size() > sources.size() ? memory::ReplicaFolder(*node) + "/" : "";
    files[i].set_name(ToUtf8(folder + source.name));
    const Result<memory::Comparison> comparison =
        Compare(served, loaded.bytes, source.path, job).About(Printable(source.path.string()));
    if (!comparison.ok()) {
      files[i].set_source(Verification::OUTCOME_DIFFERS);
      files[i].set_fault(comparison.error().message);
      return comparison.error().code == Code::kCancelled ? comparison.error() : Status();
    }
    // A mapped file always equals itself, so only its identity shows that it was overwritten.
    const Result<os::FileIdentity> now = served.Identity();
    Judge(*comparison, source, content.is_copy() || (now.ok() && *now == loaded), files[i]);
    return {};
  }));

  Verification verification;
  verification.set_ok(std::ranges::all_of(files, [](const auto& f) { return f.fault().empty(); }));
  verification.mutable_files()->Add(files.begin(), files.end());
  return verification;
}

Status RequireSound(const Verification& verification) {
  for (const Verification::File& file : verification.files()) {
    if (!file.fault().empty()) return Error{Code::kBadFile, file.fault()};
  }
  return {};
}

}  // namespace weightd::catalog
