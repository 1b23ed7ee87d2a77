// Asks the kernel where a model's pages are, from outside the daemon and with none of its code.
// Driven by rig/witness.py: each line of input is a command, and is answered with a line of JSON.
//
//   attach MODEL [NODE]   add a view of a model, through the client library
//   map PATH...           add a view of these files, as an engine that knows nothing of weightd
//   look VIEW             read every byte, and say where the pages are
//   keep-reading VIEW     read it over and over on another thread, and compare with the first pass
//   passes                how many of those passes there have been, and how many differed

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <weightd/weightd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <fstream>
#include <iostream>
#include <span>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "common/base/result.h"

namespace weightd {
namespace {

constexpr uint64_t kPage = 4096;
// The emulator runs one CPU at a time, so a reader that never rests holds up everything else.
constexpr uint64_t kBytesBetweenRests = 1 << 20;
constexpr std::chrono::milliseconds kRest{2};

using Mapped = std::span<const std::byte>;
using PageNodes = std::vector<int>;  // Negative for a page that is not in memory.

struct View {
  std::vector<Mapped> files;
  weightd_model* model = nullptr;
};

Error CallFailed(std::string_view what) {
  return Fail(Code::kSystem, "{}: {}", what, std::strerror(errno));
}

// Changes if any word changes or moves. rig/matrices.py computes the same.
uint64_t Checksum(const std::vector<Mapped>& files, bool resting = false) {
  uint64_t sum = 0;
  uint64_t weight = 1;
  for (const Mapped file : files) {
    for (size_t at = 0; at + sizeof(uint64_t) <= file.size(); at += sizeof(uint64_t), weight += 2) {
      uint64_t word = 0;
      std::memcpy(&word, file.data() + at, sizeof(word));
      sum += word * weight;
      if (resting && at % kBytesBetweenRests == 0) std::this_thread::sleep_for(kRest);
    }
  }
  return sum;
}

Result<PageNodes> Locate(Mapped file) {
  std::vector<const std::byte*> pages;
  for (size_t at = 0; at < file.size(); at += kPage) pages.push_back(file.data() + at);
  PageNodes nodes(pages.size());
  if (syscall(SYS_move_pages, 0, pages.size(), pages.data(), nullptr, nodes.data(), 0) != 0) {
    return CallFailed("move_pages");
  }
  return nodes;
}

// As [[node, pages], ...].
std::string DescribeRuns(const PageNodes& nodes) {
  std::vector<std::string> runs;
  for (auto first = nodes.begin(); first != nodes.end();) {
    const auto end = std::find_if(first, nodes.end(), [&](int node) { return node != *first; });
    runs.push_back(fmt::format("[{},{}]", *first, end - first));
    first = end;
  }
  return fmt::format("[{}]", fmt::join(runs, ","));
}

uint64_t HugeMappedBytes(const std::vector<Mapped>& files) {
  std::ifstream smaps("/proc/self/smaps");
  uint64_t bytes = 0;
  bool ours = false;
  for (std::string line; std::getline(smaps, line);) {
    const std::string key = line.substr(0, line.find(' '));
    if (!key.ends_with(':')) {
      const uintptr_t start = std::stoull(key, nullptr, 16);
      ours = std::ranges::any_of(files, [&](Mapped file) {
        return start - reinterpret_cast<uintptr_t>(file.data()) < file.size();
      });
    } else if (ours && key.ends_with("PmdMapped:")) {
      bytes += std::stoull(line.substr(key.size())) * 1024;
    }
  }
  return bytes;
}

// Each published range, with the number of its rows that lie wholly on the node that it names.
std::string DescribeRows(const weightd_tensor& tensor, const PageNodes& nodes) {
  std::vector<std::string> described;
  for (const auto& range : std::span(tensor.row_ranges, tensor.row_range_count)) {
    const uint64_t rows = tensor.shape[0];
    const uint64_t row_bytes = tensor.bytes / rows;
    const uint64_t end = std::min(range.first_row + range.row_count, rows);
    uint64_t there = 0;
    for (uint64_t row = range.first_row; row < end; ++row) {
      const uint64_t start = tensor.offset + row * row_bytes;
      const auto pages = std::span(nodes).first((start + row_bytes - 1) / kPage + 1);
      const auto is_named = [&](int node) { return std::cmp_equal(node, range.node); };
      if (std::ranges::all_of(pages.subspan(start / kPage), is_named)) ++there;
    }
    described.push_back(fmt::format(R"({{"first":{},"count":{},"node":{},"there":{}}})",
                                    range.first_row, range.row_count, range.node, there));
  }
  return fmt::format(R"("{}":[{}])", tensor.name, fmt::join(described, ","));
}

Result<std::string> Look(const View& view) {
  const uint64_t checksum = Checksum(view.files);  // The kernel tells only of pages that we map.
  std::vector<PageNodes> nodes;
  std::vector<std::string> runs;
  for (const Mapped file : view.files) {
    nodes.push_back(TRY(Locate(file)));
    runs.push_back(DescribeRuns(nodes.back()));
  }
  std::vector<std::string> rows;
  for (size_t i = 0; i < weightd_tensor_count(view.model); ++i) {
    const weightd_tensor& tensor = *weightd_tensor_at(view.model, i);
    if (tensor.row_range_count > 0) rows.push_back(DescribeRows(tensor, nodes[tensor.file]));
  }
  return fmt::format(R"({{"checksum":{},"huge_bytes":{},"runs":[{}],"rows":{{{}}}}})", checksum,
                     HugeMappedBytes(view.files), fmt::join(runs, ","), fmt::join(rows, ","));
}

// Whatever it maps lasts until the process ends.
class Witness {
 public:
  Result<std::string> Obey(std::istream& words) {
    std::string command;
    words >> command;
    if (command == "attach") return Attach(words);
    if (command == "map") return Map(words);
    if (command == "look") return Look(TRY(NextView(words)));
    if (command == "keep-reading") return KeepReading(TRY(NextView(words)));
    if (command == "passes") return Passes();
    return Fail(Code::kInvalid, "there is no command named '{}'", command);
  }

