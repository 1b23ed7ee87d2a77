// Folders that are incomplete, or hold more than their model.
#include "checkpoint_fixture.h"

namespace weightd::test {
namespace {

using testing::HasSubstr;
using testing::Not;

const std::string kUnet = "unet/diffusion_pytorch_model.safetensors";
const std::string kVae = "vae/diffusion_pytorch_model.safetensors";
const std::string kSnapshot = "models--o--m/snapshots/0123/";

class FolderTest : public CheckpointTest {
 protected:
  void AddModelIndex() {
    folder_.Write("model_index.json", R"({"_class_name": "Pipeline", "sizes": [1, 2],
        "unet": ["diffusers", "UNet2DModel"], "vae": ["diffusers", "AutoencoderKL"],
        "scheduler": ["diffusers", "DDIMScheduler"], "words": ["transformers", "CLIPTokenizer"],
        "feature_extractor": ["transformers", "CLIPImageProcessor"], "checker": [null, null]})");
  }

  // One tensorless GGUF file of version 3.
  void AddGguf(const std::string& file) { folder_.Write(file, "GGUF\3" + std::string(27, '\0')); }

  Result<Checkpoint> OpenHub(const std::string& variant = "") {
    return TRY(sources::Open({"hf:o/m", folder_.path().string(), variant})).checkpoint;
  }
};

TEST_F(FolderTest, AListedComponentMustHaveItsWeights) {
  AddModelIndex();
  Add({kVae});
  for (const std::string name : {"unet", "scheduler", "words", "feature_extractor", "checker"}) {
    folder_.Write(name + "/config.json", "{}");
  }
  EXPECT_THAT(Open(), FailsWith(Code::kBadFile, "missing the weights of 'unet', which"));
  fs::remove(folder_ / "unet/config.json");
  Add({kUnet + ".part"});
  EXPECT_THAT(Open(), FailsWith(Code::kBadFile, "missing the weights of 'unet', which"));
  fs::rename(folder_ / (kUnet + ".part"), folder_ / kUnet);
  EXPECT_EQ(Chosen(), (Names{kUnet, kVae}));
  EXPECT_EQ(Topics(Must(Open())), Names{});
}

TEST_F(FolderTest, APipelineSaysWhatItDidWithout) {
  AddModelIndex();
  Add({"all_in_one.safetensors"});
  folder_.Write("vae/config.json", "{}");
  EXPECT_EQ(Chosen(), Names{"all_in_one.safetensors"});
  EXPECT_EQ(Topics(Must(Open())), Names{"pipeline"});
  Add({kVae});
  EXPECT_EQ(Chosen(), Names{kVae});
  EXPECT_THAT(Must(Open()).notes.at(0).message, HasSubstr("without 'unet', which"));
}

TEST_F(FolderTest, OnlyListedSubFoldersAreComponentsIfAnyIsListed) {
  AddModelIndex();
  Add({kUnet, kVae, "backup/model.safetensors", "checker/model.safetensors"});
  EXPECT_EQ(Chosen(), (Names{kUnet, kVae}));
  folder_.Write("model_index.json", R"({"_class_name": "Pipeline"})");
  EXPECT_EQ(Chosen().size(), 4U);
}

TEST_F(FolderTest, ACompanionDoesNotStandInForAnUnfinishedModel) {
  Add({"mmproj-f16.gguf"});
  EXPECT_EQ(Chosen(), Names{"mmproj-f16.gguf"});
  Add({"m-Q4_0.gguf.part"});
  EXPECT_THAT(Open(), FailsWith(Code::kBadFile, "'m-Q4_0.gguf.part' is an unfinished download"));
  EXPECT_EQ(Chosen("", "mmproj-f16.gguf"), Names{"mmproj-f16.gguf"});

  Add({kSnapshot + "mmproj-f16.gguf", "models--o--m/blobs/aa.incomplete"});
  EXPECT_THAT(OpenHub(), FailsWith(Code::kBadFile, "unfinished download"));
  EXPECT_EQ(NamesOf(Must(OpenHub("mmproj")).files), Names{"mmproj-f16.gguf"});
}

TEST_F(FolderTest, ACompanionDoesNotStandInForAModelInASubFolder) {
  Add({"mmproj-F16.gguf", "F16/m-F16.gguf"});
  EXPECT_THAT(Open(), FailsWith(Code::kInvalid, "'F16/m-F16.gguf'"));
  EXPECT_EQ(Chosen("", "F16"), Names{"F16/m-F16.gguf"});
  EXPECT_EQ(Chosen("", "mmproj"), Names{"mmproj-F16.gguf"});
}

TEST_F(FolderTest, AnAdapterLoadsBesideItsTrainersCheckpoints) {
  Add({"adapter_model.safetensors", "step-5/adapter_model.safetensors", "step-5/optimizer.pt"});
  EXPECT_EQ(Chosen(), Names{"adapter_model.safetensors"});
}

TEST_F(FolderTest, AnAdapterWinsOverWhatWasTrainedBesideItButNotOverItsBase) {
  Add({"adapter_model.safetensors", "non_lora_trainables.safetensors"});
  EXPECT_EQ(Chosen(), Names{"adapter_model.safetensors"});
  Add({"model.safetensors"});
  EXPECT_EQ(Chosen(), Names{"model.safetensors"});
}

TEST_F(FolderTest, AnIndexWithoutShardsGivesWayOnlyToACopyOfItsModel) {
  folder_.Write(kIndex, IndexOf(kShards));
  for (const char* rival : {"adapter_model.safetensors", "mmproj.gguf", "x.safetensors"}) {
    Add({rival});
    EXPECT_THAT(Open(), FailsWith(Code::kBadFile, "missing '" + kShards[0])) << rival;
  }
  Add({"pytorch_model.bin"});
  EXPECT_EQ(Chosen(), Names{"pytorch_model.bin"});
}

TEST_F(FolderTest, ShardsThatAnIndexLeavesOutAreAddedOrMissed) {
  AddIndexed(kIndex, {kShards[0]});
  EXPECT_THAT(Open(), FailsWith(Code::kBadFile, "missing '" + kShards[1]));
  Add({kShards[1]});
  for (const std::string& name : {std::string(), kIndex, kShards[0], kShards[1]}) {
    EXPECT_EQ(Chosen(name), kShards) << name;
    EXPECT_EQ(Topics(Must(Open(name))), Names{"stale-index"}) << name;
  }
}

TEST_F(FolderTest, AnyFileThatAnyIndexListsStandsForTheSetAndIsNoRival) {
  const std::vector<std::pair<std::string, Names>> cases = {
      {kIndex, {kShards[0], kShards[1], "model_mtp.safetensors"}},
      {"pytorch_model.bin.index.json", {"p1.bin", "p2.bin"}}};
  for (const auto& [index, files] : cases) {
    AddIndexed(index, files);
    for (const std::string& name : {std::string(), files.front(), files.back()}) {
      EXPECT_EQ(Chosen(name), files) << name;
      EXPECT_EQ(Topics(Must(Open(name))), Names{}) << name;
    }
    for (const std::string& file : files) fs::remove(folder_ / file);
    fs::remove(folder_ / index);
  }
}

TEST_F(FolderTest, AVariantThatNamesAShardPicksItsNumbering) {
  const Names single = {"model-00001-of-00001.safetensors"};
  const std::string stray = "model-00001-of-00003.safetensors";
  Add({single[0], kShards[0], kShards[1], stray});
  for (const bool indexed : {false, true}) {
    if (indexed) folder_.Write(kIndex, IndexOf(kShards));
    EXPECT_EQ(Chosen("", single[0]), single);
    EXPECT_EQ(Chosen("", kShards[1]), kShards);
    EXPECT_THAT(Open("", stray), FailsWith(Code::kBadFile, "missing 'model-00002-of-00003"));
  }
}

TEST_F(FolderTest, AVariantReachesIntoSubFolders) {
  AddGguf(kSnapshot + "small/m-Q4_K_M.gguf");
  for (const char* variant : {"q4_k_m", "small", "m-Q4_K_M.gguf", "small/m-Q4_K_M.gguf"}) {
    const Checkpoint checkpoint = Must(OpenHub(variant));
    EXPECT_EQ(checkpoint.folder / checkpoint.entry, folder_ / (kSnapshot + "small/m-Q4_K_M.gguf"));
    EXPECT_EQ(checkpoint.files.at(0).part.name, checkpoint.entry);
    EXPECT_EQ(checkpoint.files.at(0).part.prefix, "");
    EXPECT_EQ(checkpoint.default_name, "o/m");
  }
  EXPECT_THAT(OpenHub("Q8_0"), FailsWith(Code::kNotFound, "holds 'small/m-Q4_K_M.gguf'"));
  AddGguf(kSnapshot + "old/m-Q4_K_M.gguf");
  EXPECT_THAT(OpenHub("Q4_K_M"), FailsWith(Code::kInvalid, "several models"));
}

TEST_F(FolderTest, WeightsInSubFoldersNeedNoDownload) {
  AddGguf(kSnapshot + "Q4_K_M/m-Q4_K_M.gguf");
  ASSERT_THAT(OpenHub(), FailsWith(Code::kInvalid, "--variant: 'Q4_K_M'"));
  EXPECT_THAT(OpenHub().error().message, Not(HasSubstr("hf download")));
}

TEST_F(FolderTest, AnAdapterLoadsBesideWholeCheckpointsAndItsModules) {
  Add({"adapter_model.safetensors", "checkpoint-5/pytorch_model_fsdp.bin",
       "step-9/model.safetensors", "step-9/optimizer.pt", "2_Dense/model.safetensors"});
  folder_.Write("modules.json", R"([{"path": ""}, {"path": "2_Dense"}])");
  EXPECT_EQ(Chosen(), Names{"adapter_model.safetensors"});
  EXPECT_EQ(Chosen("", "checkpoint-5"), Names{"pytorch_model_fsdp.bin"});
}

TEST_F(FolderTest, AHeadDoesNotWinOverModulesOrAGraph) {
  Add({"st/head.safetensors", "st/0_Transformer/model.safetensors", "onnx/voices.safetensors"});
  folder_.Write("st/modules.json", R"([{"path": "0_Transformer"}])");
  EXPECT_EQ(Chosen("st"), Names{"0_Transformer/model.safetensors"});
  EXPECT_EQ(Chosen("st", "head.safetensors"), Names{"head.safetensors"});
  folder_.Write("onnx/model.onnx", "\x08\x09");
  EXPECT_EQ(Chosen("onnx"), Names{"model.onnx"});
  EXPECT_EQ(NamesOf(Must(Open("onnx")).side_files), Names{"voices.safetensors"});
}

}  // namespace
}  // namespace weightd::test
