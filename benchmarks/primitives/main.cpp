// primitives_benchmark [--json] [GROUP...] times our primitives beside CUB and cuBLAS. With --json the table goes to
// standard error.

#include <algorithm>
#include <cstdio>
#include <map>
#include <set>
#include <vector>

#include "benchmark.h"
#include "unspool/gpu/runtime/check.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::benchmark {
namespace {

std::map<std::string, void (*)()>& groups() {
  static std::map<std::string, void (*)()> all;
  return all;
}

bool as_json = false;

double median_us(const gpu::Stream& stream, const Work& work, int repeats, int rounds) {
  const gpu::Graph graph(stream, [&] {
    for (int i = 0; i < repeats; ++i) work(stream.get());
  });
  std::vector<cudaEvent_t> marks(rounds + 1);
  graph.launch(stream);
  for (cudaEvent_t& mark : marks) {
    gpu::check(cudaEventCreate(&mark), "make an event");
    gpu::check(cudaEventRecord(mark, stream.get()), "record an event");
    if (&mark != &marks.back()) graph.launch(stream);
  }
  stream.wait();
  std::vector<float> times(rounds);
  for (int i = 0; i < rounds; ++i) gpu::check(cudaEventElapsedTime(&times[i], marks[i], marks[i + 1]), "read a timer");
  for (cudaEvent_t mark : marks) cudaEventDestroy(mark);
  std::ranges::sort(times);
  return times[rounds / 2] * 1000.0 / repeats;
}

int run(std::set<std::string> wanted) {
  as_json = wanted.erase("--json") > 0;
  for (const std::string& name : wanted) {
    if (!groups().contains(name)) throw InputError("there is no group named " + name);
  }
  std::fprintf(as_json ? stderr : stdout, "%s\n%-44s %10s %10s %6s %-14s %s\n", gpu::open_device(0).name.c_str(),
               "work", "ours, us", "peer, us", "ratio", "peer", "scratch, ours / peer");
  for (const auto& [name, group] : groups()) {
    if (wanted.empty() || wanted.contains(name)) group();
  }
  return 0;
}

}  // namespace

Group::Group(const char* name, void (*run)()) { groups()[name] = run; }

double time_us(const Work& work) {
  gpu::check(cudaDeviceSynchronize(), "finish its work");
  const gpu::Stream stream;
  work(stream.get());
  const double once = median_us(stream, work, 1, 1);
  return median_us(stream, work, std::clamp(static_cast<int>(1000 / once), 1, 50), 9);
}

void report(const Row& row) {
  const double ratio = row.peer_us / row.ours_us;
  std::fprintf(as_json ? stderr : stdout, "%-44s %10.1f %10.1f %6.2f %-14s %zu / %zu  %s\n", row.work.c_str(),
               row.ours_us, row.peer_us, ratio, row.peer.c_str(), row.ours_scratch, row.peer_scratch, row.note.c_str());
  if (as_json) {
    std::printf(
        R"({"work":"%s","ours_us":%.2f,"peer":"%s","peer_us":%.2f,"ratio":%.3f,"ours_scratch":%zu,"peer_scratch":%zu})"
        "\n",
        row.work.c_str(), row.ours_us, row.peer.c_str(), row.peer_us, ratio, row.ours_scratch, row.peer_scratch);
  }
  std::fflush(nullptr);
}

}  // namespace unspool::benchmark

int main(int argc, char** argv) {
  try {
    return unspool::benchmark::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "primitives_benchmark: %s\n", error.what());
    return 1;
  }
}
