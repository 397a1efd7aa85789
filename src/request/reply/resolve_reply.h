#pragma once

#include "request/settings.h"
#include "tokenizer/tokenizer.h"

namespace unspool {

/// As resolve_settings(), but for a request with messages it also says how to read the reply and what to hold it to.
Settings resolve_chat_settings(EncodedRequest encoded, const text::Tokenizer& tokenizer, const ModelDefaults& defaults,
                               const ModelLimits& limits);

}  // namespace unspool
