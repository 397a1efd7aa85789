#pragma once

#include <optional>

#include "request/grammar/constraint_source.h"
#include "request/reply/reply_plan.h"

namespace unspool {

/// The grammar of a whole reply: free reasoning, then the answer under the request's constraint, and calls under their
/// tools' schemas. Nothing where the request has neither. The text depends on the tools and not on the messages, so
/// the turns of a conversation share one compiled grammar. Throws InputError, naming the field.
std::optional<ConstraintSource> write_reply_grammar(const Request& request, const ReplyPlan& plan,
                                                    const text::Tokenizer& tokenizer);

}  // namespace unspool
