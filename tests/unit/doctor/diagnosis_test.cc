// Each test spoils one fact about a healthy host.
#include "client/cli/doctor/diagnosis.h"

#include <gmock/gmock.h>

#include "common/base/size.h"

namespace weightd::cli {
namespace {

using testing::HasSubstr;
using Perms = std::filesystem::perms;

constexpr uint32_t kUser = 100;
constexpr uint32_t kGroup = 200;
constexpr auto kWarning = v1::Finding::VERDICT_WARNING;
constexpr auto kProblem = v1::Finding::VERDICT_PROBLEM;
constexpr auto kUnknown = v1::Finding::VERDICT_UNKNOWN;

Place Owned(const char* path, int mode, uint32_t user = kUser, uint32_t group = kGroup) {
  return {path, os::Ownership{user, group, static_cast<Perms>(mode)}};
}

class DiagnosisTest : public testing::Test {
 protected:
  DiagnosisTest() {
    facts_.status.mutable_setup()->set_gid(kGroup);
    model_.set_name("m");
    model_.set_numa("bind:1");
    model_.set_kept_bytes(kGiB);
  }

  std::vector<v1::Finding> Faults() const {
    const v1::Diagnosis diagnosis = Diagnose(facts_);
    std::vector<v1::Finding> faults;
    for (const v1::Finding& finding : diagnosis.findings()) {
      if (finding.verdict() != v1::Finding::VERDICT_OK) faults.push_back(finding);
    }
    return faults;
  }

  void ExpectHealthy() const {
    for (const v1::Finding& fault : Faults()) ADD_FAILURE() << fault.message();
    EXPECT_TRUE(Diagnose(facts_).ok());
  }

  void ExpectOnly(v1::Finding::Verdict verdict, const char* topic, const char* remedy) const {
    const std::vector<v1::Finding> faults = Faults();
    ASSERT_EQ(faults.size(), 1U) << Diagnose(facts_).DebugString();
    EXPECT_EQ(faults[0].verdict(), verdict);
    EXPECT_EQ(faults[0].topic(), topic);
    EXPECT_THAT(faults[0].remedy(), HasSubstr(remedy));
    EXPECT_EQ(Diagnose(facts_).ok(), verdict != kProblem);
  }

  static void Fill(v1::Note& note, const char* topic, const char* remedy) {
    note.set_topic(topic);
    note.set_remedy(remedy);
  }

