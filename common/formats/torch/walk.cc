#include "common/formats/torch/walk.h"

#include <unordered_set>
#include <utility>

#include "common/base/text.h"
#include "common/formats/limits.h"
#include "common/formats/reader.h"
#include "common/formats/torch/collector.h"

namespace weightd::formats::torch {
namespace {

using Kind = Value::Kind;

// What `callable` makes, if that is an array of numbers that no range of the file holds.
std::string_view UnsupportedKind(Value callable) {
  const std::string_view name = callable.name();
  if (callable.module().starts_with("numpy.")) {
    return name == "_reconstruct" || name == "_frombuffer" ? "NumPy arrays" : "";
  }
  if (callable.module() != "torch._utils" || !name.starts_with("_rebuild_")) return "";
  if (name == "_rebuild_qtensor") return "quantised tensors";
  if (name.starts_with("_rebuild_sparse")) return "sparse tensors";
  if (name == "_rebuild_meta_tensor_no_storage") return "meta tensors";
  if (name == "_rebuild_wrapper_subclass") return "tensors that only wrap others";
  return "tensors of unusual layout";
}

// Skipping these gives a whole pickled module the names of its state_dict().
bool IsModuleTable(std::string_view attribute) {
  return attribute == "_parameters" || attribute == "_buffers" || attribute == "_modules";
}

// NOLINTBEGIN(misc-no-recursion): Nested() bounds the depth.
class Walk {
 public:
  explicit Walk(Collector& collector) : collector_(collector) {}

  // A container that is reached twice is listed twice, as tied weights are. One that had no
  // tensors, or led into a cycle, is entered only once, or the paths could be beyond counting.
  Status Visit(Value value) {
    TRY(Tick());
    if (IsStorageId(value)) return collector_.AddStorage(TRY(Name()), value);
    const Object* object = value.object();
    if (object != nullptr && IsTensor(object->callable)) {
      return VisitCall(object->callable, object->arguments);
    }
    if (object == nullptr && (value.items().empty() || value.Is(Kind::kGlobal))) return {};

    const void* identity = object != nullptr ? static_cast<const void*>(object) : value.container();
    if (spent_.contains(identity)) return {};
    if (!ancestors_.insert(identity).second) {
      ++cycles_;
      return {};
    }
    const uint64_t names = names_;
    const uint64_t cycles = cycles_;
    TRY(Nested([&] { return object != nullptr ? VisitObject(*object) : VisitItems(value); }));
    ancestors_.erase(identity);
    if (names_ == names || cycles_ != cycles) spent_.insert(identity);
    return {};
  }

 private:
  static bool IsTensor(Value callable) {
    const std::string_view name = callable.name();
    return callable.module() == "torch._utils" &&
           (name == "_rebuild_tensor_v2" || name == "_rebuild_tensor_v3" ||
            name == "_rebuild_tensor");
  }

  Status Tick() {
    return RequireAtMost(++visits_, kMaxPickleSteps, "the number of paths through the pickle");
  }

  template <typename Body>
  Status Nested(Body body) {
    TRY(RequireAtMost(++depth_, kMaxNesting, "the nesting of the pickle"));
    TRY(body());
    --depth_;
    return {};
  }

  // A key that is neither text nor a number goes by its position.
  Status VisitUnder(Value key, size_t position, Value value) {
    const bool readable = key.Is(Kind::kText) || key.Is(Kind::kInteger);
    path_.push_back(readable ? key : Value(static_cast<int64_t>(position)));
    TRY(Visit(value));
    path_.pop_back();
    return {};
  }

  Status VisitItems(Value container) {
    const size_t size = container.items().size();
    if (container.Is(Kind::kDict)) {
      for (size_t i = 0; i < size; i += 2) TRY(VisitUnder(container[i], i / 2, container[i + 1]));
    } else {
      for (size_t i = 0; i < size; ++i) TRY(VisitUnder({}, i, container[i]));
    }
    return {};
  }

