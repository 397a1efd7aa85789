#pragma once

// The JSON of the C API, where the C++ API has none.

#include <string>
#include <string_view>

#include "unspool/engine.h"

namespace unspool::c_api {

std::string info_json(const EngineInfo& info);

/// A result's choice, with the number of that choice and without a score, and with its calls in pieces.
std::string event_json(const Event& event, const Request& request);

/// Throws InputError for malformed JSON, an unknown field or a wrong value.
TextRequest parse_text_request(std::string_view json);
std::string embeddings_json(const Embeddings& embeddings, const TextRequest& request);

}  // namespace unspool::c_api
