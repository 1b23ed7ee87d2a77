// What a pickle describes, as inert data: a class is two strings, and a call is only recorded.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weightd::formats::torch {

struct Object;

// A number, or a reference into the Pickle that made it. Values own nothing, so cycles and deep
// nesting cost nothing to free. Asked for what it is not, a value answers with nothing.
class Value {
 public:
  enum class Kind : uint8_t {
    kAbsent,
    kOther,  // None, a float or a huge integer: nothing that a tensor's layout depends on.
    kInteger,
    kText,
    kSequence,  // A tuple, a list or a set.
    kDict,      // Keys and values alternate.
    kGlobal,    // A module and a name.
    kPersistentId,
    kObject,
  };

  Value() = default;
  explicit Value(int64_t integer) : kind_(Kind::kInteger), as_{.integer = integer} {}
  explicit Value(const std::string& text) : kind_(Kind::kText), as_{.text = &text} {}
  explicit Value(Object& object) : kind_(Kind::kObject), as_{.object = &object} {}
  Value(Kind kind, std::vector<Value>& items) : kind_(kind), as_{.items = &items} {}
  static Value Other() {
    Value value;
    value.kind_ = Kind::kOther;
    return value;
  }

  bool Is(Kind kind) const { return kind_ == kind; }

  // NOLINTBEGIN(cppcoreguidelines-pro-type-union-access): kind_ is the tag.
  std::optional<int64_t> integer() const {
    return Is(Kind::kInteger) ? std::optional(as_.integer) : std::nullopt;
  }
  std::string_view text() const { return Is(Kind::kText) ? *as_.text : std::string_view(); }
  Object* object() const { return Is(Kind::kObject) ? as_.object : nullptr; }
  std::vector<Value>* container() const {
    return kind_ >= Kind::kSequence && kind_ <= Kind::kPersistentId ? as_.items : nullptr;
  }
  // NOLINTEND(cppcoreguidelines-pro-type-union-access)

  std::optional<uint64_t> count() const {
    const int64_t number = integer().value_or(-1);
    return number < 0 ? std::nullopt : std::optional<uint64_t>(number);
  }
  std::span<const Value> items() const {
    const std::vector<Value>* all = container();
    return all != nullptr ? *all : std::span<const Value>();
  }
  Value operator[](size_t index) const { return index < items().size() ? items()[index] : Value(); }

  std::string_view module() const { return Is(Kind::kGlobal) ? (*this)[0].text() : ""; }
  std::string_view name() const { return Is(Kind::kGlobal) ? (*this)[1].text() : ""; }

 private:
  Kind kind_ = Kind::kAbsent;
  union {
    int64_t integer;
    const std::string* text;
    std::vector<Value>* items;
    Object* object;
  } as_{};
};

// A call that was never made, and what the pickle went on to put into its result.
struct Object {
  Value callable;
  Value arguments;
  Value state;
  Value elements;  // A sequence, if it was filled like a list.
  Value entries;   // A dict, if it was filled like one.
};

}  // namespace weightd::formats::torch
