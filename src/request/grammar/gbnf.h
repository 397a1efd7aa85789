#pragma once

#include <string_view>

#include "request/grammar/grammar_writer.h"

namespace unspool::grammar {

/// The root of a grammar in llama.cpp's GBNF, which is valid UTF-8. Throws InputError, giving the line.
Expression write_gbnf(std::string_view gbnf, GrammarWriter& writer);

}  // namespace unspool::grammar
