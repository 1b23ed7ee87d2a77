#include "common/formats/torch/pickle.h"

#include <boost/locale/utf.hpp>
#include <charconv>
#include <iterator>
#include <utility>

#include "common/base/text.h"
#include "common/formats/limits.h"

namespace weightd::formats::torch {
namespace {

using Kind = Value::Kind;

// Named as in Python's pickletools.
// clang-format off
enum class Op : uint8_t {
  kProto = 0x80, kFrame = 0x95, kStop = '.', kMark = '(', kPop = '0', kPopMark = '1', kDup = '2',
  kNone = 'N', kNewTrue = 0x88, kNewFalse = 0x89, kBinFloat = 'G', kInt = 'I', kLong = 'L',
  kBinInt1 = 'K', kBinInt2 = 'M', kBinInt = 'J', kLong1 = 0x8A, kLong4 = 0x8B,
  kShortBinUnicode = 0x8C, kBinUnicode = 'X', kBinUnicode8 = 0x8D, kUnicode = 'V',
  kShortBinString = 'U', kBinString = 'T',
  kShortBinBytes = 'C', kBinBytes = 'B', kBinBytes8 = 0x8E, kByteArray8 = 0x96,
  kEmptyTuple = ')', kTuple1 = 0x85, kTuple2 = 0x86, kTuple3 = 0x87, kTuple = 't',
  kEmptyList = ']', kList = 'l', kAppend = 'a', kAppends = 'e',
  kEmptySet = 0x8F, kAddItems = 0x90, kFrozenSet = 0x91,
  kEmptyDict = '}', kDict = 'd', kSetItem = 's', kSetItems = 'u',
  kBinPut = 'q', kLongBinPut = 'r', kMemoize = 0x94, kBinGet = 'h', kLongBinGet = 'j',
  kGlobal = 'c', kStackGlobal = 0x93, kExt1 = 0x82, kExt2 = 0x83, kExt4 = 0x84,
  kReduce = 'R', kNewObj = 0x81, kNewObjEx = 0x92, kObj = 'o', kBuild = 'b', kBinPersId = 'Q',
};
// clang-format on

constexpr uint64_t kBytesBetweenRoomChecks = 8 * kMiB;
constexpr uint64_t kAllocatorOverhead = 16;

uint64_t BytesOf(const std::vector<Value>& items) {
  return items.capacity() == 0 ? 0 : items.capacity() * sizeof(Value) + kAllocatorOverhead;
}

// Python's raw-unicode-escape is Latin-1, with \uXXXX and \UXXXXXXXX for all else.
std::optional<std::string> DecodeEscapes(std::string_view line) {
  std::string text;
  while (!line.empty()) {
    uint32_t point = static_cast<uint8_t>(line.front());
    size_t length = 1;
    if (line.starts_with("\\u") || line.starts_with("\\U")) {
      length = line[1] == 'u' ? 6 : 10;
      if (line.size() < length) return std::nullopt;
      const char* end = line.data() + length;
      if (std::from_chars(line.data() + 2, end, point, 16).ptr != end || point > 0x10FFFF) {
        return std::nullopt;
      }
    }
    boost::locale::utf::utf_traits<char>::encode(point, std::back_inserter(text));
    line.remove_prefix(length);
  }
  return text;
}

class Machine {
 public:
  explicit Machine(Cursor& input) : input_(input) {}

  Result<Pickle> Run() && {
    for (Op op = TRY(input_.Take<Op>()); op != Op::kStop; op = TRY(input_.Take<Op>())) {
      ++steps_;
      TRY(Step(op));
      TRY(RequireWithinBounds());
    }
    pickle_.root = TRY(Pop());
    return std::move(pickle_);
  }

 private:
  // One byte of a pickle can cost a hundred of memory, so its size says little.
  Status RequireWithinBounds() {
    TRY(RequireAtMost(steps_, kMaxPickleSteps, "the number of steps in the pickle"));
    TRY(RequireAtMost(nodes_, kMaxPickleNodes, "the number of objects in the pickle"));
    TRY(RequireAtMost(stack_.size() + marks_.size(), kMaxPickleStack,
                      "the depth of the pickle's stack"));
    const uint64_t held =
        pickle_.heap->bytes + BytesOf(stack_) + BytesOf(memo_) + BytesOf(pickle_.persistent_ids);
    if (held < next_room_check_) return {};
    next_room_check_ = held + kBytesBetweenRoomChecks;
    return RequireRoomToGrow(held);
  }

  void CountNode(uint64_t bytes) {
    ++nodes_;
    pickle_.heap->bytes += bytes;
  }

