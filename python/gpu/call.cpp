#include "call.h"

#include "dispatch/current_device.h"
#include "gil.h"

namespace unspool::python {

void run(nb::handle call, const std::function<void(gpu::On)>& primitives) {
  const dispatch::CurrentDevice device(nb::cast<int>(call.attr("device")));
  auto* stream = at<CUstream_st>(nb::cast<Address>(call.attr("stream")));
  gpu::On on(stream);
  if (const std::size_t bytes = gpu::scratch_bytes(primitives); bytes > 0) {
    const nb::object scratch = call.attr("scratch")(bytes);
    if (!scratch.is_none()) on = {stream, at(nb::cast<Address>(scratch)), bytes};
  }
  const WithoutGil released;
  primitives(on);
}

}  // namespace unspool::python
