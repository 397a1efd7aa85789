// The handles of engines and streams.

#include <cstdlib>
#include <cstring>
#include <new>

#include "base/fail.h"
#include "c_api/messages.h"
#include "c_api/status.h"
#include "unspool/options.h"
#include "unspool/version.h"

struct unspool_engine {
  unspool::Engine engine;
};

struct unspool_stream {
  /// It says which parts of a result are wanted.
  unspool::Request request;
  unspool::Stream stream;
};

namespace {

using unspool::c_api::status_of;

template <class T>
T* required(const char* name, T* pointer) {
  if (pointer == nullptr) unspool::refuse_param(name, "{} is null", name);
  return pointer;
}

/// Sets *output to what make() gives, or to null if that throws.
template <class T, class Make>
unspool_status give(const char* name, T** output, Make make) {
  return status_of([&] {
    *required(name, output) = nullptr;
    *output = make();
  });
}

char* copy_of(const std::string& json) {
  char* copy = strdup(json.c_str());
  if (copy == nullptr) throw std::bad_alloc();
  return copy;
}

[[noreturn]] void time_out(std::int32_t timeout_ms) {
  throw unspool::c_api::Timeout(fmt::format("nothing was ready within {} ms", timeout_ms));
}

}  // namespace

// It views a literal, which ends with a null byte.
const char* unspool_version() { return unspool::version().data(); }

void unspool_free(char* json) { std::free(json); }

unspool_status unspool_engine_open(const char* model, const char* options, unspool_engine** engine) {
  return give("engine", engine, [&] {
    const unspool::EngineOptions parsed = unspool::parse_engine_options(options != nullptr ? options : "{}");
    return new unspool_engine{unspool::Engine(required("model", model), parsed)};
  });
}

void unspool_engine_close(unspool_engine* engine) { delete engine; }

unspool_status unspool_engine_info(const unspool_engine* engine, char** info) {
  return give("info", info,
              [&] { return copy_of(unspool::c_api::info_json(required("engine", engine)->engine.info())); });
}

unspool_status unspool_generate(unspool_engine* engine, const char* request, char** result) {
  return give("result", result, [&] {
    const unspool::Request parsed = unspool::parse_request(required("request", request));
    return copy_of(to_json(required("engine", engine)->engine.generate(parsed), parsed, 0));
  });
}

unspool_status unspool_embed(unspool_engine* engine, const char* request, char** result) {
  return give("result", result, [&] {
    const unspool::TextRequest parsed = unspool::c_api::parse_text_request(required("request", request));
    const unspool::Embeddings embeddings = required("engine", engine)->engine.submit_texts(parsed).take();
    return copy_of(unspool::c_api::embeddings_json(embeddings, parsed));
  });
}

unspool_status unspool_submit(unspool_engine* engine, const char* request, unspool_stream** stream) {
  return give("stream", stream, [&] {
    unspool::Request parsed = unspool::parse_request(required("request", request));
    unspool::Stream submitted = required("engine", engine)->engine.submit(parsed);
    // A refused request has no choices, and its result is the reason.
    if (submitted.choices() == 0) submitted.result();
    return new unspool_stream{std::move(parsed), std::move(submitted)};
  });
}

unspool_status unspool_stream_next(unspool_stream* stream, int32_t timeout_ms, char** event) {
  return give("event", event, [&] {
    unspool::Stream& source = required("stream", stream)->stream;
    if (timeout_ms >= 0 && !source.wait_for_event(std::chrono::milliseconds(timeout_ms))) time_out(timeout_ms);
    const std::optional<unspool::Event> next = source.next();
    return next ? copy_of(unspool::c_api::event_json(*next, stream->request)) : nullptr;
  });
}

unspool_status unspool_stream_result(const unspool_stream* stream, int32_t timeout_ms, char** result) {
  return give("result", result, [&] {
    const unspool::Stream& source = required("stream", stream)->stream;
    if (timeout_ms >= 0 && !source.wait_for_result(std::chrono::milliseconds(timeout_ms))) time_out(timeout_ms);
    return copy_of(to_json(source.result(), stream->request, 0));
  });
}

unspool_status unspool_stream_cancel(unspool_stream* stream) {
  return status_of([&] { required("stream", stream)->stream.cancel(); });
}

void unspool_stream_close(unspool_stream* stream) { delete stream; }
