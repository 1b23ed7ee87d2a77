#include "client/cli/weights/statistics.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <thread>
#include <vector>

#include "client/cli/rpc/attachment.h"
#include "client/cli/views/summary.h"
#include "common/base/size.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

// What a thread reads at once, and so keeps in its cache.
constexpr uint64_t kPieceBytes = 32 * kKiB;

// A part of a tensor that one thread sums up.
struct Slice {
  const weightd_tensor* tensor;
  Range packed;
  Summary summary;
};

std::vector<Slice> CutIntoSlices(std::span<const weightd_tensor* const> tensors) {
  // Strides can repeat a few bytes without end, so a tensor's size must not set the count.
  constexpr uint64_t kMostPerTensor = 64;
  std::vector<Slice> slices;
  for (const weightd_tensor* tensor : tensors) {
    if (FindSummarizer(tensor->dtype) == nullptr) continue;
    const uint64_t bytes = tensor->packed_bytes;
    const uint64_t step = RoundUp(DivideUp(bytes, kMostPerTensor), kMiB);
    for (uint64_t offset = 0; offset < bytes; offset += step) {
      slices.push_back({tensor, {offset, std::min(step, bytes - offset)}});
    }
  }
  return slices;
}

Status SumUp(Slice& slice, std::atomic<uint64_t>& done_bytes) {
  const Summarizer summarize = FindSummarizer(slice.tensor->dtype);
  std::vector<char> piece;
  for (uint64_t at = slice.packed.offset; at < slice.packed.end(); at += piece.size()) {
    piece.resize(std::min(kPieceBytes, slice.packed.end() - at));
    TRY(ReadPacked(*slice.tensor, at, piece));
    slice.summary.Add(summarize(piece));
    done_bytes += piece.size();
  }
  slice.summary.Scale(slice.tensor->scale);
  return {};
}

Status SumUpInParallel(std::span<Slice> slices, const ReportProgress& report) {
  uint64_t total_bytes = 0;
  for (const Slice& slice : slices) total_bytes += slice.packed.bytes;

  std::atomic<size_t> next = 0;
  std::atomic<uint64_t> done_bytes = 0;
  const auto work = [&]() -> Status {
    for (size_t i = next++; i < slices.size(); i = next++) TRY(SumUp(slices[i], done_bytes));
    return {};
  };
  const size_t cores = std::max(1U, std::thread::hardware_concurrency());
  std::vector<std::future<Status>> workers(std::min(cores, slices.size()));
  for (std::future<Status>& worker : workers) worker = std::async(std::launch::async, work);

  for (std::future<Status>& worker : workers) {
    while (worker.wait_for(std::chrono::milliseconds(100)) == std::future_status::timeout) {
      report(done_bytes, total_bytes);
    }
    TRY(worker.get());
  }
  return {};
}

v1::ValueStats Encode(const Summary& summary) {
  v1::ValueStats message;
  message.set_finite_count(summary.finite);
  message.set_nan_count(summary.nans);
  message.set_infinity_count(summary.infinities);
  if (summary.finite == 0) return message;
  message.set_min(summary.min);
  message.set_mean(static_cast<double>(summary.sum / static_cast<long double>(summary.finite)));
  message.set_max(summary.max);
  return message;
}

// All that can be said without reading a weight.
Result<v1::ModelStats> CountWeights(std::span<const weightd_tensor* const> tensors) {
  v1::ModelStats stats;
  for (const weightd_tensor* tensor : tensors) {
    uint64_t count = 1;
    for (const int64_t size : std::span(tensor->shape, tensor->rank)) count *= size;
    v1::TensorStats& entry = *stats.add_tensors();
    entry.set_name(std::string(tensor->name, tensor->name_bytes));
    entry.set_dtype(tensor->dtype);
    entry.set_weight_count(count);
    if (count > UINT64_MAX - stats.weight_count()) {
      return Fail(Code::kUnsupported,
                  "with tensor {} there are too many weights to count; choose fewer with a glob",
                  Quoted(entry.name()));
    }
    stats.set_weight_count(stats.weight_count() + count);
  }
  return stats;
}

}  // namespace

Result<v1::ModelStats> GatherStats(std::span<const weightd_tensor* const> tensors,
                                   const ReportProgress& report) {
  v1::ModelStats stats = TRY(CountWeights(tensors));
  std::vector<Slice> slices = CutIntoSlices(tensors);
  TRY(SumUpInParallel(slices, report));

  Summary overall;
  auto slice = slices.begin();
  for (int i = 0; i < stats.tensors_size(); ++i) {
    if (FindSummarizer(tensors[i]->dtype) == nullptr) continue;
    Summary summary;
    for (; slice != slices.end() && slice->tensor == tensors[i]; ++slice) {
      summary.Add(slice->summary);
    }
    *stats.mutable_tensors(i)->mutable_values() = Encode(summary);
    overall.Add(summary);
  }
  *stats.mutable_values() = Encode(overall);
  return stats;
}

}  // namespace weightd::cli
