// Multiplies an F32 matrix by a vector where it lies, with no copy of it in this process. It goes
// by the strides, so the matrix may be padded or transposed.
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <string_view>
#include <vector>
#include <weightd/weightd.hpp>

namespace {

float At(const weightd_tensor& matrix, int64_t row, int64_t column) {
  const int64_t element = row * matrix.strides[0] + column * matrix.strides[1];
  // A file may put a tensor at any offset. Check `alignment` before casting `data` instead.
  float value = 0;
  std::memcpy(&value, static_cast<const char*>(matrix.data) + element * sizeof value, sizeof value);
  return value * matrix.scale;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::cerr << "usage: " << argv[0] << " MODEL MATRIX X...\n";
    return 2;
  }
  std::vector<float> x;
  for (int i = 3; i < argc; ++i) x.push_back(std::strtof(argv[i], nullptr));

  const weightd::Model model(argv[1]);
  const weightd_tensor& matrix = model[argv[2]];
  const auto columns = static_cast<int64_t>(x.size());
  if (std::string_view(matrix.dtype) != "F32" || matrix.rank != 2 || matrix.shape[1] != columns) {
    std::cerr << matrix.name << " is not an F32 matrix of " << columns << " columns\n";
    return 1;
  }
  for (int64_t row = 0; row < matrix.shape[0]; ++row) {
    float sum = 0;
    for (int64_t column = 0; column < columns; ++column) sum += At(matrix, row, column) * x[column];
    std::cout << sum << '\n';
  }
  return 0;
} catch (const weightd::Exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
