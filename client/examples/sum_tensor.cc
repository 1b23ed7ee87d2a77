// Adds up an F32 tensor where it lies, with no copy of it in this process.
#include <cstring>
#include <iostream>
#include <string_view>
#include <weightd/weightd.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: " << argv[0] << " MODEL TENSOR\n";
    return 2;
  }
  const weightd::Model model(argv[1]);
  const weightd_tensor& tensor = model[argv[2]];
  if (std::string_view(tensor.dtype) != "F32" || tensor.contiguous == 0) {
    std::cerr << tensor.name << " is not a contiguous F32 tensor\n";
    return 1;
  }
  double sum = 0;
  for (uint64_t at = 0; at < tensor.bytes; at += sizeof(float)) {
    // A file may put a tensor at any offset. Check `alignment` before casting `data` instead.
    float value = 0;
    std::memcpy(&value, static_cast<const char*>(tensor.data) + at, sizeof value);
    sum += value;
  }
  std::cout << sum << '\n';
  return 0;
} catch (const weightd::Exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
