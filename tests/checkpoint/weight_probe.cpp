// weight_probe FOLDER [NAME SHAPE]...
// Prints a line for each tensor: its type, "mapped" or "copied", and its values. SHAPE is such as 3 or 2x3. Bad input
// gives exit status 2. A config.json in the folder says how the tensors are quantised.
#include <fmt/format.h>

#include <cstdio>
#include <fstream>
#include <sstream>

#include "checkpoint/weight_files.h"
#include "unspool/error.h"

namespace {

bool maps_a_file_in(const std::filesystem::path& folder) {
  std::ostringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  return maps.str().find(std::filesystem::canonical(folder).string() + '/') != std::string::npos;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::filesystem::path config = std::filesystem::path(argv[1]) / "config.json";
  unspool::QuantisationConfig quantisation;
  if (std::filesystem::exists(config)) quantisation = read_quantisation_config(unspool::Config::read(config));
  for (int i = 2; i + 1 < argc; i += 2) {
    unspool::TensorRequest request{argv[i]};
    std::istringstream sides(argv[i + 1]);
    for (std::int64_t side = 0; sides >> side; sides.ignore()) request.shape.push_back(side);
    // Only the weight can keep a file mapped beyond this line.
    const unspool::Weight weight = unspool::WeightFiles(argv[1], quantisation).get(request);
    const std::vector<float> values = weight.to_floats();
    fmt::print("{} {} {}\n", name_of(weight.type()), maps_a_file_in(argv[1]) ? "mapped" : "copied",
               fmt::join(std::vector<double>(values.begin(), values.end()), " "));
  }
  return 0;
} catch (const unspool::InputError& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
