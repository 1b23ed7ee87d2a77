// Stacks tensors into one, as an engine fuses Q, K and V. However many processes run this, one of
// them does the work, and all share the result.
#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>
#include <weightd/weightd.hpp>

namespace {

void Stack(const weightd::Model& source, const std::vector<std::string>& parts,
           weightd::Claim& claim) {
  const weightd_tensor& first = source[parts.front()];
  const std::vector<int64_t> part_shape(first.shape, first.shape + first.rank);
  std::vector<char> stacked(parts.size() * first.packed_bytes);
  for (size_t i = 0; i < parts.size(); ++i) {
    const weightd_tensor& part = source[parts[i]];
    if (std::string(part.dtype) != first.dtype ||
        std::vector(part.shape, part.shape + part.rank) != part_shape) {
      throw std::runtime_error(parts[i] + " differs in dtype or shape from " + parts.front());
    }
    weightd::ReadTensor(part, 0, stacked.data() + i * part.packed_bytes, part.packed_bytes);
  }
  std::vector<int64_t> shape = {static_cast<int64_t>(parts.size())};
  for (const int64_t size : part_shape) shape.push_back(size);
  claim.AddTensor("fused", first.dtype, shape, std::move(stacked));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::cerr << "usage: " << argv[0] << " MODEL TENSOR...\n";
    return 2;
  }
  const weightd::Model source(argv[1]);
  const std::vector<std::string> parts(argv + 2, argv + argc);

  // The key names all that the result depends on.
  std::string key(source.version());
  for (const std::string& part : parts) key += " " + part;
  const weightd::Model fused =
      weightd::GetOrBuild(std::string(source.name()) + "-fused", key, [&](weightd::Claim& claim) {
        std::cout << "building\n";
        Stack(source, parts, claim);
      });
  std::cout << fused.name() << ": " << fused["fused"].bytes << " bytes\n";
  return 0;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
