// Which files a source stands for, on real folders.
#include "common/sources/checkpoint.h"

#include "checkpoint_fixture.h"
#include "common/formats/limits.h"

namespace weightd::test {
namespace {

TEST_F(CheckpointTest, ALoneFileIsKnownByItsContent) {
  Add({"tiny.dat", "config.json"});
  const Checkpoint checkpoint = Must(Open("tiny.dat"));
  EXPECT_EQ(checkpoint.format, "safetensors");
  EXPECT_EQ(checkpoint.default_name, "tiny");
  EXPECT_EQ(checkpoint.entry, "model.safetensors");
  EXPECT_EQ(checkpoint.Bytes(), fs::file_size(folder_ / "tiny.dat"));
  EXPECT_TRUE(checkpoint.side_files.empty());
}

TEST_F(CheckpointTest, AWrongSourceIsExplained) {
  EXPECT_THAT(sources::Open({.location = "relative"}), FailsWith(Code::kInvalid, "absolute"));
  EXPECT_THAT(Open("absent"), FailsWith(Code::kNotFound, (folder_ / "absent").string()));
  EXPECT_THAT(Open(), FailsWith(Code::kNotFound, "holds no weights"));
  Add({"m.safetensors"});
  EXPECT_THAT(Open("m.safetensors", "fp16"), FailsWith(Code::kInvalid, "--variant"));
}

TEST_F(CheckpointTest, TheFolderTheIndexAndAnyShardAllMeanTheWholeSet) {
  AddIndexed(kIndex, kShards);
  for (const std::string& name : {std::string(), kIndex, kShards[1]}) {
    const Checkpoint checkpoint = Must(Open(name));
    EXPECT_EQ(NamesOf(checkpoint.files), kShards) << name;
    EXPECT_EQ(NamesOf(checkpoint.side_files), Names{kIndex});
    EXPECT_EQ(checkpoint.default_name, folder_.path().filename().string());
    EXPECT_EQ(checkpoint.tensors.at(1).name, kShards[1]);
    EXPECT_EQ(checkpoint.tensors.at(1).file, 1U);
  }
}

TEST_F(CheckpointTest, AnIndexMayNameAnyFilesBeneathIt) {
  const Names files = {"embed.safetensors", "head.safetensors", "parts/rest.safetensors"};
  AddIndexed(kIndex, files);
  EXPECT_EQ(Chosen(), files);
  EXPECT_EQ(Chosen("head.safetensors"), files);
}

TEST_F(CheckpointTest, ShardsNeedNoIndexAndMayCountFromZero) {
  const Names files = {"model-00000-of-00002.safetensors", kShards[0]};
  Add(files);
  EXPECT_EQ(Chosen(), files);
}

TEST_F(CheckpointTest, AMissingShardIsNamedWithOrWithoutAnIndex) {
  Add({kShards[0]});
  EXPECT_THAT(Open(), FailsWith(Code::kBadFile, "missing '" + kShards[1]));
  folder_.Write(kIndex, IndexOf(kShards));
  EXPECT_THAT(Open(), FailsWith(Code::kBadFile, "missing '" + kShards[1]));
  if (!kIsPosix) GTEST_SKIP() << "Wine makes no links";
  fs::create_symlink("blob", folder_ / kShards[1]);
  EXPECT_THAT(Open(), FailsWith(Code::kNotFound, kShards[1] + ": a dangling link"));
}

TEST_F(CheckpointTest, ADamagedShardIsNamed) {
  AddIndexed(kIndex, kShards);
  fs::resize_file(folder_ / kShards[1], 20);
  EXPECT_THAT(Open(), FailsWith(Code::kBadFile, kShards[1] + ": truncated"));
}

TEST_F(CheckpointTest, AnIndexOfAnotherBuildGivesWayWithANote) {
  Add(kShards);
  folder_.Write(kIndex, IndexOf({"model-00001-of-00003.safetensors"}));
  EXPECT_EQ(Chosen(), kShards);
  EXPECT_EQ(Topics(Must(Open())), Names{"stale-index"});
}

TEST_F(CheckpointTest, OfTwoNumberingsTheIndexOrTheNamedShardDecides) {
  const Names other = {"model-00001-of-00001.safetensors"};
  Add(kShards);
  Add(other);
  EXPECT_THAT(Open(), FailsWith(Code::kInvalid, "each start a complete set"));
  folder_.Write(kIndex, IndexOf(kShards));
  EXPECT_EQ(Chosen(), kShards);
  EXPECT_EQ(Chosen(other[0]), other);
}

TEST_F(CheckpointTest, AnIndexCannotLeaveItsFolder) {
  Add({"secret"});
  if (!kIsPosix) {
    folder_.Write("inner/" + kIndex, IndexOf({"./C:../secret"}));
    EXPECT_THAT(Open("inner"), FailsWith(Code::kBadFile, "outside its folder"));
  }
  for (const std::string& name : Names{"../secret", "a/../../secret", R"(..\\secret)",
                                       (folder_ / "secret").generic_string()}) {
    folder_.Write("inner/" + kIndex, IndexOf({name}));
    EXPECT_THAT(Open("inner"), FailsWith(Code::kBadFile, "outside its folder")) << name;
  }
}

TEST_F(CheckpointTest, ADamagedIndexIsNamed) {
  Add(kShards);
  for (const char* text : {"", "{", "[]", "{}", "{} {}", R"({"weight_map":{}})",
                           R"({"weight_map":[]})", R"({"weight_map":{"t":1}})"}) {
    folder_.Write(kIndex, text);
    EXPECT_THAT(Open(), FailsWith(Code::kBadFile, kIndex + ": ")) << text;
  }
}

TEST_F(CheckpointTest, AnIndexMayBeSavedByWindowsTools) {
  Add(kShards);
  folder_.Write(kIndex, "\xEF\xBB\xBF" + IndexOf(kShards));
  EXPECT_EQ(Chosen(), kShards);
  std::string utf16 = "\xFF\xFE";
  for (const char c : IndexOf(kShards)) utf16 += {c, '\0'};
  folder_.Write(kIndex, utf16);
  EXPECT_THAT(Open(), FailsWith(Code::kBadFile, "this is not UTF-8; save it as that"));
}

TEST_F(CheckpointTest, ANameMayNotRepeatInAFileOrAcrossShards) {
  folder_.Write("twice", Safetensors({{"t"}, {"t"}}));
  EXPECT_THAT(Open("twice"), FailsWith(Code::kBadFile, "duplicate tensor 't'"));
  for (const std::string& shard : kShards) folder_.Write(shard, Safetensors({{"t"}}));
  EXPECT_THAT(Open(), FailsWith(Code::kBadFile, "duplicate tensor 't', which '" + kShards[0]));
}

TEST_F(CheckpointTest, CopiesAreChosenInTheOrderOfTransformers) {
  const Names bin_shards = {"pytorch_model-00001-of-00001.bin"};
  AddIndexed("pytorch_model.bin.index.json", bin_shards);
  EXPECT_EQ(Chosen(), bin_shards);
  Add({"pytorch_model.bin"});
  EXPECT_EQ(Chosen(), Names{"pytorch_model.bin"});
  AddIndexed(kIndex, kShards);
  EXPECT_EQ(Chosen(), kShards);
  Add({"model.safetensors"});
  EXPECT_EQ(Chosen(), Names{"model.safetensors"});
  EXPECT_EQ(Topics(Must(Open())), Names{"choice"});
}

TEST_F(CheckpointTest, AVariantIsTakenWhenAskedForOrAlone) {
  Add({"model.fp16.safetensors"});
  EXPECT_EQ(Chosen(), Names{"model.fp16.safetensors"});
  Add({"model.bf16.safetensors"});
  EXPECT_THAT(Open(), FailsWith(Code::kInvalid, "several models"));
  Add({"model.safetensors"});
  EXPECT_EQ(Chosen(), Names{"model.safetensors"});
  EXPECT_EQ(Chosen("", "fp16"), Names{"model.fp16.safetensors"});
  EXPECT_THAT(Open("", "fp1"), FailsWith(Code::kNotFound, "'model.fp16.safetensors'"));
}

TEST_F(CheckpointTest, ShardedVariantsAreNamedInTwoWays) {
  const Names newer = {"model.fp16-00001-of-00002.safetensors",
                       "model.fp16-00002-of-00002.safetensors"};
  const Names older = {"model-00001-of-00002.bf16.safetensors",
                       "model-00002-of-00002.bf16.safetensors"};
  AddIndexed(kIndex, kShards);
  AddIndexed("model.safetensors.index.fp16.json", newer);
  AddIndexed("model.safetensors.bf16.index.json", older);
  EXPECT_EQ(Chosen(), kShards);
  EXPECT_EQ(Chosen("", "fp16"), newer);
  EXPECT_EQ(Chosen("", "bf16"), older);
}

TEST_F(CheckpointTest, AConsolidatedCopyIsNeverMixedWithShards) {
  AddIndexed(kIndex, kShards);
  Add({"consolidated.safetensors", "original/model.safetensors"});
  EXPECT_EQ(Chosen(), kShards);
  EXPECT_EQ(Chosen("", "consolidated"), Names{"consolidated.safetensors"});
  EXPECT_EQ(Must(Open("consolidated.safetensors")).tensors.size(), 1U);
}

TEST_F(CheckpointTest, DotFilesTrainerStateAndAdaptersAreNotTheModel) {
  Add({"._model.safetensors", "training_args.bin", "optimizer.pt", "scheduler.pt",
       "rng_state.pth"});
  EXPECT_THAT(Open(), FailsWith(Code::kNotFound, "holds no weights"));
  Add({"adapter_model.safetensors", "net.safetensors"});
  EXPECT_EQ(Chosen(), Names{"net.safetensors"});
}

TEST_F(CheckpointTest, APipelinePrefixesItsComponentsAndSkipsTheAllInOneFile) {
  for (const char* file : {"all_in_one.safetensors", "text_encoder/model.safetensors",
                           "unet/diffusion_pytorch_model.safetensors",
                           "unet/diffusion_pytorch_model.fp16.safetensors"}) {
    folder_.Write(file, Safetensors({{"w"}}));
  }
  for (const char* file : {"model_index.json", "scheduler/scheduler_config.json"})
    folder_.Write(file, "{}");
  const Checkpoint checkpoint = Must(Open());
  ASSERT_EQ(checkpoint.tensors.size(), 2U);
  EXPECT_EQ(checkpoint.tensors[0].name, "text_encoder/w");
  EXPECT_EQ(checkpoint.tensors[1].name, "unet/w");
  EXPECT_EQ(NamesOf(checkpoint.side_files),
            (Names{"model_index.json", "scheduler/scheduler_config.json"}));
  EXPECT_EQ(Chosen("", "fp16"), (Names{"text_encoder/model.safetensors",
                                       "unet/diffusion_pytorch_model.fp16.safetensors"}));
  EXPECT_THAT(Open("", "int8"), FailsWith(Code::kNotFound, "variant 'int8'"));
}

TEST_F(CheckpointTest, InTheHubCacheSiblingsStandBesideTheLink) {
  if (!kIsPosix) GTEST_SKIP() << "Wine makes no links";
  const std::string snapshot = "models--org--tiny/snapshots/0123/";
  fs::create_directories(folder_ / snapshot);
  for (size_t i = 0; i < kShards.size(); ++i) {
    Add({fmt::format("models--org--tiny/blobs/{}", i)});
    fs::create_symlink(fmt::format("../../blobs/{}", i), folder_ / (snapshot + kShards[i]));
  }
  for (const std::string& name : {snapshot, snapshot + kShards[0]}) {
    EXPECT_EQ(Chosen(name), kShards);
    EXPECT_EQ(Must(Open(name)).default_name, "org/tiny");
  }
}

}  // namespace
}  // namespace weightd::test
