#pragma once

#include <optional>
#include <string_view>

#include "request/grammar/grammar_writer.h"
#include "unspool/request.h"

namespace unspool::grammar {

/// Which of json_schema, regex, choice and grammar the request sets, or empty. Throws InputError where it sets two.
std::string_view constraint_field(const Request& request);

/// The text that this field allows, if one is set. It never holds a special token. Throws InputError, naming the field.
std::optional<Expression> write_answer(const Request& request, GrammarWriter& writer);

}  // namespace unspool::grammar