  // NOLINTNEXTLINE(readability-function-cognitive-complexity): a table, one row to an opcode.
  Status Step(Op op) {
    // clang-format off
    switch (op) {
      using enum Op;
      case kProto: return input_.Skip(1);
      case kFrame: return input_.Skip(8);
      case kMark: marks_.push_back(stack_.size()); return {};
      case kPop: TRY(Depth() == 0 ? PopToMark() : PopLast(1)); return {};
      case kPopMark: TRY(PopToMark()); return {};
      case kDup: return Push(TRY(Top()));

      case kNone: return PushOther(0);
      case kBinFloat: return PushOther(8);
      case kExt1: return PushOther(1);
      case kExt2: return PushOther(2);
      case kExt4: return PushOther(4);
      case kNewTrue: return Push(Value(1));
      case kNewFalse: return Push(Value(0));
      case kBinInt1: return Push(Value(TRY(input_.Take<uint8_t>())));
      case kBinInt2: return Push(Value(TRY(input_.Take<uint16_t>())));
      case kBinInt: return Push(Value(TRY(input_.Take<int32_t>())));
      case kLong1: return PushLong(TRY(input_.Take<uint8_t>()));
      case kLong4: return PushLong(TRY(input_.Take<uint32_t>()));
      case kInt: case kLong: return PushDecimal();

      case kShortBinUnicode: case kShortBinString: case kShortBinBytes: return PushText<uint8_t>();
      case kBinUnicode: case kBinString: case kBinBytes: return PushText<uint32_t>();
      case kBinUnicode8: case kBinBytes8: case kByteArray8: return PushText<uint64_t>();
      case kUnicode: return PushEscapedText();

      case kEmptyTuple: case kEmptyList: case kEmptySet: return Push(Make(Kind::kSequence));
      case kTuple1: return Push(Make(Kind::kSequence, TRY(PopLast(1))));
      case kTuple2: return Push(Make(Kind::kSequence, TRY(PopLast(2))));
      case kTuple3: return Push(Make(Kind::kSequence, TRY(PopLast(3))));
      case kTuple: case kList: case kFrozenSet: return PushToMark(Kind::kSequence);
      case kAppend: return Extend(Kind::kSequence, TRY(PopLast(1)));
      case kAppends: case kAddItems: return Extend(Kind::kSequence, TRY(PopToMark()));
      case kEmptyDict: return Push(Make(Kind::kDict));
      case kDict: return PushToMark(Kind::kDict);
      case kSetItem: return Extend(Kind::kDict, TRY(PopLast(2)));
      case kSetItems: return Extend(Kind::kDict, TRY(PopToMark()));

      case kBinPut: return Remember(TRY(input_.Take<uint8_t>()));
      case kLongBinPut: return Remember(TRY(input_.Take<uint32_t>()));
      case kMemoize: return Remember(memo_.size());
      case kBinGet: return Recall(TRY(input_.Take<uint8_t>()));
      case kLongBinGet: return Recall(TRY(input_.Take<uint32_t>()));

      case kGlobal: return PushGlobal();
      case kStackGlobal: return Push(Make(Kind::kGlobal, TRY(PopLast(2))));
      case kReduce: case kNewObj: return PushCall(TRY(PopLast(2)));
      case kNewObjEx: return PushCallWithKeywords(TRY(PopLast(3)));
      case kObj: return PushInstance(TRY(PopToMark()));
      case kBuild: return SetState(TRY(Pop()));
      case kBinPersId: return PushPersistentId(TRY(Pop()));
      case kStop: break;
    }
    // clang-format on
    return Bad(fmt::format("has the unknown opcode {:#04x}", static_cast<uint8_t>(op)));
  }

  Error Bad(std::string_view fault) const {
    return Damaged("the pickle {} before byte {}", fault, input_.position());
  }

  // The stack. A mark hides all that lies below it.

  size_t Depth() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  Status Push(Value value) {
    stack_.push_back(value);
    return {};
  }

  Result<Value> Top() const {
    if (Depth() == 0) return Bad("runs out of values");
    return stack_.back();
  }

  Result<Value> Pop() {
    const Value top = TRY(Top());
    stack_.pop_back();
    return top;
  }

