// A u64 length, a JSON object of that length, then the tensors' bytes with no gaps.
#include "common/formats/safetensors.h"

#include <algorithm>
#include <array>
#include <boost/json/basic_parser_impl.hpp>
#include <optional>
#include <utility>

#include "common/base/dtype.h"
#include "common/base/text.h"
#include "common/formats/limits.h"

namespace weightd::formats {
namespace {

namespace json = boost::json;

constexpr uint64_t kLengthBytes = 8;
constexpr std::string_view kMetadataKey = "__metadata__";

// Builds tensors as the JSON streams past. A document tree would be several times slower, would
// cost many times the header's size, and would hide a repeated name.
class HeaderBuilder {
 public:
  enum class Token : uint8_t { kObject, kArray, kString, kCount, kNull, kOther };

  Status Key(std::string key) {
    if (depth_ == 1) {
      TRY(RequireAtMost(key.size(), kMaxNameBytes, "the length of a tensor's name"));
      in_metadata_ = key == kMetadataKey;
      tensor_ = {.name = std::move(key)};
    } else if (depth_ == 2) {
      field_ = std::move(key);
    }
    return {};
  }

  // Any value, or the start of an object or array.
  Status Value(Token token, std::string text = {}, uint64_t count = 0) {
    const size_t depth = depth_;
    if (token == Token::kObject || token == Token::kArray) ++depth_;
    if (depth == 0 && token != Token::kObject) return Damaged("the header is not a JSON object");
    if (depth == 1) return BeginEntry(token);
    if (depth == 2 && in_metadata_) return AddMetadata(token, std::move(text));
    if (depth == 2) return BeginField(token, std::move(text));
    if (depth == 3 && numbers_ != nullptr) return AddNumber(token, count);
    return {};
  }

  Status End() { return --depth_ == 1 && !in_metadata_ ? FinishTensor() : Status(); }

  Contents Take() { return std::move(contents_); }

 private:
  Status BeginEntry(Token token) {
    seen_ = {};
    offsets_.clear();
    numbers_ = nullptr;
    if (token == Token::kObject || (in_metadata_ && token == Token::kNull)) return {};
    return Damaged("the entry {} is not a JSON object", Quoted(tensor_.name));
  }

  Status AddMetadata(Token token, std::string text) {
    if (token != Token::kString) return Damaged("metadata {} is not a string", Quoted(field_));
    contents_.metadata.insert_or_assign(std::move(field_), std::move(text));
    return RequireAtMost(contents_.metadata.size(), kMaxMetadataEntries, "the metadata's count");
  }

  Status BeginField(Token token, std::string text) {
    numbers_ = nullptr;
    const size_t field = std::ranges::find(kFields, field_) - kFields.begin();
    if (field == kFields.size()) return {};
    if (std::exchange(seen_.at(field), true)) return Bad("is given twice");
    if (field_ == "dtype") {
      tensor_.dtype = std::move(text);
      return token == Token::kString ? Status() : Bad("is not a string");
    }
    numbers_ = field_ == "shape" ? &tensor_.shape : &offsets_;
    return token == Token::kArray ? Status() : Bad("is not an array");
  }

  Status AddNumber(Token token, uint64_t count) {
    if (token != Token::kCount) return Bad("must hold whole numbers, none negative");
    numbers_->push_back(count);
    return RequireAtMost(numbers_->size(), kMaxRank, "a tensor's rank");
  }

  Status FinishTensor() {
    for (size_t field = 0; field < kFields.size(); ++field) {
      if (!seen_.at(field)) {
        return Damaged("tensor {} has no {}", Quoted(tensor_.name), kFields.at(field));
      }
    }
    if (offsets_.size() != 2 || offsets_[0] > offsets_[1]) {
      return Damaged("the data_offsets of tensor {} are not [begin, end]", Quoted(tensor_.name));
    }
    tensor_.range = {offsets_[0], offsets_[1] - offsets_[0]};
    contents_.tensors.push_back(std::move(tensor_));
    return RequireAtMost(contents_.tensors.size(), kMaxTensors, "the number of tensors");
  }

  Error Bad(std::string_view fault) const {
    return Damaged("the {} of tensor {} {}", field_, Quoted(tensor_.name), fault);
  }

  static constexpr std::array<std::string_view, 3> kFields = {"dtype", "shape", "data_offsets"};

  Contents contents_;
  size_t depth_ = 0;
  bool in_metadata_ = false;
  std::string field_;
  Tensor tensor_;
  std::array<bool, kFields.size()> seen_{};
  std::vector<uint64_t> offsets_;
  std::vector<uint64_t>* numbers_ = nullptr;  // The array being filled, if it is one of ours.
};

// Boost.JSON's handler concept, passed on to a HeaderBuilder.
// NOLINTBEGIN(readability-identifier-naming,readability-convert-member-functions-to-static)
struct Events {
  using Token = HeaderBuilder::Token;
  using Ec = json::error_code;
  using Text = json::string_view;

  static constexpr size_t max_object_size = SIZE_MAX;
  static constexpr size_t max_array_size = SIZE_MAX;
  static constexpr size_t max_key_size = SIZE_MAX;
  static constexpr size_t max_string_size = SIZE_MAX;

