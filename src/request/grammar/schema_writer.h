#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "request/grammar/grammar_writer.h"

namespace unspool::grammar {

struct SchemaOptions {
  /// The request field that errors name, and how their messages start, such as "the parameters of tool f".
  std::string field = "json_schema";
  std::string origin = field;
  /// Passes over a keyword that cannot be enforced, instead of refusing it.
  bool lenient = false;
  /// Also passes over patterns, formats, bounds and counts, of which a large grammar is mostly made.
  bool skips_limits = false;
  /// Allows only objects, whatever else the schema does.
  bool only_objects = false;
  /// If set, the notation is not JSON but Gemma's: strings are not escaped and stand between two of this expression,
  /// keys are bare, and there is no whitespace.
  Expression quote = {};
  /// What a string that is not escaped cannot hold, such as "</parameter>".
  std::vector<std::string> banned = {};
};

/// A JSON value that is valid under the schema, with no whitespace around it. Throws InputError for a schema that is
/// malformed, too large or allows nothing, and for a keyword that cannot be enforced, with that keyword's path.
Expression write_schema(std::string_view schema, const SchemaOptions& options, GrammarWriter& writer);

/// A property of an object, for formats that write each argument by itself.
struct Parameter {
  std::string name;
  bool is_required = false;
  /// At least one of these two is set. The strings that it may be, neither quoted nor escaped, and followed by `end`.
  std::optional<Expression> text;
  /// Its other values as JSON, without `end`.
  std::optional<Expression> json;
};

/// The declared properties of an object's schema, in order. `end` is what closes a value. Throws as write_schema()
/// does, and unless lenient also for what a list of properties cannot express, such as an anyOf of objects.
std::vector<Parameter> write_parameters(std::string_view schema, const Expression& end, const SchemaOptions& options,
                                        GrammarWriter& writer);

}  // namespace unspool::grammar
