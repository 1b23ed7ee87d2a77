// What a valid configuration comes to. tests/e2e/test_config.py has the faults and the warnings.
#include "daemon/service/settings.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "common/base/size.h"
#include "common/os/paths.h"
#include "tests/unit/support/files.h"
#include "tests/unit/support/results.h"

namespace weightd::service {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using test::FailsWith;
using test::Must;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;

Settings Parse(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "weightd");
  std::vector<char*> argv;
  argv.reserve(arguments.size());
  for (std::string& argument : arguments) argv.push_back(argument.data());
  return std::get<Settings>(ParseCommandLine(argv, ""));
}

class SettingsTest : public testing::Test {
 protected:
  fs::path Write(std::string_view text) const { return folder_.Write("weightd.toml", text); }

  Settings Read(std::string_view text, std::vector<std::string> flags = {}) const {
    flags.insert(flags.end(), {"--config", Write(text).string()});
    return Parse(std::move(flags));
  }

  test::TempFolder folder_;
};

TEST_F(SettingsTest, AnEmptyFileGivesTheDefaults) {
  for (const Settings& settings : {Read(""), Parse({})}) {
    EXPECT_EQ(settings.limits.budget_bytes, settings.total_memory / 2);
    EXPECT_EQ(settings.limits.idle_timeout, 0s);
    EXPECT_EQ(settings.store_dir, os::DefaultStoreFolder());
    EXPECT_EQ(settings.state_dir, os::DefaultStateFolder());
    EXPECT_TRUE(settings.state_dir_is_default);
    EXPECT_EQ(settings.log_level, "info");
    EXPECT_FALSE(settings.keep_store || settings.group || settings.grpc || settings.metrics);
    EXPECT_THAT(settings.notes, IsEmpty());
  }
}

TEST_F(SettingsTest, ReadsEveryTopLevelKey) {
  const Settings settings = Read(R"(
    budget = "8 GiB"
    min_available = 1_048_576
    idle_timeout = "30m"
    log_level = "DEBUG"
    runtime_dir = "run/"
    state_dir = "~/state"
    store_dir = "/mnt/store"
    keep_store = true
    group = "root"
    model_roots = ["./a", "/srv/b"]
    [grpc]
    listen = "[::1]:7470"
    [metrics]
    listen = "localhost:7470")");
  EXPECT_EQ(settings.limits, (core::Limits{8 * kGiB, kMiB, 30min}));
  EXPECT_EQ(settings.log_level, "debug");
  EXPECT_EQ(settings.runtime_dir, folder_ / "run");
  EXPECT_EQ(settings.state_dir, os::HomeFolder() / "state");
  EXPECT_FALSE(settings.state_dir_is_default);
  EXPECT_EQ(settings.store_dir, "/mnt/store");
  EXPECT_TRUE(settings.keep_store);
  EXPECT_EQ(settings.group, 0U);
  EXPECT_THAT(settings.model_roots, ElementsAre(folder_ / "a", fs::path("/srv/b")));
  EXPECT_EQ(settings.grpc, (server::TcpEndpoint{"::1", 7470}));
  EXPECT_EQ(settings.metrics, (server::TcpEndpoint{"127.0.0.1", 7470}));
}

TEST_F(SettingsTest, ReadsEveryLoadOption) {
  const Settings settings = Read(R"(
    [[models]]
    name = "chat"
    source = "hf:org/name"
    cache_dir = "hub"
    variant = "fp16"
    backing = "copy"
    dtype = "BF16"
    pad_rows = true
    repack = true
    numa = "Split:3,2,0"
    hot = ["embed.*", "*.attn"]
    priority = -5
    pin = true
    idle_timeout = "never"
    verify = true
    [[models]]
    name = "blob"
    source = "blob.bin"
    raw = true
    hot = "data")");
  ASSERT_EQ(settings.models.size(), 2U);
  const LoadRequest& chat = settings.models[0];
  EXPECT_EQ(chat.name, "chat");
  EXPECT_EQ(chat.source.location, "hf:org/name");
  EXPECT_EQ(chat.source.cache_dir, folder_ / "hub");
  EXPECT_EQ(chat.source.variant, "fp16");
  EXPECT_EQ(chat.backing, Backing::kCopy);
  EXPECT_EQ(chat.dtype, "bf16");
  EXPECT_EQ(chat.numa, "split:0,2-3");
  EXPECT_THAT(chat.hot, ElementsAre("embed.*", "*.attn"));
  EXPECT_EQ(chat.priority, -5);
  EXPECT_TRUE(chat.pad_rows && chat.repack && chat.pin && chat.verify);
  EXPECT_EQ(chat.idle_timeout_seconds, 0U);

  const LoadRequest blob{.source = {.location = (folder_ / "blob.bin").string(), .raw = true},
                         .name = "blob",
                         .hot = {"data"}};
  EXPECT_EQ(settings.models[1], blob);
}

