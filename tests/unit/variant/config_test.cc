#include "daemon/variant/config.h"

#include <gmock/gmock.h>

#include "tests/unit/support/results.h"

namespace weightd::variant {
namespace {

std::string InHalf(std::string_view config) {
  return test::Must(SetConfigDtype(config, "float16"));
}

TEST(Config, OnlyTheDtypesChange) {
  const auto config = [](std::string_view dtype) {
    return fmt::format(
        "\xEF\xBB\xBF"
        R"( {{"limit": [0.0, Infinity, NaN, -Infinity], "id":123456789012345678901234567890,
              "about": "\"dtype\": \"float32\" \\", "names": ["dtype", "float32"],
              "torch_dtype" : "{0}", "ssm_dtype": "float32", "quantization_config": null,
              "text_config": {{"dtype":"{0}"}}, "parts": [{{"dtype": null}}, {{"dtype": "int8"}}]}} )",
        dtype);
  };
  EXPECT_EQ(InHalf(config("float32")), config("float16"));
  EXPECT_EQ(InHalf(config("torch.bfloat16")), config("float16"));
}

TEST(Config, AMissingDtypeIsAdded) {
  EXPECT_EQ(InHalf("{}"), "{\n  \"dtype\": \"float16\"\n}");
  EXPECT_EQ(InHalf(R"({"a":{"dtype":"float32"}})"),
            "{\n  \"dtype\": \"float16\",\"a\":{\"dtype\":\"float16\"}}");
  EXPECT_EQ(InHalf(R"({"torch_dtype":null})"), R"({"torch_dtype":"float16"})");
  EXPECT_EQ(InHalf(R"({"_class_name":"UNet"})"), R"({"_class_name":"UNet"})");
}

TEST(Config, AQuantisedModelIsRefused) {
  EXPECT_THAT(SetConfigDtype(R"({"text_config": {"quantization_config": {}}})", "float16"),
              test::FailsWith(Code::kInvalid, "quantization_config"));
}

TEST(Config, AnyTruncationIsRefused) {
  const std::string whole = R"({"a": ["b\\", {"dtype": "float32"}], "c": 1})";
  EXPECT_THAT(SetConfigDtype(whole, "float16"), test::IsOk());
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT(SetConfigDtype(whole.substr(0, size), "float16"),
                test::FailsWith(Code::kBadFile, "JSON"));
  }
  EXPECT_THAT(SetConfigDtype(whole + "}", "float16"), test::FailsWith(Code::kBadFile, "JSON"));
}

}  // namespace
}  // namespace weightd::variant
