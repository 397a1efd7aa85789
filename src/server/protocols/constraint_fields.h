#pragma once

#include "server/protocols/body.h"

namespace unspool::server {

/// Adds to `fields` the constraint that the body gives in the spelling of OpenAI, Anthropic or vLLM. A body's
/// constraint sets that of `defaults` aside. Throws InputError for two of them, or an option that is not implemented.
void add_constraint(const Body& body, OrderedJson& fields, Request& defaults);

}  // namespace unspool::server
