#include "call.h"

#include <string>

#include "gil.h"
#include "unspool/gpu/runtime/check.h"
#include "unspool/gpu/runtime/device.h"

namespace unspool::python {
namespace {

/// Other libraries share the thread's current GPU with us, so it is put back.
class CurrentDevice {
 public:
  explicit CurrentDevice(int index) : index_(index) {
    const cudaError_t status = cudaGetDevice(&previous_);
    // This throws the better reason, where there is no driver or no GPU.
    if (status != cudaSuccess) gpu::current_limits();
    gpu::check(status, "be found");
    gpu::check(cudaSetDevice(index), "be opened");
  }
  ~CurrentDevice() {
    if (previous_ != index_) cudaSetDevice(previous_);
  }
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;

 private:
  int index_;
  int previous_ = 0;
};

}  // namespace

void run(nb::handle call, const std::function<void(gpu::On)>& primitives) {
  const CurrentDevice device(nb::cast<int>(call.attr("device")));
  auto* stream = at<CUstream_st>(nb::cast<Address>(call.attr("stream")));
  gpu::On on(stream);
  if (const std::size_t bytes = gpu::scratch_bytes(primitives); bytes > 0) {
    const nb::object scratch = call.attr("scratch")(bytes);
    if (!scratch.is_none()) on = {stream, at(nb::cast<Address>(scratch)), bytes};
  }
  const WithoutGil released;
  primitives(on);
}

void refuse_type(std::string_view type) { throw InputError("there is no kernel for " + std::string(type)); }

}  // namespace unspool::python