 private:
  Result<View> NextView(std::istream& words) const {
    size_t index = 0;
    if (!(words >> index) || index >= views_.size()) return Fail(Code::kInvalid, "no such view");
    return views_[index];
  }

  Result<std::string> Attach(std::istream& words) {
    std::string name;
    words >> name;
    weightd_attach_options options = WEIGHTD_ATTACH_OPTIONS_INIT;
    if (words >> options.node) options.flags |= WEIGHTD_ATTACH_NODE;
    View& view = views_.emplace_back();
    if (weightd_attach(name.c_str(), &options, &view.model) != WEIGHTD_OK) {
      return Fail(Code::kSystem, "{}", weightd_last_error());
    }
    for (size_t i = 0; i < weightd_file_count(view.model); ++i) {
      const weightd_file& file = *weightd_file_at(view.model, i);
      view.files.emplace_back(static_cast<const std::byte*>(file.data), file.bytes);
    }
    return fmt::format(R"({{"view":{},"node":{}}})", views_.size() - 1,
                       weightd_model_node(view.model));
  }

  Result<std::string> Map(std::istream& words) {
    View& view = views_.emplace_back();
    for (std::string path; words >> path;) {
      const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
      if (file < 0) return CallFailed(path);
      const auto bytes = static_cast<size_t>(lseek(file, 0, SEEK_END));
      const void* data = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file, 0);
      if (data == MAP_FAILED) return CallFailed("mmap");
      close(file);
      view.files.emplace_back(static_cast<const std::byte*>(data), bytes);
    }
    return fmt::format(R"({{"view":{},"node":-1}})", views_.size() - 1);
  }

  std::string KeepReading(const View& view) {
    reader_ = std::jthread([this, view, first = Checksum(view.files)](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++passes_) {
        if (Checksum(view.files, true) != first) ++differed_;
      }
    });
    return Passes();
  }

  std::string Passes() const {
    return fmt::format(R"({{"passes":{},"differed":{}}})", passes_.load(), differed_.load());
  }

  std::vector<View> views_;
  std::atomic<uint64_t> passes_ = 0;
  std::atomic<uint64_t> differed_ = 0;
  std::jthread reader_;
};

}  // namespace
}  // namespace weightd

int main() {
  weightd::Witness witness;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    const weightd::Result<std::string> answer = witness.Obey(words);
    if (!answer.ok()) {
      std::cerr << "weightd_witness: " << answer.error().message << '\n';
      return 1;
    }
    std::cout << *answer << '\n' << std::flush;
  }
  return 0;
}
