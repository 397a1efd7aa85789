// Stands in for libcuda.so.1, with the few calls that the doctor makes. FAKE_DRIVER holds the result of cuInit, the
// CUDA version, and the capability of each card: "0 12040 61 86".

#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <sstream>
#include <vector>

namespace {

std::vector<int> settings() {
  const char* text = std::getenv("FAKE_DRIVER");
  std::istringstream numbers(text != nullptr ? text : "100 0");
  return {std::istream_iterator<int>(numbers), {}};
}

template <class T>
int answer(T* to, T value) {
  *to = value;
  return 0;
}

}  // namespace

extern "C" {

int cuInit(unsigned /*flags*/) { return settings()[0]; }
int cuDriverGetVersion(int* version) { return answer(version, settings()[1]); }
int cuDeviceGetCount(int* count) { return answer(count, static_cast<int>(settings().size()) - 2); }
int cuDeviceGet(int* device, int index) { return answer(device, settings()[2 + index]); }
int cuDeviceTotalMem_v2(std::size_t* bytes, int /*device*/) { return answer(bytes, std::size_t{8} << 30); }
int cuGetErrorString(int /*status*/, const char** text) { return answer<const char*>(text, "the driver's own words"); }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return attribute == 75 ? answer(value, device / 10) : attribute == 76 ? answer(value, device % 10) : 1;
}

int cuDeviceGetName(char* name, int size, int device) {
  std::snprintf(name, size, "Fake %d", device);
  return 0;
}
}
