// gguf_probe FILE
// Writes the values of all the tensors as f32, in the order of their names.
#include <cstdio>

#include "checkpoint/gguf/gguf_types.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const unspool::GgufFile file(argv[1]);
  for (const auto& [name, tensor] : file.tensors()) {
    const std::vector<float> values = gguf_weight(std::string(name), tensor).to_floats();
    std::fwrite(values.data(), sizeof(float), values.size(), stdout);
  }
}