  Status VisitObject(const Object& object) {
    // Before torch 0.4, a parameter was an object whose state began with its tensor.
    const Value type = object.callable;
    if (type.module().starts_with("torch.") && object.state.Is(Kind::kSequence) &&
        (type.name() == "Parameter" || type.name() == "Variable")) {
      return Visit(object.state[0]);
    }
    TRY(VisitCall(object.callable, object.arguments));
    TRY(VisitItems(object.elements));
    TRY(VisitItems(object.entries));
    return VisitState(object.state);
  }

  Status VisitCall(Value callable, Value arguments) {
    const std::string_view module = callable.module();
    const std::string_view name = callable.name();
    if (IsTensor(callable)) {
      return collector_.AddTensor(TRY(Name()), arguments, name.ends_with("_v3"));
    }
    if (module == "torch._utils" && (name.starts_with("_rebuild_parameter") ||
                                     name == "_rebuild_device_tensor_from_cpu_tensor")) {
      TRY(Visit(arguments[0]));
      return name.ends_with("_with_state") ? VisitState(arguments[3]) : Status();
    }
    if (module == "torch.nn.parameter" && name == "Parameter") return Visit(arguments[0]);
    if (module.starts_with("torch.") && name.starts_with("_rebuild_from_type")) {
      TRY(Nested([&] { return VisitCall(arguments[0], arguments[2]); }));
      return VisitState(arguments[3]);
    }
    if (module == "collections" && name == "OrderedDict") {  // Python 2 passes a list of pairs.
      size_t position = 0;
      for (const Value pair : arguments[0].items()) TRY(VisitUnder(pair[0], position++, pair[1]));
      return {};
    }
    if (module == "torch.jit._pickle") return Visit(arguments[0]);  // These only tag a container.
    if (const std::string_view kind = UnsupportedKind(callable); !kind.empty()) {
      collector_.LeaveOut(TRY(Name()), kind);
      return {};
    }
    return VisitItems(arguments);
  }

  // Usually a dict of attributes. A class with slots has a pair: that dict or None, and another.
  Status VisitState(Value state) {
    if (state.Is(Kind::kDict)) return VisitAttributes(state);
    const bool has_slots = state.items().size() == 2 && state[1].Is(Kind::kDict) &&
                           (state[0].Is(Kind::kDict) || state[0].Is(Kind::kOther));
    if (!has_slots) return Visit(state);
    TRY(VisitAttributes(state[0]));
    return VisitAttributes(state[1]);
  }

  Status VisitAttributes(Value dict) {
    for (size_t i = 0; i < dict.items().size(); i += 2) {
      const Value value = dict[i + 1];
      TRY(IsModuleTable(dict[i].text()) ? Visit(value) : VisitUnder(dict[i], i / 2, value));
    }
    return {};
  }

  // Of the place that the walk has reached.
  Result<std::string> Name() {
    std::string name;
    std::string_view separator;
    for (const Value key : path_) {
      name += std::exchange(separator, ".");
      const std::optional<int64_t> number = key.integer();
      name += number ? std::to_string(*number) : ToUtf8(key.text());
      TRY(RequireAtMost(name.size(), kMaxNameBytes, "the length of a tensor's name"));
    }
    name_bytes_ += name.size();
    TRY(RequireAtMost(name_bytes_, kMaxHeaderBytes, "the size of all tensors' names"));
    TRY(RequireAtMost(++names_, kMaxTensors, "the number of tensors"));
    // Shared containers let a small pickle name far more than its size suggests.
    if (name_bytes_ / kMiB != (name_bytes_ - name.size()) / kMiB) {
      TRY(RequireRoomToParse(name_bytes_));
    }
    return name.empty() ? std::string("tensor") : name;
  }

  Collector& collector_;
  std::vector<Value> path_;
  std::unordered_set<const void*> ancestors_;
  std::unordered_set<const void*> spent_;
  uint64_t depth_ = 0;
  uint64_t visits_ = 0;
  uint64_t cycles_ = 0;
  uint64_t names_ = 0;
  uint64_t name_bytes_ = 0;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

Result<Contents> FindTensors(Value root, StorageLocator locate) {
  Collector collector(std::move(locate));
  TRY(Walk(collector).Visit(root));
  return std::move(collector).Finish();
}

}  // namespace weightd::formats::torch
