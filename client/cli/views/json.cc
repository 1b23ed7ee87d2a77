#include "client/cli/views/json.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "common/base/text.h"

namespace weightd::cli {
namespace {

using Field = google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

std::string Object(const Message& message);

std::string String(std::string_view text) {
  std::string json = "\"";
  for (const char c : ToUtf8(text)) {
    if (c == '"' || c == '\\') json += '\\';
    if (static_cast<uint8_t>(c) < 0x20) {
      json += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      json += c;
    }
  }
  return json += '"';
}

template <typename Float>
std::string Real(Float number) {
  if (std::isnan(number)) return String("NaN");
  if (std::isinf(number)) return String(number > 0 ? "Infinity" : "-Infinity");
  return fmt::format("{}", number);
}

// `index` picks an element of a repeated field, and is otherwise unused.
std::string Value(const Message& message, const Field* field, int index = 0) {
  const Reflection& in = *message.GetReflection();
#define GET(Type)                                                     \
  (field->is_repeated() ? in.GetRepeated##Type(message, field, index) \
                        : in.Get##Type(message, field))
  switch (field->cpp_type()) {
    case Field::CPPTYPE_BOOL:
      return GET(Bool) ? "true" : "false";
    case Field::CPPTYPE_INT32:
      return std::to_string(GET(Int32));
    case Field::CPPTYPE_UINT32:
      return std::to_string(GET(UInt32));
    case Field::CPPTYPE_INT64:
      return fmt::format("\"{}\"", GET(Int64));
    case Field::CPPTYPE_UINT64:
      return fmt::format("\"{}\"", GET(UInt64));
    case Field::CPPTYPE_FLOAT:
      return Real(GET(Float));
    case Field::CPPTYPE_DOUBLE:
      return Real(GET(Double));
    case Field::CPPTYPE_STRING:
      return String(GET(String));
    case Field::CPPTYPE_ENUM: {
      const auto* known = field->enum_type()->FindValueByNumber(GET(EnumValue));
      return known != nullptr ? String(known->name()) : std::to_string(GET(EnumValue));
    }
    case Field::CPPTYPE_MESSAGE:
      break;
  }
  return Object(GET(Message));
#undef GET
}

std::string Enclose(char open, const std::vector<std::string>& items, char close) {
  std::string json(1, open);
  for (const std::string& item : items) {
    if (&item != items.data()) json += ", ";
    json += item;
  }
  return json += close;
}

std::string MapEntry(const Message& entry) {
  const std::string key = Value(entry, entry.GetDescriptor()->map_key());
  return (key.starts_with('"') ? key : String(key)) + ": " +
         Value(entry, entry.GetDescriptor()->map_value());
}

std::string Collection(const Message& message, const Field* field) {
  const Reflection& in = *message.GetReflection();
  std::vector<std::string> items;
  for (int i = 0, count = in.FieldSize(message, field); i < count; ++i) {
    items.push_back(field->is_map() ? MapEntry(in.GetRepeatedMessage(message, field, i))
                                    : Value(message, field, i));
  }
  if (!field->is_map()) return Enclose('[', items, ']');
  std::ranges::sort(items);  // Protobuf's order changes from run to run.
  return Enclose('{', items, '}');
}

std::string Member(const Message& message, const Field* field) {
  return String(field->name()) + ": " +
         (field->is_repeated() ? Collection(message, field) : Value(message, field));
}

std::string Object(const Message& message) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  std::vector<std::string> members;
  for (int i = 0; i < type.field_count(); ++i) {
    const Field* field = type.field(i);
    if (field->has_presence() && !message.GetReflection()->HasField(message, field)) continue;
    members.push_back(Member(message, field));
  }
  return Enclose('{', members, '}');
}

}  // namespace

std::string JsonLine(const Message& message) { return Object(message) + "\n"; }

std::string JsonLine(const Message& message, std::initializer_list<int> field_numbers) {
  std::vector<std::string> members;
  for (const int number : field_numbers) {
    members.push_back(Member(message, message.GetDescriptor()->FindFieldByNumber(number)));
  }
  return Enclose('{', members, '}') + "\n";
}

}  // namespace weightd::cli
