// The publishing process of the end-to-end tests, driven by harness/builder.py. It asks for a name
// and a key, and then obeys its input. The request and each command are answered with a line.
#include <sys/wait.h>
#include <unistd.h>
#include <weightd/weightd.h>

#include <algorithm>
#include <array>
#include <deque>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

namespace {

template <typename Value>
Value Read() {
  Value value{};
  std::cin >> value;
  return value;
}

// A length, a space and the bytes.
std::string ReadBytes() {
  std::string bytes(Read<size_t>(), '\0');
  std::cin.ignore().read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  return bytes;
}

std::vector<int64_t> ReadNumbers() {
  std::vector<int64_t> numbers(Read<size_t>());
  std::ranges::generate(numbers, Read<int64_t>);
  return numbers;
}

void Say(const std::string& line) { std::cout << line << '\n' << std::flush; }

class Builder {
 public:
  void Run(const char* name, const char* key, uint32_t timeout_ms, const char* numa) {
    weightd_attach_options options = WEIGHTD_ATTACH_OPTIONS_INIT;
    options.timeout_ms = timeout_ms;
    options.numa = numa;
    options.progress = OnProgress;
    options.progress_user = this;
    Answer(weightd_attach_or_claim(name, key, &options, &model_, &claim_));
    for (std::string command; std::cin >> command;) Answer(Obey(command));
    weightd_abandon(claim_);
    weightd_detach(model_);
  }

 private:
  static int OnProgress(const weightd_progress* progress, void* user) {
    auto& self = *static_cast<Builder*>(user);
    if (progress->stage == WEIGHTD_STAGE_WAITING && !std::exchange(self.waited_, true)) {
      Say("waiting");
    }
    if (!std::exchange(self.stall_, false)) return 0;
    Say("stalled");
    return Read<std::string>() == "resume" ? 0 : 1;
  }

  void Answer(weightd_status status) const {
    if (status != WEIGHTD_OK) {
      Say(std::string(weightd_status_name(status)) + " " + weightd_last_error());
    } else if (model_ != nullptr) {
      Say(std::string("attached ") + weightd_model_version(model_) + " " +
          weightd_model_path(model_));
    } else {
      Say(claim_ != nullptr ? "building" : "abandoned");
    }
  }

  weightd_status Obey(const std::string& command) {
    if (command == "tensors") return AddTensors();
    if (command == "metadata") {
      const std::string key = ReadBytes();
      return weightd_add_metadata(claim_, key.c_str(), ReadBytes().c_str());
    }
    if (command == "publish" || command == "stall") {
      stall_ = command == "stall";
      const weightd_status status = weightd_publish(std::exchange(claim_, nullptr), &model_);
      for (std::string& buffer : buffers_) std::ranges::fill(buffer, '!');
      return status;
    }
    if (command == "abandon") weightd_abandon(std::exchange(claim_, nullptr));
    if (command == "fork_holder") ForkHolder();
    if (command == "fork_publisher") ForkPublisher();
    return WEIGHTD_OK;
  }

  // Gives the last failure.
  weightd_status AddTensors() {
    weightd_status outcome = WEIGHTD_OK;
    for (auto count = Read<size_t>(); count > 0; --count) {
      const std::string name = ReadBytes();
      const std::string dtype = ReadBytes();
      const std::vector<int64_t> shape = ReadNumbers();
      const std::vector<int64_t> strides = ReadNumbers();
      weightd_new_tensor tensor = WEIGHTD_NEW_TENSOR_INIT;
      tensor.scale = Read<float>();
      const std::string& data = buffers_.emplace_back(ReadBytes());
      tensor.rank = static_cast<uint32_t>(shape.size());
      tensor.name = name.c_str();
      tensor.name_bytes = name.size();
      tensor.dtype = dtype.c_str();
      tensor.data = data.empty() ? nullptr : data.data();
      tensor.bytes = data.size();
      tensor.shape = shape.data();
      tensor.strides = strides.empty() ? nullptr : strides.data();
      const weightd_status status = weightd_add_tensor(claim_, &tensor);
      if (status != WEIGHTD_OK) outcome = status;
    }
    return outcome;
  }

  // The child holds all our descriptors until we exit.
  static void ForkHolder() {
    std::array<int, 2> ends{};
    if (pipe(ends.data()) != 0 || fork() != 0) return;
    close(ends[1]);
    char byte = 0;
    _exit(static_cast<int>(read(ends[0], &byte, 1)));
  }

  void ForkPublisher() {
    if (const pid_t child = fork(); child != 0) {
      waitpid(child, nullptr, 0);
      return;
    }
    Answer(weightd_publish(claim_, &model_));
    _exit(0);
  }

  weightd_model* model_ = nullptr;
  weightd_claim* claim_ = nullptr;
  std::deque<std::string> buffers_;
  bool waited_ = false;
  bool stall_ = false;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 5) {
    std::cerr << "usage: weightd_builder NAME KEY TIMEOUT_MS NUMA\n";
    return 2;
  }
  std::ios::sync_with_stdio(false);
  Builder().Run(argv[1], argv[2], std::stoi(argv[3]), argv[4]);
  return 0;
}
