#include "common/formats/torch/torch.h"

#include <gtest/gtest.h>
#include <malloc.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "common/base/dtype.h"
#include "common/base/text.h"
#include "common/formats/limits.h"
#include "common/formats/torch/pickle.h"
#include "tests/unit/support/files.h"
#include "tests/unit/support/results.h"
#include "tests/unit/torch/writer.h"

namespace weightd::test {
namespace {

using formats::Contents;
using pickle::Call;
using pickle::Dict;
using pickle::Global;
using pickle::Int;
using pickle::Storage;
using pickle::Tensor;
using pickle::Text;
using pickle::Tuple;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const std::vector<StorageSpec> kData = {{"0", 6, Pattern(24)}};
const std::string kFloats = Storage("FloatStorage", "0", 6);
const std::string kMatrix = Tensor(kFloats, 0, {2, 3}, {3, 1});

Result<Contents> Parse(std::string_view bytes) { return ParseTorch(formats::Reader(bytes)); }
Result<Contents> ParseRoot(std::string_view root) { return Parse(ZipCheckpoint(root, kData)); }
auto Refused(std::string_view cause) { return FailsWith(Code::kBadFile, cause); }

std::vector<std::string> Names(std::string_view root) {
  std::vector<std::string> names;
  const Contents contents = Must(ParseRoot(root));
  for (const auto& tensor : contents.tensors) names.push_back(tensor.name);
  return names;
}

std::string Repeat(std::string_view text, size_t times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

TEST(Torch, LeavesSafetensorsAloneWhateverItsLength) {
  for (const std::string start : {"PK\3\4", "\x80\2}\1"}) {
    EXPECT_TRUE(formats::LooksLikeTorch(start + "\x14\1\x08\x08rest"));
    EXPECT_FALSE(formats::LooksLikeTorch(start + std::string(4, '\0') + "{}"));
  }
}

TEST(Torch, NamesTensorsByTheirPath) {
  EXPECT_THAT(Names(kMatrix), ElementsAre("tensor"));
  EXPECT_THAT(Names(Dict({{"a", Tuple("N" + kMatrix)}, {"\xFF", kFloats}})),
              ElementsAre("a.1", "\\xff"));
  EXPECT_THAT(Names("}" + Int(7) + kMatrix + "s"), ElementsAre("7"));
  EXPECT_THAT(Names(Call("collections", "OrderedDict", Tuple(Tuple(Text("old") + kMatrix)))),
              ElementsAre("old"));
}

TEST(Torch, GivesCollidingNamesANumber) {
  EXPECT_THAT(Names(Dict({{"a.b", kMatrix}, {"a", Dict({{"b", kMatrix}})}, {"a.b#2", kMatrix}})),
              ElementsAre("a.b", "a.b#3", "a.b#2"));
}

TEST(Torch, ReadsLegacyViewsOfAStorage) {
  const auto view = [](uint64_t offset) {
    const std::string storage =
        Storage("FloatStorage", "0", 6, Tuple(Text("1") + Int(offset) + Int(3)));
    return LegacyCheckpoint(Tensor(storage, 1, {2}, {1}), kData);
  };
  const Range range = Must(Parse(view(2))).tensors.at(0).range;
  EXPECT_EQ(view(2).substr(range.offset, range.bytes), kData[0].bytes.substr(12, 8));
  EXPECT_THAT(Parse(view(4)), Refused("outside storage"));
}

TEST(Torch, CountsFourBitFloatsSingly) {
  const std::string root = Tensor(Storage("UntypedStorage", "0", 24), 0, {2, 3}, {3, 1},
                                  Global("torch", "float4_e2m1fn_x2"), "_rebuild_tensor_v3");
  const formats::Tensor tensor = Must(ParseRoot(root)).tensors.at(0);
  EXPECT_EQ(tensor.dtype, "F4");
  EXPECT_THAT(tensor.shape, ElementsAre(2, 6));
}

TEST(Torch, KnowsTheNewestDtypes) {
  for (const auto& [name, dtype, bytes] :
       {std::tuple("bcomplex32", "BC32", 24U), std::tuple("float8_e5m3fnu", "F8_E5M3FNU", 6U)}) {
    const std::string root = Tensor(Storage("UntypedStorage", "0", 24), 0, {2, 3}, {3, 1},
                                    Global("torch", name), "_rebuild_tensor_v3");
    const formats::Tensor tensor = Must(ParseRoot(root)).tensors.at(0);
    EXPECT_EQ(tensor.dtype, dtype);
    EXPECT_EQ(tensor.range.bytes, bytes);
  }
}

TEST(Torch, ServesWhatItCannotDescribeAsBytesWithoutStrides) {
  for (const std::string& root :
       {Tensor(kFloats, 0, {3, 2}, {1, 3}, Dict({{"neg", "\x88"}})),
        Tensor(Storage("NewStorage", "0", 6), 0, {3, 2}, {1, 3}),
        Tensor(kFloats, 1, {2}, {1}, Global("torch", "float9"), "_rebuild_tensor_v3")}) {
    const Contents contents = Must(ParseRoot(root));
    EXPECT_EQ(contents.tensors.at(0).dtype, kOpaque);
    EXPECT_THAT(contents.tensors.at(0).shape, ElementsAre(24));
    EXPECT_THAT(contents.tensors.at(0).strides, IsEmpty());
    EXPECT_THAT(contents.notes.at(0).message, HasSubstr("opaque bytes"));
  }
}

TEST(Torch, SaysWhatItLeavesOut) {
  for (const char* function :
       {"_rebuild_qtensor", "_rebuild_sparse_tensor", "_rebuild_meta_tensor_no_storage"}) {
    const std::string odd = Call("torch._utils", function, kMatrix);
    const Contents contents = Must(ParseRoot(Dict({{"plain", kMatrix}, {"odd", odd}})));
    EXPECT_EQ(contents.tensors.size(), 1);
    EXPECT_THAT(contents.notes.at(0).message, HasSubstr("odd"));
    EXPECT_THAT(ParseRoot(odd), Refused("unsupported"));
  }
  const std::string mixed = Tuple(kMatrix + Call("torch._utils", "_rebuild_qtensor", "") +
                                  Call("torch._utils", "_rebuild_sparse_tensor", ""));
  EXPECT_THAT(Must(ParseRoot(mixed)).notes.at(0).message,
              HasSubstr("quantised tensors '1'; sparse tensors '2'"));
  const std::string script = ZipCheckpoint(kMatrix, kData, {{"constants.pkl", ""}});
  EXPECT_EQ(Must(Parse(script)).notes.at(0).topic, "torchscript");
}

TEST(Torch, NamesTheCauseOfARefusal) {
  const NamedBytes cases = {
      {"big-endian", ZipCheckpoint(kMatrix, kData, {{"byteorder", "big"}})},
      {"big-endian", LegacyCheckpoint(kMatrix, kData, false)},
      {"zip -0", ZipCheckpoint(kMatrix, kData, {}, {.method = 8})},
      {"is missing", ZipCheckpoint(kMatrix, {})},
      {"is missing", LegacyCheckpoint(kMatrix, {})},
      {"too few", ZipCheckpoint(kMatrix, {{"0", 6, "short"}})},
      {".npz", Zip({{"w.npy", ""}})},
      {"Keras", Zip({{"config.json", ""}, {"model.weights.h5", ""}})},
      {"unzip it", Zip({{"model.safetensors", ""}})},
      {"plain Python pickle", "\x80\x02}."},
  };
  for (const auto& [cause, file] : cases) EXPECT_THAT(Parse(file), Refused(cause));
}

TEST(Torch, RefusesBadPickles) {
  const std::vector<uint64_t> ones(formats::kMaxRank + 1, 1);
  const NamedBytes cases = {
      {"no tensors", Dict({{"epoch", Int(3)}})},
      {"outside its storage", Tensor(kFloats, 1, {2, 3}, {3, 1})},
      {"outside its storage", Tensor(kFloats, 1ULL << 62, {1}, {1})},
      {"overflows", Tensor(kFloats, 0, {1ULL << 40, 1ULL << 40}, {0, 0})},
      {"negative", Tensor(kFloats, 0, {2}, {UINT64_MAX})},
      {"a stride for each", Tensor(kFloats, 0, {2, 3}, {1})},
      {"rank", Tensor(kFloats, 0, ones, ones)},
      {"name", Dict({{std::string(formats::kMaxNameBytes + 1, 'n'), kMatrix}})},
      {"skips ahead", "Nr\xFF\xFF\xFF\x7F"},
      {"never stored", "h\1"},
      {"runs out", "N(\x85"},
      {"lacks a mark", "t"},
      {"without a value", "}(Nu"},
      {"cannot hold", "NNa"},
      {"unknown opcode", "\xFF"},
      {"truncated", "\x8E\1\1\1\1\1\1\1\1"},
      {"nesting", kMatrix + Repeat("\x85", 500'000)},
      {"stack", Repeat("]", 2 * formats::kMaxPickleStack)},
      {"stack", Repeat("(", 2 * formats::kMaxPickleStack)},
      {"number of objects", "N" + Repeat(Repeat("\x85", 1000), formats::kMaxPickleNodes / 999)},
      {"bad escape", "V\\u12\n"},
      {"bad escape", "V\\u12xy\n"},
      {"bad escape", "V\\U00110000\n"},
      {"steps", "N" + Repeat(Repeat("20", 1000), formats::kMaxPickleSteps / 2000)},
  };
  for (const auto& [cause, root] : cases) EXPECT_THAT(ParseRoot(root), Refused(cause)) << cause;
}

TEST(Torch, ReadsEscapedText) {
  EXPECT_THAT(Names("}Vw\xE9\\u20ac\\U0001f600\\u005cu\n" + kMatrix + "s"),
              ElementsAre("wé€😀\\u"));
}

TEST(Torch, TheLimitsLeaveRoomFor200000Tensors) {
  EXPECT_EQ(Must(ParseRoot(Tuple(Repeat(kMatrix, 200'000)))).tensors.size(), 200'000U);
}

TEST(Torch, APickleKnowsHowMuchMemoryItTakes) {
  const auto allocated = [] {
#ifdef __GLIBC__
    return static_cast<double>(mallinfo2().uordblks + mallinfo2().hblkhd);
#else
    return 0.0;
#endif
  };
  for (const std::string& unit : std::vector<std::string>{"]0", "NNR0", "Na", kMatrix + "a"}) {
    const std::string bytes = "]" + Repeat(unit, 20'000) + ".";
    const formats::Reader reader(bytes);
    formats::Cursor cursor(reader, 0, "the pickle");
    const double before = allocated();
    const formats::torch::Pickle read = Must(formats::torch::ReadPickle(cursor));
    const double growth = allocated() - before;
    if (growth == 0) GTEST_SKIP() << "this allocator keeps no statistics";
    EXPECT_NEAR(static_cast<double>(read.heap->bytes) / growth, 1, 0.25) << Printable(unit);
  }
  EXPECT_THAT(formats::RequireRoomToGrow(1ULL << 60), FailsWith(Code::kNoRoom, "is available"));
}

TEST(Torch, SurvivesCyclesAndSharing) {
  EXPECT_THAT(Names("}q\1" + Dict({{"self", "h\1"}, {"w", kMatrix}}).substr(1)), ElementsAre("w"));
  EXPECT_THAT(Names(Dict({{"a", Dict({{"w", kMatrix}}) + "q\1"}, {"b", "h\1"}})),
              ElementsAre("a.w", "b.w"));
  const std::string doublings = Repeat("2\x86", 60);
  EXPECT_THAT(Names(Tuple("N" + doublings + kMatrix)), ElementsAre("1"));
  EXPECT_THAT(ParseRoot(Dict({{std::string(60'000, 'n'), kMatrix + doublings}})),
              Refused("above the limit"));
}

uint64_t Below(uint64_t limit) {
  return *rc::gen::resize(100, rc::gen::inRange<uint64_t>(0, limit));
}

struct Sample {
  struct View {
    std::string dtype;
    std::vector<uint64_t> shape;
    std::vector<uint64_t> strides;
    std::string bytes;
  };
  std::vector<View> views;
  std::string file;
};

Sample AnyCheckpoint() {
  const std::vector<std::tuple<std::string, std::string, uint64_t>> types = {
      {"BoolStorage", "BOOL", 1},
      {"BFloat16Storage", "BF16", 2},
      {"FloatStorage", "F32", 4},
      {"LongStorage", "I64", 8},
      {"ComplexDoubleStorage", "C128", 16}};
  Sample sample;
  std::vector<StorageSpec> storages;
  std::string tensors;
  for (uint64_t left = 1 + Below(3); left > 0; --left) {
    const auto& [type, dtype, width] = types[Below(types.size())];
    Sample::View view{dtype};
    uint64_t span = 1;
    for (uint64_t rank = Below(4); rank > 0; --rank) {
      view.shape.push_back(Below(4));
      view.strides.push_back(Below(4));
      span = span == 0 || view.shape.back() == 0
                 ? 0
                 : span + (view.shape.back() - 1) * view.strides.back();
    }
    const uint64_t offset = Below(3);
    const uint64_t count = offset + span + Below(2);
    storages.push_back({std::to_string(left), count, Pattern(count * width + left).substr(left)});
    view.bytes = storages.back().bytes.substr(offset * width, span * width);
    tensors += Tensor(Storage(type, storages.back().key, count), offset, view.shape, view.strides);
    sample.views.push_back(view);
  }
  const ZipOptions options{.zip64 = Below(2) == 0, .comment = std::string(Below(3), 'c')};
  sample.file = Below(3) == 0 ? LegacyCheckpoint(Tuple(tensors), storages)
                              : ZipCheckpoint(Tuple(tensors), storages, {}, options);
  return sample;
}

bool KeepsTheContract(const Contents& contents, uint64_t file_bytes) {
  std::set<std::string> names;
  return std::ranges::all_of(contents.tensors, [&](const formats::Tensor& t) {
    if (!t.range.FitsIn(file_bytes) || !IsUtf8(t.name) || !names.insert(t.name).second)
      return false;
    if (t.dtype == kOpaque) return t.strides.empty();
    if (t.strides.empty()) return PackedBytes(*FindDtype(t.dtype), t.shape) == t.range.bytes;
    return t.strides.size() == t.shape.size() && !IsRowMajor(t.shape, t.strides) &&
           SpannedBytes(t.shape, t.strides, ElementBytes(t.dtype)) == t.range.bytes;
  });
}

RC_GTEST_PROP(Torch, WhatIsWrittenReadsBack, ()) {
  const auto [views, file] = AnyCheckpoint();
  const Contents read = Must(Parse(file));
  RC_ASSERT(read.notes.empty() && read.tensors.size() == views.size());
  RC_ASSERT(KeepsTheContract(read, file.size()));
  for (size_t i = 0; i < views.size(); ++i) {
    const formats::Tensor& tensor = read.tensors[i];
    RC_ASSERT(tensor.name == std::to_string(i));
    RC_ASSERT(tensor.dtype == views[i].dtype);
    RC_ASSERT(tensor.shape == views[i].shape);
    RC_ASSERT(tensor.strides == views[i].strides || IsRowMajor(tensor.shape, views[i].strides));
    RC_ASSERT(file.substr(tensor.range.offset, tensor.range.bytes) == views[i].bytes);
  }
}

RC_GTEST_PROP(Torch, EveryTruncationIsAnError, ()) {
  std::string file = AnyCheckpoint().file;
  while (!file.empty()) {
    file.pop_back();
    RC_ASSERT(testing::Value(Parse(file), Refused(file.size() < 14 ? "" : "truncated")));
  }
}

RC_GTEST_PROP(Torch, ADamagedByteNeverBreaksTheContract, ()) {
  const std::string file = AnyCheckpoint().file;
  const uint64_t flip = 1 + Below(255);
  for (size_t at = 0; at < file.size(); ++at) {
    std::string damaged = file;
    damaged[at] = static_cast<char>(damaged[at] ^ flip);
    const Result<Contents> contents = Parse(damaged);
    if (contents.ok()) RC_ASSERT(KeepsTheContract(*contents, file.size()));
  }
}

}  // namespace
}  // namespace weightd::test
