#include "common/base/numa_policy.h"

#include <algorithm>
#include <array>
#include <set>

#include "common/base/text.h"

namespace weightd {
namespace {

// In the order of NumaPolicy::Kind.
constexpr std::array<std::string_view, 5> kPolicyNames = {"none", "bind", "interleave", "split",
                                                          "replicate"};
constexpr uint64_t kHighestId = 65535;

}  // namespace

std::optional<std::vector<uint32_t>> ParseIdList(std::string_view text) {
  std::set<uint32_t> ids;
  text = Trim(text);
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const std::string_view item = text.substr(start, text.find(',', start) - start);
    start += item.size() + 1;
    const size_t dash = item.find('-');
    const std::optional<uint64_t> first = ParseNumber(Trim(item.substr(0, dash)));
    const std::optional<uint64_t> last =
        dash == std::string_view::npos ? first : ParseNumber(Trim(item.substr(dash + 1)));
    if (!first || !last || *first > *last || *last > kHighestId) return std::nullopt;
    for (uint64_t id = *first; id <= *last; ++id) ids.insert(static_cast<uint32_t>(id));
  }
  return std::vector(ids.begin(), ids.end());
}

std::string FormatIdList(std::span<const uint32_t> ids) {
  std::string text;
  for (size_t first = 0, last = 0; first < ids.size(); first = ++last) {
    while (last + 1 < ids.size() && ids[last + 1] == ids[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ",", ids[first]);
    if (last != first) text += fmt::format("-{}", ids[last]);
  }
  return text;
}

Result<NumaPolicy> ParseNumaPolicy(std::string_view text) {
  if (text.empty()) return NumaPolicy();
  const size_t colon = text.find(':');
  const auto* name = std::ranges::find(kPolicyNames, Lowercase(Trim(text.substr(0, colon))));
  if (name == kPolicyNames.end()) {
    return Fail(Code::kInvalid,
                "{} is not a NUMA policy; use none, bind:N, interleave, split or replicate",
                Quoted(text));
  }
  NumaPolicy policy{static_cast<NumaPolicy::Kind>(name - kPolicyNames.begin())};
  if (colon != std::string_view::npos) {
    policy.nodes = ParseIdList(text.substr(colon + 1)).value_or(std::vector<NodeId>());
    if (policy.is_none()) return Fail(Code::kInvalid, "{}: none takes no nodes", Quoted(text));
    if (policy.nodes.empty()) {
      return Fail(Code::kInvalid, "{}: nodes are written as numbers, as in 1 or 0,2-3",
                  Quoted(text));
    }
  }
  if (policy.kind == NumaPolicy::Kind::kBind && policy.nodes.size() != 1) {
    return Fail(Code::kInvalid,
                "{}: bind takes one node, as in bind:0; for several, use interleave:0,1",
                Quoted(text));
  }
  return policy;
}

std::string FormatNumaPolicy(const NumaPolicy& policy) {
  return fmt::format("{}{}{}", kPolicyNames.at(static_cast<size_t>(policy.kind)),
                     policy.nodes.empty() ? "" : ":", FormatIdList(policy.nodes));
}

}  // namespace weightd
