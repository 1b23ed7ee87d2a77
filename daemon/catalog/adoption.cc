#include "daemon/catalog/adoption.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <future>
#include <thread>

#include "common/base/text.h"
#include "common/os/platform.h"
#include "common/os/process.h"
#include "daemon/catalog/inventory_codec.h"
#include "daemon/memory/file_supply.h"
#include "daemon/memory/load_copy.h"
#include "daemon/memory/working_set.h"
#include "daemon/state/checkpoint_codec.h"
#include "daemon/state/envelope.h"

namespace weightd::catalog {
namespace {

using Path = std::filesystem::path;
using ImagePtr = std::unique_ptr<memory::Image>;
using CheckpointPtr = std::shared_ptr<const sources::Checkpoint>;

constexpr auto kNetworkPatience = std::chrono::milliseconds(500);

Result<ImagePtr> MapUnchanged(const std::vector<sources::SourceFile>& described) {
  std::vector<os::File> files;
  for (const sources::SourceFile& source : described) {
    const std::string path = memory::PathOf(source);
    files.push_back(TRY(os::File::Open(source.part.path).About(path)));
    if (TRY(files.back().Identity().About(path)) != source.identity)
      return Fail(Code::kConflict, "{} has changed", path);
  }
  return memory::Image::Map(std::move(files), memory::LayoutOf(described));
}

// A server that is down must not keep every other model waiting. Nothing can cancel the call.
Result<ImagePtr> MapUnchangedBy(Clock::time_point deadline,
                                const std::vector<sources::SourceFile>& described) {
  std::packaged_task<Result<ImagePtr>()> task([described] { return MapUnchanged(described); });
  std::future<Result<ImagePtr>> image = task.get_future();
  std::thread(std::move(task)).detach();
  if (image.wait_until(deadline) == std::future_status::ready) return image.get();
  return Fail(Code::kTimeout, "its file system is slow to answer");
}

// Going by a sample. Where the kernel hides residency, it has to be taken on trust.
bool IsMostlyWarm(memory::Image& image, const saved::Warmth& warmth) {
  constexpr int kSamples = 32;
  float balance = 0;
  for (int i = 0; i < warmth.kept_size(); i += 1 + warmth.kept_size() / kSamples) {
    const size_t segment = warmth.kept(i);
    if (segment < image.segments().size() &&
        image.files()[image.segments()[segment].file].residency_visible) {
      balance += SampleSegment(image, segment) - 0.5F;
    }
  }
  return balance >= 0;
}

class Adopter {
 public:
  Adopter(memory::Store& store, state::Folder* state, ModelRoots model_roots, os::Topology topology)
      : store_(store),
        state_(state),
        model_roots_(std::move(model_roots)),
        topology_(std::move(topology)) {}

  Result<Inheritance> Collect() &&;

 private:
  Status ReadRecords();
  void Recall(const std::string& name, const Path& entry);
  const saved::Version* SavedVersion(const std::string& id) const;

  Status AdoptCopy(const Path& entry, const saved::Record& record);
  Status AdoptMapped(const saved::Version& saved, const Origin& origin);
  void Take(const saved::Version& saved, v1::Backing backing, Content content,
            std::shared_ptr<const Arrangement> arrangement);
  Result<CheckpointPtr> Descriptors(const std::string& version);

  Status AdoptModel(const saved::Model& saved);
  Result<Model> Revive(const saved::Model& saved, const Origin& origin);

  memory::Store& store_;
  state::Folder* state_;
  const ModelRoots model_roots_;
  const os::Topology topology_;
  const std::string boot_id_ = os::BootId();
  Clock::duration network_patience_ = kNetworkPatience;

