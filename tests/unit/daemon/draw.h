#pragma once

#include <rapidcheck.h>

#include <cstdint>

namespace weightd::test {

// Within a property: a number from 0 to `most`, from the whole range even in the first cases.
inline uint64_t UpTo(uint64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<uint64_t>(0, most + 1));
}

}  // namespace weightd::test