  Result<std::vector<Value>> PopLast(size_t count) {
    if (Depth() < count) return Bad("runs out of values");
    const std::span<const Value> last = std::span(stack_).last(count);
    std::vector<Value> values(last.begin(), last.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  Result<std::vector<Value>> PopToMark() {
    if (marks_.empty()) return Bad("lacks a mark");
    const size_t count = Depth();
    marks_.pop_back();
    return PopLast(count);
  }

  // Numbers and text.

  Status PushOther(uint64_t operand_bytes) {
    TRY(input_.Skip(operand_bytes));
    return Push(Value::Other());
  }

  Status PushLong(uint64_t bytes) {
    if (bytes > sizeof(int64_t)) return PushOther(bytes);
    std::string digits(TRY(input_.Take(bytes)));
    const bool negative = !digits.empty() && static_cast<int8_t>(digits.back()) < 0;
    digits.resize(sizeof(int64_t), negative ? '\xFF' : '\0');
    return Push(Value(Load<int64_t>(digits)));
  }

  Status PushDecimal() {
    std::string digits = TRY(TakeLine());
    if (digits.ends_with('L')) digits.pop_back();
    const uint64_t number = ParseNumber(digits).value_or(UINT64_MAX);
    return Push(number <= INT64_MAX ? Value(static_cast<int64_t>(number)) : Value::Other());
  }

  template <typename Length>
  Status PushText() {
    const Length bytes = TRY(input_.Take<Length>());
    return Push(MakeText(TRY(input_.Take(bytes))));
  }

  Status PushEscapedText() {
    const std::optional<std::string> text = DecodeEscapes(TRY(TakeLine()));
    if (!text) return Bad("has a bad escape in a string");
    return Push(MakeText(*text));
  }

  Value MakeText(std::string_view text) {
    CountNode(sizeof(std::string) + text.size());
    return Value(pickle_.heap->texts.emplace_back(text));
  }

  Result<std::string> TakeLine() {
    std::string line;
    for (char next = TRY(input_.Take<char>()); next != '\n'; next = TRY(input_.Take<char>())) {
      line.push_back(next);
      TRY(RequireAtMost(line.size(), kMaxNameBytes, "the length of a line in the pickle"));
    }
    return line;
  }

  // Containers.

  Value Make(Kind kind, std::vector<Value> items = {}) {
    CountNode(sizeof(std::vector<Value>) + BytesOf(items));
    return {kind, pickle_.heap->containers.emplace_back(std::move(items))};
  }

  Status PushToMark(Kind kind) {
    const std::vector<Value> items = TRY(PopToMark());
    stack_.push_back(Make(kind));
    return Extend(kind, items);
  }

  Status Extend(Kind kind, const std::vector<Value>& items) {
    if (kind == Kind::kDict && items.size() % 2 != 0) return Bad("has a key without a value");
    Value target = TRY(Top());
    if (Object* object = target.object()) {
      Value& part = kind == Kind::kDict ? object->entries : object->elements;
      if (part.Is(Kind::kAbsent)) part = Make(kind);
      target = part;
    }
    std::vector<Value>* all = target.container();
    if (all == nullptr || !target.Is(kind)) return Bad("adds to something that cannot hold it");
    const uint64_t before = BytesOf(*all);
    all->insert(all->end(), items.begin(), items.end());
    pickle_.heap->bytes += BytesOf(*all) - before;
    return {};
  }

  // The memo. Picklers number its slots as they go, so no index outruns the steps taken.

  Status Remember(uint64_t index) {
    if (index > steps_) return Bad("skips ahead in its memo");
    TRY(RequireAtMost(index, kMaxPickleNodes, "the number of objects in the pickle"));
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = TRY(Top());
    return {};
  }

  Status Recall(uint64_t index) {
    if (index >= memo_.size() || memo_[index].Is(Kind::kAbsent)) {
      return Bad("recalls a value that it never stored");
    }
    return Push(memo_[index]);
  }

  // Objects.

  Status PushGlobal() {
    const Value module = MakeText(TRY(TakeLine()));
    const Value name = MakeText(TRY(TakeLine()));
    return Push(Make(Kind::kGlobal, {module, name}));
  }

  Status PushCall(const std::vector<Value>& call) {
    CountNode(sizeof(Object));
    return Push(Value(pickle_.heap->objects.emplace_back(Object{call[0], call[1]})));
  }

  // Keywords name what they hold, as entries do.
  Status PushCallWithKeywords(const std::vector<Value>& call) {
    TRY(PushCall(call));
    if (call[2].Is(Kind::kDict)) pickle_.heap->objects.back().entries = call[2];
    return {};
  }

  // An old-style class of Python 2, followed by its arguments.
  Status PushInstance(const std::vector<Value>& call) {
    if (call.empty()) return Bad("runs out of values");
    return PushCall({call[0], Make(Kind::kSequence, {call.begin() + 1, call.end()})});
  }

  Status SetState(Value state) {
    Object* object = TRY(Top()).object();
    if (object == nullptr) return Bad("gives state to something that is no object");
    object->state = state;
    return {};
  }

  Status PushPersistentId(Value id) {
    std::vector<Value>* fields = id.container();
    if (fields == nullptr) return Bad("has a persistent id that is no tuple");
    ++nodes_;
    return Push(pickle_.persistent_ids.emplace_back(Kind::kPersistentId, *fields));
  }

  Cursor& input_;
  Pickle pickle_;
  uint64_t steps_ = 0;
  uint64_t nodes_ = 0;
  uint64_t next_room_check_ = kBytesBetweenRoomChecks;
  std::vector<Value> stack_;
  std::vector<size_t> marks_;
  std::vector<Value> memo_;
};

}  // namespace

Result<Pickle> ReadPickle(Cursor& input) { return Machine(input).Run(); }

}  // namespace weightd::formats::torch