  saved::Catalog catalog_;
  std::map<Path, saved::Record> records_;
  std::map<std::string, CheckpointPtr> descriptors_;
  std::map<std::string, std::shared_ptr<Version>> by_id_;
  Inheritance result_;
};

Result<Inheritance> Adopter::Collect() && {
  state::Folder::Found found =
      state_ != nullptr ? TRY(state_->ReadCatalog()) : state::Folder::Found();
  result_.damage = std::move(found.damage);
  result_.rubbish = store_.found_unfinished();
  TRY(ReadRecords());
  if (found.catalog) catalog_ = *std::move(found.catalog);

  for (const auto& [entry, record] : records_) {
    const Status adopted = AdoptCopy(entry, record);
    if (adopted.ok()) continue;
    // It may be the only one there is, so it must not go for want of memory or descriptors.
    const Code code = adopted.error().code;
    if (code != Code::kBadFile && code != Code::kNotFound && code != Code::kConflict)
      return Status(adopted).About("cannot adopt " + Quoted(record.version().last_name())).error();
    spdlog::warn("removing a copy of {}: {}", Quoted(record.version().last_name()),
                 adopted.error().message);
    result_.rubbish.push_back(entry);
  }
  for (const auto& [name, entry] : TRY(store_.LinkedEntries())) Recall(name, entry);
  for (const saved::Model& model : catalog_.models()) TRY(AdoptModel(model));
  for (const auto& [id, version] : by_id_) {
    if (std::ranges::count(result_.models, version, &Model::version) == 0)
      spdlog::info("a copy that was named {} stays for as long as it is in use",
                   Quoted(version->last_name));
  }
  result_.applied.assign(catalog_.applied().begin(), catalog_.applied().end());
  return std::move(result_);
}

Status Adopter::ReadRecords() {
  for (const Path& entry : store_.found_complete()) {
    if (!os::ThisPlatform().has_memory_files) {
      result_.rubbish.push_back(entry);
      continue;
    }
    Result<saved::Record> record = state::Read<saved::Record>(store_.RecordOf(entry));
    if (record.ok()) {
      records_.emplace(entry, *std::move(record));
      continue;
    }
    // A folder of links has no record, and is simply made again.
    const Error& error = record.error();
    if (error.code == Code::kBadFile) spdlog::warn("removing a damaged copy: {}", error.message);
    if (error.code != Code::kBadFile && error.code != Code::kNotFound) return error;
    result_.rubbish.push_back(entry);
  }
  return {};
}

// A link to a copy that the catalog has never heard of is newer than the catalog, or all that is
// left.
void Adopter::Recall(const std::string& name, const Path& entry) {
  const auto record = records_.find(entry);
  if (record == records_.end() || SavedVersion(record->second.version().id()) != nullptr) return;
  auto& models = *catalog_.mutable_models();
  const auto listed = std::ranges::find_if(
      models, [&](const saved::Model& model) { return model.request().name() == name; });
  if (listed != models.end()) {
    const bool is_lost =
        listed->backing() == v1::BACKING_COPY && !by_id_.contains(listed->version());
    if (!is_lost || catalog_.store() != store_.folder().path()) return;
  }
  saved::Model& model = (listed != models.end() ? *listed : *models.Add()) = record->second.model();
  if (model.request().name() == name) return;
  model.mutable_request()->set_name(name);  // Guarantees were asked for under the other name.
  model.mutable_request()->clear_pin();
  model.mutable_request()->clear_hot();
  model.clear_hot_segments();
  model.clear_configured();
}

const saved::Version* Adopter::SavedVersion(const std::string& id) const {
  const auto found = std::ranges::find(catalog_.versions(), id, &saved::Version::id);
  return found == catalog_.versions().end() ? nullptr : &*found;
}

Status Adopter::AdoptCopy(const Path& entry, const saved::Record& record) {
  if (store_.folder().medium() != os::Medium::kMemory && record.boot_id() != boot_id_) {
    return Fail(Code::kBadFile, "it is from before a reboot, and may not have reached the drive");
  }
  // An entry that was being removed may have the id of the one that came after it.
  const saved::Version* known = SavedVersion(record.version().id());
  const bool is_known = known != nullptr && known->entry() == entry.filename();
  const bool superseded =
      known != nullptr && !is_known && records_.contains(entry.parent_path() / known->entry());
  if (superseded || by_id_.contains(record.version().id())) {
    return Fail(Code::kConflict, "there is another of the same files");
  }
  const saved::Version& saved = is_known ? *known : record.version();
  auto checkpoint = std::make_shared<sources::Checkpoint>(TRY(state::Decode(record.checkpoint())));
  auto arrangement = Arrange(TRY(Decode(saved.placement(), topology_)), *checkpoint);
  ImagePtr image = TRY(memory::MapCopy(entry, *checkpoint, *arrangement->placement));
  Take(saved, v1::BACKING_COPY,
       {std::move(checkpoint),
        {std::make_unique<memory::Store::Entry>(store_, entry), std::move(image)}},
       std::move(arrangement));
  return {};
}

Status Adopter::AdoptMapped(const saved::Version& saved, const Origin& origin) {
  CheckpointPtr checkpoint = TRY(Descriptors(saved.id()));
  const auto identity = &sources::SourceFile::identity;
  if (!std::ranges::equal(origin.files, checkpoint->files, {}, identity, identity)) {
    return Fail(Code::kBadFile, "its saved descriptors are of other files");
  }
  const Clock::time_point start = Clock::now();
  Result<ImagePtr> mapped = saved.remote() ? MapUnchangedBy(start + network_patience_, origin.files)
                                           : MapUnchanged(origin.files);
  if (saved.remote()) network_patience_ -= Clock::now() - start;
  ImagePtr image = TRY(std::move(mapped));
  if (!IsMostlyWarm(*image, saved.warmth())) return Fail(Code::kNotFound, "it has gone cold");
  result_.has_remote_files |= saved.remote();
  auto arrangement = Arrange(TRY(Decode(saved.placement(), topology_)), *checkpoint);
  Take(saved, v1::BACKING_MAP, {std::move(checkpoint), {.image = std::move(image)}},
       std::move(arrangement));
  return {};
}

void Adopter::Take(const saved::Version& saved, v1::Backing backing, Content content,
                   std::shared_ptr<const Arrangement> arrangement) {
  memory::Resident& resident = content.resident;
  resident.image->set_placement(arrangement->placement);
  resident.gets_huge_pages = saved.gets_huge_pages();
  resident.path_gets_huge_pages = saved.path_gets_huge_pages();
  resident.notes = state::DecodeAll(saved.notes());

  auto version = std::make_shared<Version>(Version{.id = saved.id(),
                                                   .content_id = saved.content_id(),
                                                   .backing = backing,
                                                   .numa = arrangement->plan.policy,
                                                   .phase = Version::Phase::kServing,
                                                   .huge_bytes = saved.huge_bytes(),
                                                   .resuming = true,
                                                   .priority = saved.priority(),
                                                   .last_name = saved.last_name(),
                                                   .last_source = saved.last_source()});
  version->segments.assign(resident.image->segments().size(), {.kept = version->is_copy()});
  if (version->is_copy()) {
    version->charged_bytes =
        memory::BytesOfCopy(*content.checkpoint, arrangement->plan.copy_count());
  }
  version->content = std::make_shared<Content>(std::move(content));
  version->arrangement = std::move(arrangement);
  Warmth warmth = Decode(saved.warmth());
  version->SetHeat(warmth.heat);
  std::erase_if(warmth.kept, [&](size_t segment) { return segment >= version->segments.size(); });
  by_id_[version->id] = version;
  result_.versions.push_back({version, std::move(warmth.kept), saved.has_huge_bytes()});
}

Result<CheckpointPtr> Adopter::Descriptors(const std::string& version) {
  if (!descriptors_.contains(version)) {
    CheckpointPtr checkpoint = TRY(state_->ReadDescriptors(version));
    descriptors_[version] = std::move(checkpoint);
  }
  return descriptors_[version];
}

Status Adopter::AdoptModel(const saved::Model& saved) {
  const std::string name = Quoted(saved.request().name());
  Origin origin = TRY(Decode(saved, topology_, model_roots_).About("the saved model " + name));
  Result<Model> model = Revive(saved, origin);
  if (model.ok()) {
    result_.models.push_back(*std::move(model));
    return {};
  }
  if (origin.key) {
    spdlog::warn("{} is gone until a client publishes it again: {}", name, model.error().message);
    return {};
  }
  spdlog::info("{} will be loaded from its source: {}", name, model.error().message);
  const saved::Version* version = SavedVersion(saved.version());
  result_.wanted.push_back(
      {.origin = std::move(origin),
       .warmth = Decode(version != nullptr ? version->warmth() : saved.warmth())});
  return {};
}

Result<Model> Adopter::Revive(const saved::Model& saved, const Origin& origin) {
  if (saved.version().empty()) return Fail(Code::kNotFound, "it was not loaded yet");
  Model model{.origin = origin, .version_id = saved.version(), .backing = saved.backing()};
  if (saved.has_evicted_because()) {
    model.checkpoint = TRY(Descriptors(saved.version()));
    model.evicted_because = saved.evicted_because();
    return model;
  }
  if (const os::Platform& platform = os::ThisPlatform(); !platform.has_memory_files)
    return Fail(Code::kUnsupported, "nothing can be adopted on {}", platform.name);
  if (!by_id_.contains(saved.version())) {
    const saved::Version* version = SavedVersion(saved.version());
    if (saved.backing() == v1::BACKING_COPY) return Fail(Code::kNotFound, "the store has no copy");
    if (catalog_.boot_id() != boot_id_) return Fail(Code::kNotFound, "the host has rebooted");
    if (version == nullptr) return Fail(Code::kConflict, "its files were overwritten");
    TRY(AdoptMapped(*version, origin));
  }
  model.version = by_id_.at(saved.version());
  model.checkpoint = model.version->content->checkpoint;
  std::erase_if(model.origin.hot_segments,
                [&](size_t segment) { return segment >= model.version->segments.size(); });
  return model;
}

}  // namespace

Result<Inheritance> Adopt(memory::Store& store, state::Folder* state,
                          const ModelRoots& model_roots) {
  return Adopter(store, state, model_roots, TRY(os::ReadTopology())).Collect();
}

}  // namespace weightd::catalog
