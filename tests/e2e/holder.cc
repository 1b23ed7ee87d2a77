// The client process of the end-to-end tests, driven by harness/holder.py. It attaches to a model,
// prints the number of tensors, and holds its lease until its input ends. Each line of input is
// answered with every tensor: a line "NAME_BYTES DATA_BYTES", then the name, then the data.
#include <weightd/weightd.h>

#include <iostream>
#include <string>
#include <string_view>

namespace {

void WriteTensors(const weightd_model* model) {
  for (size_t i = 0; i < weightd_tensor_count(model); ++i) {
    const weightd_tensor& tensor = *weightd_tensor_at(model, i);
    const std::string_view name(tensor.name, tensor.name_bytes);
    const std::string_view data(static_cast<const char*>(tensor.data), tensor.bytes);
    std::cout << name.size() << ' ' << data.size() << '\n' << name << data;
  }
  std::cout.flush();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: weightd_holder MODEL\n";
    return 2;
  }
  weightd_model* model = nullptr;
  if (weightd_attach(argv[1], nullptr, &model) != WEIGHTD_OK) {
    std::cerr << weightd_last_error() << '\n';
    return 1;
  }
  std::cout << weightd_tensor_count(model) << '\n' << std::flush;
  for (std::string line; std::getline(std::cin, line);) WriteTensors(model);
  weightd_detach(model);
  return 0;
}
