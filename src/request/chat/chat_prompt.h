#pragma once

#include "request/settings.h"

namespace unspool {

/// Fills in the prompt of a request with messages, and all that follows from it. Throws InputError, naming the field.
void encode_chat(const text::ChatTemplate& chat, const ModelDefaults& defaults, const ModelLimits& limits,
                 EncodedRequest& encoded);

}  // namespace unspool
