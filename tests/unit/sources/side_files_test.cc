// What a copy of a folder holds, and which of its files are the weights.
#include "checkpoint_fixture.h"

namespace weightd::test {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAreArray;

const std::string kGraph = "\x08\x09";

class SideFilesTest : public CheckpointTest {
 protected:
  void AddText(const Names& files, const std::string& text = "{}") {
    for (const std::string& file : files) folder_.Write(file, text);
  }

  Result<sources::OpenCheckpoint> OpenWith(const std::string& variant, const Names& exclude = {}) {
    return sources::Open(
        {.location = folder_.path().string(), .variant = variant, .exclude = exclude});
  }

  void ExpectSplit(const Names& held, const Names& left_out, const std::string& variant = "",
                   const Names& exclude = {}) {
    const sources::OpenCheckpoint open = Must(OpenWith(variant, exclude));
    Names found;
    for (const sources::LeftOut& each : open.left_out) found.push_back(each.name);
    EXPECT_THAT(NamesOf(open.checkpoint.side_files), UnorderedElementsAreArray(held));
    EXPECT_THAT(found, UnorderedElementsAreArray(left_out));
  }

  Names TensorNames() {
    Names names;
    const Checkpoint checkpoint = Must(Open());
    for (const formats::Tensor& tensor : checkpoint.tensors) names.push_back(tensor.name);
    return names;
  }
};

TEST_F(SideFilesTest, InDoubtAFileIsKept) {
  Add({"model.safetensors"});
  const Names held = {"modeling_x.py",
                      "spm.model",
                      "scheduler/scheduler_config.json",
                      "scaler.pkl",
                      "sampler_head.pt",
                      "adapter_model.safetensors",
                      "f0_model.pt",
                      "model_mtp.safetensors",
                      "model.vision.safetensors",
                      "campplus.onnx",
                      "codec.gguf",
                      "mmproj-model-f16.gguf",
                      "2_Dense/model.safetensors",
                      "checkpoints/vocoder.pt",
                      "onnx/config.json",
                      "onnx/speech_tokenizer.onnx",
                      "original/tokenizer.model",
                      "model.json"};
  AddText(held);
  ExpectSplit(held, {});
}

TEST_F(SideFilesTest, OtherFormsOfTheWeightsAreLeftOut) {
  Add({"model.safetensors"});
  const Names rivals = {"pytorch_model.bin",
                        "tf_model.h5",
                        "tf_model.h5.index.json",
                        "flax_model.msgpack",
                        "rust_model.ot",
                        "model.fp16.safetensors",
                        "model.safetensors.index.json",
                        "model-00001-of-00002.safetensors",
                        "consolidated.safetensors",
                        "original/consolidated.00.pth",
                        "model.onnx",
                        "model.onnx_data",
                        "onnx/vision_encoder_q4.onnx",
                        "decoder_model.onnx",
                        "openvino/openvino_model.bin",
                        "openvino/openvino_model.xml",
                        "64.tflite",
                        "Llama-3-Q4_K_M.gguf",
                        "coreml/a.mlpackage/Data/weights/weight.bin"};
  AddText(rivals);
  ExpectSplit({}, rivals);
}

TEST_F(SideFilesTest, ATrainersLeavingsAndDotFilesAreLeftOut) {
  Add({"model.safetensors"});
  AddText({"optimizer.pt", "rng_state_1.pth", "training_args.bin", "trainer_state.json",
           "train.log", "runs/a/events.out.tfevents.1.host", "checkpoint-500/config.json", ".env",
           ".git/config", "sub/.token", "vocab.txt.part"});
  ExpectSplit({}, {"optimizer.pt", "rng_state_1.pth", "training_args.bin", "trainer_state.json",
                   "train.log", "runs/a/events.out.tfevents.1.host", "checkpoint-500/", ".env",
                   ".git/", "sub/.token", "vocab.txt.part"});
}

TEST_F(SideFilesTest, OneQuantisationKeepsItsProjectors) {
  Add({"m-Q4_K_M.gguf"});
  AddText({"m-Q8_0.gguf", "m-UD-IQ2_XXS.gguf", "BF16/m-BF16-00001-of-00002.gguf", "mmproj-F16.gguf",
           "draft-Q8_0.gguf"});
  const Names others = {"m-Q8_0.gguf", "m-UD-IQ2_XXS.gguf", "BF16/m-BF16-00001-of-00002.gguf"};
  ExpectSplit({"mmproj-F16.gguf", "draft-Q8_0.gguf"}, others, "Q4_K_M");
}

TEST_F(SideFilesTest, APipelineLeavesOutItsAllInOneFileAndKeepsAnAdapter) {
  folder_.Write("model_index.json", R"({"unet": ["diffusers", "UNet2DModel"]})");
  Add({"unet/diffusion_pytorch_model.safetensors"});
  AddText({"offset-lora.safetensors", "unet/diffusion_pytorch_model.non_ema.bin"});
  AddText({"v1-5-pruned.ckpt"}, std::string(1000, 'w'));
  ExpectSplit({"model_index.json", "offset-lora.safetensors"},
              {"unet/diffusion_pytorch_model.non_ema.bin", "v1-5-pruned.ckpt"});
}

TEST_F(SideFilesTest, GlobsLeaveOutMoreButNeverTheWeights) {
  Add({"model.safetensors"});
  AddText(
      {"README.md", "docs/a.md", "assets/a.png", "sub/assets/b.png", "assets.txt", "sub/x.txt"});
  ExpectSplit({"assets.txt"}, {"README.md", "docs/a.md", "assets/", "sub/assets/", "sub/x.txt"}, "",
              {"*.md", "assets/", "./sub/*.txt"});
  EXPECT_THAT(OpenWith("", {"*.safetensors"}), FailsWith(Code::kInvalid, "is loaded from"));
}

TEST_F(SideFilesTest, AFileBringsNoNeighbours) {
  AddIndexed(kIndex, kShards);
  AddText({"config.json", "notes.txt"});
  EXPECT_EQ(NamesOf(Must(Open(kShards[0])).side_files), Names{kIndex});
}

TEST_F(SideFilesTest, TheConfigNamesTheWeightsFirst) {
  Add({"model.safetensors"});
  folder_.Write("config.json",
                R"({"limit": Infinity, "transformers_weights": "tuned/t.safetensors"})");
  EXPECT_THAT(Open(), FailsWith(Code::kBadFile, "missing 'tuned/t.safetensors'"));
  folder_.Write("tuned/t.safetensors", Safetensors({{"w"}}));
  EXPECT_THAT(TensorNames(), ElementsAre("w"));
  ExpectSplit({"config.json"}, {"model.safetensors"});
  folder_.Write("config.json", R"({"transformers_weights": "../t.safetensors"})");
  EXPECT_THAT(Open(), FailsWith(Code::kBadFile, "outside its folder"));
}

TEST_F(SideFilesTest, DiffusersTakesShardsAndTransformersTheWholeFile) {
  const std::string shard = "diffusion_pytorch_model-00001-of-00001.safetensors";
  Add({"diffusion_pytorch_model.safetensors"});
  AddIndexed("diffusion_pytorch_model.safetensors.index.json", {shard});
  EXPECT_EQ(Chosen(), Names{shard});
  Add({"model.safetensors"});
  AddIndexed(kIndex, kShards);
  EXPECT_EQ(Chosen(), Names{"model.safetensors"});
}

TEST_F(SideFilesTest, TheIndexDecidesBetweenShardsThatHoldOneName) {
  for (const char* file : {"a", "b", "c"}) {
    folder_.Write(file + std::string(".safetensors"), Safetensors({{"both"}, {file}}));
  }
  const std::string map =
      R"({"weight_map": {"a": "a.safetensors", "b": "b.safetensors", "c": "c.safetensors")";
  for (uint32_t file = 0; file < 3; ++file) {
    folder_.Write(kIndex, map + fmt::format(R"(, "both": "{:c}.safetensors"}}}})", 'a' + file));
    const Checkpoint checkpoint = Must(Open());
    EXPECT_EQ(checkpoint.tensors.size(), 4U);
    EXPECT_EQ(std::ranges::find(checkpoint.tensors, "both", &formats::Tensor::name)->file, file);
  }
  folder_.Write(kIndex, map + "}}");
  EXPECT_THAT(Open(), FailsWith(Code::kBadFile, "duplicate tensor 'both'"));
}

TEST_F(SideFilesTest, RanksAreOneModelAndEpochsAreNot) {
  for (const Names& ranks : {Names{"rank0.safetensors", "rank1.safetensors"},
                             Names{"model0-mp2.safetensors", "model1-mp2.safetensors"},
                             Names{"consolidated.00.pth", "consolidated.01.pth"}}) {
    for (const std::string& file : ranks) folder_.Write(file, Safetensors({{"w"}}));
    EXPECT_THAT(TensorNames(), ElementsAre(ranks[0] + "/w", ranks[1] + "/w"));
    for (const std::string& file : ranks) fs::remove(folder_ / file);
  }
  Add({"epoch-1.safetensors", "epoch-2.safetensors"});
  EXPECT_THAT(Open(), FailsWith(Code::kInvalid, "several models"));
}

TEST_F(SideFilesTest, ModulesMayLieInSubFoldersAndBehindARouter) {
  folder_.Write("modules.json",
                R"([{"path": "0_Router"}, {"path": "1_Dense"}, {"path": "2_Normalize"}])");
  folder_.Write("0_Router/router_config.json", R"({"types": {"query": "a", "document": "b"}})");
  for (const std::string module : {"0_Router/query", "0_Router/document", "1_Dense", "unlisted"}) {
    folder_.Write(module + "/model.safetensors", Safetensors({{"w"}}));
  }
  EXPECT_THAT(TensorNames(), ElementsAre("0_Router/query/w", "0_Router/document/w", "1_Dense/w"));
}

TEST_F(SideFilesTest, ModelsOfOtherKindsAreKnownByTheirMarks) {
  AddText({"config.json"});
  AddText({"onnx/encoder_model.onnx", "onnx/decoder_model.onnx", "onnx/decoder_model_q4.onnx"},
          kGraph);
  AddText({"onnx/decoder_model.onnx_data", "onnx/decoder_model_q4.onnx_data"});
  EXPECT_EQ(Chosen(), (Names{"onnx/decoder_model.onnx", "onnx/encoder_model.onnx",
                             "onnx/decoder_model.onnx_data"}));
  ExpectSplit({"config.json"}, {"onnx/decoder_model.onnx", "onnx/decoder_model.onnx_data"}, "q4");
  Add({"model.safetensors"});
  EXPECT_EQ(Must(Open()).format, "safetensors");
  EXPECT_EQ(Must(Open("", "onnx")).format, "onnx");

  AddText({"piper/voice.onnx", "piper/voices.bin"}, kGraph);
  EXPECT_EQ(Chosen("piper"), Names{"voice.onnx"});
  folder_.Write("ct2/model.bin", std::string("\6\0\0\0\x0C\0WhisperSpec\0", 18));
  EXPECT_EQ(Must(Open("ct2")).format, "ctranslate2");
  AddText({"ov/openvino_model.xml", "ov/openvino_model.bin"},
          R"(<?xml version="1.0"?><net name="m">)");
  EXPECT_EQ(Must(Open("ov")).format, "openvino");
  EXPECT_EQ(NamesOf(Must(Open("ov")).side_files), Names{"openvino_model.xml"});
  AddText({"none/config.json", "none/model.bin"}, "nothing of the kind");
  EXPECT_FALSE(Open("none").ok());
}

TEST_F(SideFilesTest, OnlyTheNamesThatEnginesReadAreOpenedWhateverTheirMode) {
  if (!kIsPosix) GTEST_SKIP() << "on Windows nobody is given a copy's side files";
  Add({"model.safetensors"});
  const Names secrets = {"wandb_config.json", "config_aws.json", "api_tokens.json",
                         "tokenizer_training_corpus.txt"};
  AddText(secrets);
  AddText({"config.json", "generation_config.json", "preprocessor_config.json", "tokenizer.json",
           "tokenizer_config.json", "special_tokens_map.json", "tokenizer.model.v3"});
  for (const auto& entry : fs::directory_iterator(folder_.path()))
    fs::permissions(entry, fs::perms::owner_read);
  std::vector<sources::SourceFile> files = Must(Open()).side_files;
  std::erase_if(files, [](const sources::SourceFile& file) { return !file.part.is_private; });
  EXPECT_THAT(NamesOf(files), UnorderedElementsAreArray(secrets));
}

TEST_F(SideFilesTest, TheConfigOfAComponentOrAModuleNamesItsWeights) {
  Add({"text/model.safetensors", "text/new.safetensors", "text/model.fp16.safetensors"});
  folder_.Write("text/config.json", R"({"transformers_weights": "new.safetensors"})");
  for (const auto& [list, text] : {std::pair("modules.json", R"([{"path": "text"}])"),
                                   std::pair("model_index.json", R"({"text": ["t", "T"]})")}) {
    folder_.Write(list, text);
    EXPECT_THAT(TensorNames(), ElementsAre("text/text/new.safetensors"));
    ExpectSplit({list, "text/config.json"},
                {"text/model.safetensors", "text/model.fp16.safetensors"});
    EXPECT_EQ(Chosen("", "fp16"), Names{"text/model.fp16.safetensors"});
    fs::remove(folder_ / list);
  }
}

TEST_F(SideFilesTest, AGgufThatIsNamedKeepsUnrelatedOnesAndProjectorsOfAnySpelling) {
  Add({"tts-Q4_K_M.gguf"});
  AddText({"mmproj_f16.gguf", "tts_mmproj-f16.gguf"});
  EXPECT_EQ(Chosen(), Names{"tts-Q4_K_M.gguf"});
  AddText({"tts-Q8_0.gguf", "codec-F16.gguf", "model.safetensors"});
  ExpectSplit({"mmproj_f16.gguf", "tts_mmproj-f16.gguf", "codec-F16.gguf"},
              {"tts-Q8_0.gguf", "model.safetensors"}, "tts-Q4_K_M.gguf");
}

TEST_F(SideFilesTest, ModelsOfOtherNamesInOneFormatAreNoRivals) {
  const std::string diffusers = "diffusion_pytorch_model.safetensors";
  Add({"llm.safetensors", "model.safetensors", "encoder_model.safetensors", diffusers});
  ExpectSplit({"llm.safetensors", "encoder_model.safetensors", diffusers}, {});
  ExpectSplit({"model.safetensors", "encoder_model.safetensors", diffusers}, {}, "llm.safetensors");
}

TEST_F(SideFilesTest, APipelineKeepsItsAddOnsHoweverLarge) {
  AddText({"model_index.json"});
  Add({"unet/diffusion_pytorch_model.safetensors"});
  AddText({"ip-adapter.safetensors", "pytorch_lora_weights.safetensors"}, std::string(1000, 'w'));
  ExpectSplit({"model_index.json", "ip-adapter.safetensors", "pytorch_lora_weights.safetensors"},
              {});
}

TEST_F(SideFilesTest, AnOnnxModelKeepsTheGraphsThatItsEngineOpens) {
  AddText({"model.onnx", "model_q4.onnx", "onnx/vision_encoder.onnx"}, kGraph);
  ExpectSplit({"onnx/vision_encoder.onnx"}, {"model_q4.onnx"});
  folder_.Write("genai_config.json", R"({"model": {"decoder": {"filename": "model_q4.onnx"}}})");
  EXPECT_EQ(Chosen(), Names{"model_q4.onnx"});
  EXPECT_EQ(Chosen("", "model.onnx"), Names{"model.onnx"});
}

TEST_F(SideFilesTest, AQuantisationInASubFolderKeepsWhatIsAtTheTop) {
  Add({"m-Q4_K_M/m-Q4_K_M.gguf"});
  const Names held = {"mmproj-F16.gguf", "params", "template"};
  const Names others = {"Q8_0/m-Q8_0.gguf", "m-Q6_K/m-Q6_K.gguf", "m-Q2_K.gguf"};
  AddText(held);
  AddText(others);
  ExpectSplit(held, others, "Q4_K_M");
}

TEST_F(SideFilesTest, WhatLiesAroundAPickedSubFolderIsListed) {
  Add({"small/model.safetensors", "large/model.safetensors"});
  AddText({"small/config.json", "README.md"});
  ExpectSplit({"config.json"}, {"../README.md", "../large/"}, "small");
}

TEST_F(SideFilesTest, AVariantPicksAnotherKindInASubFolderOfAnyName) {
  AddText({"gpu/int4/model.onnx", "gpu/fp16/model.onnx"}, kGraph);
  AddText({"FP16/m.xml", "FP16/m.bin"}, R"(<?xml version="1.0"?><net name="m">)");
  folder_.Write("ct2/model.bin", std::string("\6\0\0\0\x0C\0WhisperSpec\0", 18));
  Add({"model.safetensors"});
  EXPECT_EQ(Must(Open("", "fp16")).format, "openvino");
  EXPECT_EQ(Must(Open("", "ct2")).format, "ctranslate2");
  for (const char* variant : {"gpu/int4", "gpu/int4/", "gpu/int4/model.onnx"}) {
    EXPECT_EQ(Must(Open("", variant)).folder, folder_ / "gpu/int4");
    ExpectSplit({}, {"../fp16/", "../../FP16/", "../../ct2/", "../../model.safetensors"}, variant);
  }
  EXPECT_FALSE(Open("ct2", "../FP16").ok());
}

}  // namespace
}  // namespace weightd::test
