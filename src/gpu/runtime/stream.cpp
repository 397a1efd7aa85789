#include "unspool/gpu/runtime/stream.h"

#include "unspool/gpu/runtime/check.h"

namespace unspool::gpu {

namespace {

cudaError_t drain_and_destroy(cudaStream_t stream) {
  cudaStreamSynchronize(stream);
  return cudaStreamDestroy(stream);
}

}  // namespace

Stream::Stream() : stream_(nullptr, drain_and_destroy) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  stream_.reset(stream);
}

void Stream::copy(void* to, const void* from, std::size_t bytes) const {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, get()), "copy memory");
}

void Stream::clear(void* to, std::size_t bytes) const { check(cudaMemsetAsync(to, 0, bytes, get()), "clear memory"); }

void Stream::wait() const { check(cudaStreamSynchronize(get()), "finish its work"); }

Event::Event() : event_(nullptr, cudaEventDestroy) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
  event_.reset(event);
}

void Event::record(const Stream& stream) const {
  check(cudaEventRecord(event_.get(), stream.get()), "record an event");
}

void Event::wait() const { check(cudaEventSynchronize(event_.get()), "finish its work"); }

Graph::Graph(const Stream& stream, const std::function<void()>& enqueue) : graph_(nullptr, cudaGraphExecDestroy) {
  check(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeRelaxed), "record a graph");
  cudaGraph_t recorded = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (cudaStreamEndCapture(stream.get(), &recorded) == cudaSuccess) cudaGraphDestroy(recorded);
    throw;
  }
  check(cudaStreamEndCapture(stream.get(), &recorded), "record a graph");
  const Owned<cudaGraph_t> owner(recorded, cudaGraphDestroy);
  cudaGraphExec_t graph = nullptr;
#if CUDART_VERSION >= 11040
  check(cudaGraphInstantiateWithFlags(&graph, recorded, 0), "prepare a graph");
#else
  check(cudaGraphInstantiate(&graph, recorded, nullptr, nullptr, 0), "prepare a graph");
#endif
  graph_.reset(graph);
}

void Graph::launch(const Stream& stream) const { check(cudaGraphLaunch(graph_.get(), stream.get()), "launch a graph"); }

}  // namespace unspool::gpu