TEST_F(SettingsTest, SpellingOutADefaultChangesNoRequest) {
  const std::string model = "[[models]]\nname = 'm'\nsource = 'm'\n";
  const Settings terse = Read(model);
  const Settings wordy =
      Read(model + "backing = 'auto'\nnuma = 'none'\nhot = []\npin = false\nfollow = true\n");
  EXPECT_EQ(terse.models.at(0), wordy.models.at(0));
}

TEST_F(SettingsTest, ReadsSizesAsPeopleTypeThem) {
  for (const char* size : {"'8G'", "'8 GiB'", "'8gib'", "'8Gi'", "'8192 M'", "8589934592"}) {
    EXPECT_EQ(Read(fmt::format("budget = {}", size)).limits.budget_bytes, 8 * kGiB) << size;
  }
}

TEST_F(SettingsTest, AShareIsOfTheMemoryThatTheStartFound) {
  Settings settings = Read("budget = '50%'");
  EXPECT_EQ(Must(ReadAgain(settings)).limits, settings.limits);
  settings.total_memory = 100 * kMiB;
  EXPECT_EQ(Must(ReadAgain(Must(ReadAgain(settings)))).limits.budget_bytes, 50 * kMiB);
}

TEST_F(SettingsTest, FlagsOutrankTheFileOnEveryReading) {
  const Settings first = Read("budget = '64M'\nmodel_roots = ['/c']\ngroup = 7\n",
                              {"--budget", "32M", "--group", "7", "--keep-store", "--model-root",
                               "/a", "--model-root", "b"});
  for (const Settings& settings : {first, Must(ReadAgain(first))}) {
    EXPECT_EQ(settings.limits.budget_bytes, 32 * kMiB);
    EXPECT_EQ(settings.group, 7U);
    EXPECT_TRUE(settings.keep_store);
    EXPECT_THAT(settings.model_roots, ElementsAre(fs::path("/a"), fs::current_path() / "b"));
  }
}

TEST_F(SettingsTest, OnlyAFlagThatDisagreesIsNoted) {
  EXPECT_THAT(Read("budget = '64M'", {"--budget", "65536KiB"}).notes, IsEmpty());
  EXPECT_THAT(Read("\nbudget = '64M'", {"--budget", "32M"}).notes,
              ElementsAre(Field(&Note::message, HasSubstr("weightd.toml:2: budget is ignored"))));
}

TEST_F(SettingsTest, ReadingAgainKeepsNothingOfTheOldFile) {
  const Settings first =
      Read("log_level = 'debug'\nbudget = 8\n[[models]]\nname = 'm'\nsource = 'm'");
  EXPECT_EQ(first.notes.size(), 1U);
  Write("idle_timeout = 90");
  const Settings second = Must(ReadAgain(first));
  EXPECT_EQ(second.log_level, "info");
  EXPECT_EQ(second.limits.idle_timeout, 90s);
  EXPECT_THAT(second.models, IsEmpty());
  EXPECT_THAT(second.notes, IsEmpty());

  Write("\nbudgte = '1G'");
  EXPECT_THAT(ReadAgain(second), FailsWith(Code::kInvalid, "weightd.toml:2: unknown key"));
  fs::remove(second.config_file);
  EXPECT_THAT(ReadAgain(second), FailsWith(Code::kInvalid, "weightd.toml: cannot open"));
}

TEST(DefaultStateFolderTest, DiffersForEachStore) {
  const auto state_for = [](const std::string& store) {
    return Parse({"--store-dir", store}).state_dir;
  };
  const fs::path base = os::DefaultStateFolder();
  EXPECT_EQ(state_for(os::DefaultStoreFolder().string() + "/"), base);
  EXPECT_EQ(state_for("/mnt/fast/weightd-2"), base / "stores/mnt_fast_weightd-2");

  const std::string deep = "/" + std::string(200, 'a') + "/" + std::string(200, 'b');
  const std::vector<std::string> stores = {"/a/b", "/a_b", "/a%5Fb", "/a b", deep, deep + "c"};
  std::set<fs::path> states;
  for (const std::string& store : stores) {
    const fs::path state = state_for(store);
    EXPECT_EQ(state.parent_path(), base / "stores");
    EXPECT_LE(state.filename().string().size(), 255U);
    states.insert(state);
  }
  EXPECT_EQ(states.size(), stores.size());
}

}  // namespace
}  // namespace weightd::service
