// A test double of the CUDA driver, whose GPU memory is host memory.
//
// A queued copy runs only when something waits for it, so a buffer that is filled again too soon
// gives wrong bytes every time. What the real driver leaves undefined aborts. CUDA_DOUBLE sets it
// up from outside, with words such as "cuInit=100" (always fails so), "attribute113=0",
// "free=4096", "version=12070" and "pci=0000:00:01.0".
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace cuda_double {

inline constexpr int kInvalidValue = 1;
inline constexpr int kOutOfMemory = 2;
inline constexpr int kInvalidDevice = 101;
inline constexpr int kInvalidContext = 201;
inline constexpr int kInvalidHandle = 400;
inline constexpr int kNotReady = 600;
inline constexpr int kAlreadyRegistered = 712;
inline constexpr int kNotSupported = 801;
inline constexpr int kDeviceCount = 2;

struct Copy {
  std::byte* to;
  const std::byte* from;
  size_t bytes;
};

struct Context {
  int device = 0;
  int retained = 0;
};

struct Stream {
  // Runs the copies before that position among all that were ever queued.
  void RunUntil(uint64_t position);
  void Finish() { RunUntil(finished + queued.size()); }

  Context* context = nullptr;
  std::deque<Copy> queued;
  uint64_t finished = 0;
  bool capturing = false;
};

struct Event {
  Context* context = nullptr;
  Stream* stream = nullptr;
  uint64_t position = 0;
};

struct Region {
  enum class Kind : uint8_t { kDevice, kManaged, kPinned, kRegistered };

  Kind kind;
  std::byte* start;
  size_t bytes;
  int device;
  size_t prefetched = 0;
};

struct Failure {
  int code = 0;
  int spared = 0;  // Calls that succeed first.
  bool once = false;
};

struct State {
  State();

  // Null unless one region holds all of it.
  Region* Find(const void* start, size_t bytes);
  bool Overlaps(const void* start, size_t bytes) const;
  uint64_t BytesOf(Region::Kind kind) const;
  Stream* Resolve(Stream* stream);

  std::map<std::string, Failure, std::less<>> failures;
  std::map<int, int> attributes{{38, 1 << 20}, {89, 1}, {113, 1}};
  int version = 12'080;
  size_t device_bytes = size_t{16} << 30;
  std::string pci_address = "0000:FE:1F.7";

  std::map<std::string, int, std::less<>> calls;
  size_t pageable_copies = 0;
  std::map<int, Context> primaries;
  std::list<Stream> streams;
  std::map<std::pair<Context*, pid_t>, Stream*> default_streams;  // By thread, or 0.
  std::list<Event> events;
  std::map<const std::byte*, Region> regions;
};

State& TheState();
Context*& CurrentContext();
int& CaptureMode();
[[noreturn]] void Abort(std::string_view misuse);

// Holds the lock for one call of the driver, counts the call, and may fail it.
class Call {
 public:
  enum Needs : uint8_t { kNothing, kContext, kNoCapture };  // Each includes the one before.
  explicit Call(const char* name, Needs needs);

  int failure() const { return failure_; }

 private:
  std::unique_lock<std::mutex> lock_;
  int failure_ = 0;
};

}  // namespace cuda_double

#define DRIVER_CALL(needs)                                          \
  const cuda_double::Call call(__func__, cuda_double::Call::needs); \
  if (call.failure() != 0) return call.failure()
