// Assertions about a Result.
#pragma once

#include <gmock/gmock.h>

#include <ostream>
#include <stdexcept>
#include <string>
#include <utility>

#include "common/base/result.h"

namespace weightd {

void PrintTo(const Error& error, std::ostream* out);

template <typename T>
void PrintTo(const Result<T>& result, std::ostream* out) {
  *out << (result.ok() ? "a value" : testing::PrintToString(result.error()));
}

namespace test {

MATCHER(IsOk, "") { return arg.ok(); }

// An error with this code, whose message holds `text`.
MATCHER_P2(FailsWith, code, text, "") {
  return !arg.ok() && arg.error().code == code &&
         arg.error().message.find(text) != std::string::npos;
}

// The value, without which the test cannot go on. An error ends the test with its message.
template <typename T>
T Must(Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.error().message);
  return *std::move(result);
}

}  // namespace test
}  // namespace weightd
