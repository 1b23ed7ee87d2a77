#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "daemon/model/limits.h"
#include "daemon/model/model.h"

namespace weightd::core {

struct Event {
  // The numbers are those of weightd.v1.Event.
  enum Kind : uint8_t {
    kPresent = 1,
    kSynced,
    kLoading,
    kLoaded,
    kLoadFailed,
    kUnloaded,
    kAttached,
    kDetached,
    kEvicted,
    kSourceChanged,
    kPressure,
    kMoved,
  };

  Kind kind;
  std::string name;
  std::string version;
  std::string detail;
};

// It lasts as long as its hold.
struct HeldLease {
  VersionPtr version;
  Id id = 0;
  Hold hold;
};

// The only writer of models, versions and leases. No transition blocks or fails, and none calls
// anybody but the subscribers to its events.
class Inventory {
 public:
  using Subscriber = std::function<void(const Event&)>;  // It must not change the inventory.
  using Models = std::map<std::string, Model, std::less<>>;

  Inventory(Scheduler& scheduler, Limits limits) : scheduler_(scheduler), limits_(limits) {}

  Scheduler& scheduler() const { return scheduler_; }
  const Limits& limits() const { return limits_; }
  const ModelRoots& model_roots() const { return model_roots_; }
  const Models& models() const { return models_; }
  const std::vector<VersionPtr>& versions() const { return versions_; }
  const std::map<Id, PendingLoad>& loads() const { return loads_; }
  const std::vector<Wanted>& wanted() const { return wanted_; }
  // The entries of the configuration file that have been carried out.
  const std::map<std::string, LoadRequest>& applied() const { return applied_; }

  // These give null if there is none.
  const Model* FindModel(std::string_view name) const;
  const Wanted* FindWanted(std::string_view name) const;
  VersionPtr FindServing(std::string_view id) const;
  // The error lists the names that there are.
  Result<const Model*> RequireModel(std::string_view name) const;
  // Those that a load could share.
  std::vector<VersionPtr> VersionsOf(std::string_view content_id) const;
  uint64_t ChargedBytes() const;
  size_t OpenFiles() const;

  Hold Subscribe(Subscriber subscriber);
  void Emit(const Event& event) const;
  // Notified of all that somebody may be waiting for.
  Signal& changed() { return changed_; }

  void Configure(const Limits& limits, ModelRoots model_roots);

  // A load is listed, and keeps the version that it joins, for as long as its hold lasts.
  std::pair<const PendingLoad*, Hold> BeginLoad(PendingLoad load);
  void Describe(const PendingLoad& load, Origin origin, std::string name);
  void Join(const PendingLoad& load, const VersionPtr& version);
  void Claim(const PendingLoad& load);

  // Unless it is served by the time that its hold ends, it is forgotten, and its charge with it.
  std::pair<VersionPtr, Hold> AddVersion(Version version);
  void Charge(const VersionPtr& version, uint64_t bytes);
  void Serve(const VersionPtr& version, ContentPtr content, ArrangementPtr arrangement);
  static void Abort(const VersionPtr& version, const Error& why);
  // Gives up its content, and forgets it when the hold ends.
  std::pair<ContentPtr, Hold> Dismiss(const VersionPtr& version);

  Hold Keep(const VersionPtr& version);
  // Keeps it too. It must not be busy already.
  Hold Occupy(const VersionPtr& version);
  HeldLease GrantLease(const VersionPtr& version, Lease lease);
  static void NoteUsedBytes(const HeldLease& lease, uint64_t bytes);
  void NoteUse(const VersionPtr& version) const;
  void Place(const VersionPtr& version, ArrangementPtr arrangement);
  static void NoteHugePages(const VersionPtr& version, uint64_t bytes);
  static void NoteResumed(const VersionPtr& version);

  // Its files, which show `stamp` now, hold the bytes that it serves.
  static void Confirm(const VersionPtr& version, uint64_t stamp);
  // Its names are served as before, but no load shares it again.
  static void Outdate(const VersionPtr& version);
  static void MarkLost(const VersionPtr& version);
  void MarkOverwritten(const VersionPtr& version, const std::string& file);

  static void SetKept(const VersionPtr& version, size_t segment, bool kept);
  // For as long as the hold lasts.
  Hold SetBack(const VersionPtr& version, Version::Setback setback);
  // Ignores heat that was learnt about files of other sizes.
  static void RestoreHeat(const VersionPtr& version, const std::vector<Heat>& heat);
  void NoteHint(const VersionPtr& version, std::span<const memory::Piece> pieces);
  // That `share` of a segment is resident. What it has gained is heat, unless hints tell of that.
  void NoteSample(const VersionPtr& version, size_t segment, float share);
  // Lets `seconds` pass for all heat, if any was gained since the last call.
  void AgeHeat(float seconds);

  // Gives a model its name, which another may have had.
  void Bind(Model model);
  void Amend(const Model& model, Origin origin);
  void NoteSource(const Model& model, SourceNews news);
  // Its names stay, but for those that could not be loaded again.
  void Evict(const VersionPtr& version, const std::string& why);
  // Also stops the name's loads. Says whether the name was known at all.
  bool Unload(const std::string& name);

  // It goes before those that are less urgent.
  void Want(Wanted wanted);
  void NoteAttempt(const Wanted& wanted, TaskPtr attempt, std::optional<Error> error);
  // Stops its attempt. An entry that was `carried_out` is not loaded again while it stays the same.
  void Unwant(const std::string& name, bool carried_out, const Error& why);
  void SetApplied(std::map<std::string, LoadRequest> applied) { applied_ = std::move(applied); }

 private:
  void Let(const VersionPtr& version);
  void Forget(const VersionPtr& version);
  void DropName(const Model& model);
  void UpdateClaims(const VersionPtr& version);
  bool IsHinted(const Version& version) const;

  Scheduler& scheduler_;
  Limits limits_;
  ModelRoots model_roots_;
  Models models_;
  std::vector<VersionPtr> versions_;
  std::map<Id, PendingLoad> loads_;
  std::vector<Wanted> wanted_;
  std::map<std::string, LoadRequest> applied_;
  std::map<Id, Subscriber> subscribers_;
  Signal changed_;
  Id last_id_ = 0;
  bool gained_heat_ = false;
};

}  // namespace weightd::core
