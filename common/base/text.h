// Text that came from a file or a peer, made safe to show, and small string helpers.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace weightd {

bool IsUtf8(std::string_view text);

// Windows editors put one before UTF-8.
std::string_view WithoutByteOrderMark(std::string_view text);

// Writes bytes that are not UTF-8 as \xNN. Protobuf and JSON accept the result.
std::string ToUtf8(std::string_view text);

// As ToUtf8, and also escapes what could steer a terminal or forge a log line.
std::string Printable(std::string_view text);

// Printable, cut to a length that suits a message, and in quotes.
std::string Quoted(std::string_view text);

// "a, b, c and 7 more", naming at most `limit` items.
std::string ListOf(std::span<const std::string> items, size_t limit = 8);

// "1 tensor", "2 tensors".
std::string CountOf(uint64_t count, std::string_view noun);

std::string Lowercase(std::string_view text);
std::string_view Trim(std::string_view text);

// The whole of `text` as a decimal number.
std::optional<uint64_t> ParseNumber(std::string_view text);

// In `pattern`, * matches any run of bytes and ? any one byte; all else matches itself.
bool MatchesGlob(std::string_view pattern, std::string_view text);
bool MatchesAnyGlob(std::span<const char* const> globs, std::string_view text);

}  // namespace weightd