  Facts facts_{.kernel = {"6.1.0", "madvise", "never", false, true, 0},
               .memory_nodes = 2,
               .user_id = kUser,
               .budget_bytes = 8 * kGiB,
               .rights = os::ProcessRights{.moves_shared_pages = true, .groups = {kGroup}},
               .runtime_dir = Owned("/run/w", 0710),
               .store_dir = Owned("/store", 0710),
               .state_dir = Owned("/state", 0700),
               .store_mount = os::Mount{"/store", "tmpfs", 8 * kGiB, "always"},
               .state_mount = os::Mount{"/", "ext4"},
               .model_roots = {Owned("/models", 0750, 0)},
               .mapped_models = {{"m", {Owned("/models/it's", 0644)}}}};
  v1::Model& model_ = *facts_.status.add_models();
};

TEST_F(DiagnosisTest, AHealthyHostHasNoFault) { ExpectHealthy(); }

TEST_F(DiagnosisTest, TheLockLimitMustCoverTheBudget) {
  facts_.rights->lock_limit = 8 * kGiB;
  ExpectHealthy();
  facts_.rights->lock_limit = 8 * kMiB;
  ExpectOnly(kWarning, "locking", "LimitMEMLOCK=infinity");
  facts_.rights->locks_past_limit = true;
  ExpectHealthy();
}

TEST_F(DiagnosisTest, RightsThatCannotBeSeenAreUnknown) {
  model_.set_numa("none");
  facts_.rights.reset();
  ExpectOnly(kUnknown, "locking", "as root");
}

TEST_F(DiagnosisTest, HugePagesMustBeOn) {
  facts_.kernel.huge_pages = "never";
  ExpectOnly(kWarning, "huge-pages", "echo madvise");
  facts_.kernel.huge_pages = "";
  ExpectOnly(kWarning, "huge-pages", "CONFIG_TRANSPARENT_HUGEPAGE");
  facts_.kernel.huge_pages = "always";
  facts_.kernel.shared_huge_pages = "deny";
  ExpectOnly(kWarning, "huge-pages", "shmem_enabled");
}

TEST_F(DiagnosisTest, OnlyTheStoresOwnMountIsRemountedHuge) {
  facts_.store_mount->huge_pages = "never";
  ExpectOnly(kWarning, "huge-pages", "remount,huge=within_size /store");
  facts_.store_dir.path = "/store/below";
  ExpectOnly(kWarning, "huge-pages", "-t tmpfs -o huge=within_size");
  EXPECT_THAT(Faults().at(0).message(), HasSubstr("only the client library"));
  facts_.kernel.release = "5.15.0-generic";
  EXPECT_THAT(Faults().at(0).message(), HasSubstr("before 6.1"));
  facts_.kernel.shared_huge_pages = "force";
  ExpectHealthy();
}

TEST_F(DiagnosisTest, TheStoreMustBeATmpfsThatHoldsTheBudget) {
  facts_.store_mount->bytes = 64 * kMiB;
  ExpectOnly(kWarning, "store", "remount,size=8192m /store");
  facts_.store_mount = os::Mount{"/", "ext4"};
  ExpectOnly(kWarning, "store", "-t tmpfs");
}

TEST_F(DiagnosisTest, SwapMattersUnlessItIsForbidden) {
  facts_.kernel.swap_bytes = kGiB;
  ExpectOnly(kWarning, "store", "MemorySwapMax=0");
  facts_.rights->may_swap = false;
  ExpectHealthy();
  facts_.rights->may_swap = true;
  facts_.store_mount->may_swap = false;
  ExpectHealthy();
}

TEST_F(DiagnosisTest, BalancingMattersWithSeveralNodes) {
  facts_.kernel.numa_balancing = true;
  ExpectOnly(kWarning, "numa", "kernel.numa_balancing=0");
  facts_.memory_nodes = 1;
  ExpectHealthy();
}

TEST_F(DiagnosisTest, MovingPagesMattersToAPlacedModel) {
  facts_.rights->moves_shared_pages = false;
  ExpectOnly(kWarning, "numa", "CAP_SYS_NICE");
  model_.set_numa("none");
  ExpectHealthy();
}

TEST_F(DiagnosisTest, MisplacedBytesAreReportedOnce) {
  model_.set_misplaced_bytes(kMiB);
  ExpectHealthy();
  model_.set_misplaced_bytes(100 * kMiB);
  Fill(*model_.add_notes(), "numa", "move it");
  ExpectOnly(kWarning, "numa", "`weightctl move m bind:1`");
}

TEST_F(DiagnosisTest, FoldersAdmitTheGroupAndNobodyElse) {
  facts_.store_dir = Owned("/store", 0730);
  ExpectOnly(kProblem, "permissions", "chmod 0710 /store");
  facts_.store_dir = Owned("/store", 0700);
  ExpectOnly(kProblem, "permissions", "chmod 0710 /store");
  facts_.store_dir = Owned("/store", 0710, kUser, 5);
  ExpectOnly(kProblem, "permissions", "chgrp 200 /store");
  facts_.store_dir = Owned("/store", 0711);
  ExpectOnly(kWarning, "permissions", "chmod 0710 /store");
  facts_.store_dir.ownership.reset();
  ExpectOnly(kUnknown, "permissions", "as root");
}

TEST_F(DiagnosisTest, ModelRootsAreReadableAndNotOpenToAll) {
  facts_.model_roots = {Owned("/models", 0700, 0)};
  ExpectOnly(kWarning, "permissions", "chmod -R g+rX /models");
  facts_.model_roots = {Owned("/models", 0777, 0)};
  ExpectOnly(kWarning, "permissions", "chmod o-w /models");
}

TEST_F(DiagnosisTest, HardLinksMatterWithModelRoots) {
  facts_.kernel.protected_hardlinks = false;
  ExpectOnly(kProblem, "permissions", "fs.protected_hardlinks=1");
  facts_.model_roots.clear();
  ExpectHealthy();
}

TEST_F(DiagnosisTest, AMappedFileIsWritableByItsOwnerAlone) {
  facts_.mapped_models[0].files[0].ownership->mode |= Perms::group_write;
  ExpectOnly(kWarning, "permissions", R"(chmod go-w '/models/it'\''s')");
}

TEST_F(DiagnosisTest, AnOperatorsModelShouldNotLieWhereMembersWrite) {
  facts_.model_roots[0].ownership->mode |= Perms::group_write;
  ExpectHealthy();
  model_.mutable_source()->set_location(facts_.model_roots[0].path / "m");
  ExpectOnly(kWarning, "permissions", "chmod g-w");
}

TEST_F(DiagnosisTest, StateMustOutlastAReboot) {
  facts_.state_mount->type = "tmpfs";
  ExpectOnly(kWarning, "state", "--state-dir");
}

TEST_F(DiagnosisTest, StateThatCannotBeSavedIsAProblem) {
  Fill(*facts_.status.add_notes(), "state", "free some room");
  ExpectOnly(kProblem, "state", "free some room");
  facts_.state_dir = {};
  ExpectOnly(kWarning, "state", "free some room");
}

TEST_F(DiagnosisTest, AFailedModelIsAProblem) {
  facts_.status.add_failed()->set_name("broken");
  ExpectOnly(kProblem, "models", "weightctl unload broken");
}

TEST_F(DiagnosisTest, ANoteIsAFaultIfItHasARemedy) {
  Fill(*model_.add_notes(), "residency", "");
  ExpectHealthy();
  Fill(*model_.add_notes(), "budget", "raise it");
  ExpectOnly(kWarning, "budget", "raise it");
}

TEST_F(DiagnosisTest, OnlyADaemonThatIsThereButOutOfReachIsAProblem) {
  facts_.unreachable = Error{Code::kUnavailable, "none runs; start one"};
  ExpectOnly(kWarning, "daemon", "systemctl start weightd");
  facts_.unreachable = Error{Code::kTimeout, "it is silent; wake it"};
  ExpectOnly(kProblem, "daemon", "wake it");
  facts_.unreachable = Error{Code::kDenied, "only its group; join it"};
  ExpectOnly(kProblem, "permissions", "join it");
}

}  // namespace
}  // namespace weightd::cli