  bool on_document_begin(Ec&) { return true; }
  bool on_document_end(Ec&) { return true; }
  bool on_object_begin(Ec& ec) { return Check(builder.Value(Token::kObject), ec); }
  bool on_array_begin(Ec& ec) { return Check(builder.Value(Token::kArray), ec); }
  bool on_object_end(size_t, Ec& ec) { return Check(builder.End(), ec); }
  bool on_array_end(size_t, Ec& ec) { return Check(builder.End(), ec); }
  bool on_key_part(Text part, size_t, Ec&) { return Keep(part); }
  bool on_key(Text part, size_t, Ec& ec) { return Check(builder.Key(Whole(part)), ec); }
  bool on_string_part(Text part, size_t, Ec&) { return Keep(part); }
  bool on_string(Text part, size_t, Ec& ec) {
    return Check(builder.Value(Token::kString, Whole(part)), ec);
  }
  bool on_number_part(Text, Ec&) { return true; }
  bool on_int64(int64_t number, Text, Ec& ec) {
    return Check(builder.Value(number < 0 ? Token::kOther : Token::kCount, {}, number), ec);
  }
  bool on_uint64(uint64_t number, Text, Ec& ec) {
    return Check(builder.Value(Token::kCount, {}, number), ec);
  }
  bool on_double(double, Text, Ec& ec) { return Check(builder.Value(Token::kOther), ec); }
  bool on_bool(bool, Ec& ec) { return Check(builder.Value(Token::kOther), ec); }
  bool on_null(Ec& ec) { return Check(builder.Value(Token::kNull), ec); }
  bool on_comment_part(Text, Ec&) { return true; }
  bool on_comment(Text, Ec&) { return true; }

  bool Keep(Text part) {
    pending.append(part.data(), part.size());
    return true;
  }
  std::string Whole(Text last) {
    Keep(last);
    return std::exchange(pending, {});
  }
  bool Check(const Status& status, Ec& ec) {
    if (status.ok()) return true;
    refusal = status.error();
    ec = json::error::syntax;
    return false;
  }

  HeaderBuilder builder;
  std::string pending;
  std::optional<Error> refusal;
};
// NOLINTEND(readability-identifier-naming,readability-convert-member-functions-to-static)

Result<Contents> ParseHeader(std::string_view header) {
  json::parse_options options;
  options.max_depth = kMaxNesting;
  json::basic_parser<Events> parser(options);
  json::error_code error;
  const size_t parsed = parser.write_some(false, header.data(), header.size(), error);
  if (const std::optional<Error>& refusal = parser.handler().refusal) return *refusal;
  if (error || parsed < header.size()) {
    return Damaged("the header is not valid JSON at byte {} ({})", kLengthBytes + parsed,
                   error ? error.message() : "something follows the object");
  }
  return parser.handler().builder.Take();
}

Status CheckSizes(Contents& contents) {
  std::vector<std::string> opaque_names;
  std::vector<std::string> opaque_types;
  for (Tensor& tensor : contents.tensors) {
    if (!CountElements(tensor.shape)) {
      return Damaged("the shape of tensor {} overflows", Quoted(tensor.name));
    }
    const Dtype* dtype = FindSafetensorsDtype(tensor.dtype);
    if (dtype == nullptr) {
      opaque_names.push_back(tensor.name);
      opaque_types.push_back(std::exchange(tensor.dtype, kOpaque));
      continue;
    }
    const std::optional<uint64_t> bytes = PackedBytes(*dtype, tensor.shape);
    if (!bytes) {
      return Damaged("the shape of tensor {} is no whole number of bytes of {}",
                     Quoted(tensor.name), tensor.dtype);
    }
    if (*bytes != tensor.range.bytes) {
      return Damaged("tensor {} needs {} bytes for its shape and dtype, but its offsets span {}",
                     Quoted(tensor.name), *bytes, tensor.range.bytes);
    }
  }
  if (!opaque_names.empty()) contents.notes.push_back(OpaqueNote(opaque_names, opaque_types));
  return {};
}

// Puts the tensors in file order, and returns the size of the data that they cover.
Result<uint64_t> CheckCoverage(std::vector<Tensor>& tensors) {
  const auto position = [](const Tensor& t) { return std::pair(t.range.offset, t.range.bytes); };
  if (!std::ranges::is_sorted(tensors, {}, position)) {
    std::ranges::stable_sort(tensors, {}, position);
  }
  uint64_t end = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.range.offset != end) {
      return Damaged("tensor {} {}: it starts at {}, and the data before it ends at {}",
                     Quoted(tensor.name),
                     tensor.range.offset < end ? "overlaps another" : "follows a hole",
                     tensor.range.offset, end);
    }
    end = tensor.range.end();
  }
  return end;
}

}  // namespace

bool LooksLikeSafetensors(std::string_view head) {
  if (head.size() < kLengthBytes) return false;
  const auto length = Load<uint64_t>(head);
  // Text never has zero bytes, and lengths a little past the limit deserve to be told so.
  if (length < 2 || length > UINT32_MAX) return false;
  const std::string_view header = Trim(head.substr(kLengthBytes));
  return header.empty() || header.front() == '{';
}

Result<Contents> ParseSafetensors(const Reader& file) {
  const auto length = Load<uint64_t>(TRY(file.Read({0, kLengthBytes}, "the header's length")));
  TRY(RequireAtMost(length, kMaxHeaderBytes, "the size of the header"));
  Contents contents = TRY(ParseHeader(TRY(file.Read({kLengthBytes, length}, "the header"))));
  TRY(CheckSizes(contents));

  const Range data{kLengthBytes + length, TRY(CheckCoverage(contents.tensors))};
  TRY(file.Require(data, "the last tensor"));
  for (Tensor& tensor : contents.tensors) tensor.range.offset += data.offset;
  if (data.end() < file.size()) {
    contents.notes.push_back(
        {"trailing-bytes",
         fmt::format("ignored {} after the last tensor", CountOf(file.size() - data.end(), "byte")),
         fmt::format("the safetensors package refuses such files; cut it to {} bytes",
                     data.end())});
  }
  return contents;
}

}  // namespace weightd::formats
