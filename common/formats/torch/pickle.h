// Reads Python's pickle protocols 1 to 5. Nothing is imported and nothing is called.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/formats/cursor.h"
#include "common/formats/torch/value.h"

namespace weightd::formats::torch {

struct Pickle {
  Value root;
  std::vector<Value> persistent_ids;  // All of them, whether or not the root leads to them.

  // What the values refer to. A deque never moves its elements.
  struct Heap {
    std::deque<std::string> texts;
    std::deque<std::vector<Value>> containers;
    std::deque<Object> objects;
    uint64_t bytes = 0;  // About what they take, with all that they hold.
  };
  std::unique_ptr<Heap> heap = std::make_unique<Heap>();
};

// Leaves `input` just after the pickle's last byte.
Result<Pickle> ReadPickle(Cursor& input);

}  // namespace weightd::formats::torch
