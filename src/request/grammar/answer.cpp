#include "request/grammar/answer.h"

#include "base/utf8.h"
#include "request/grammar/automata/pattern.h"
#include "request/grammar/gbnf.h"
#include "request/grammar/schema_writer.h"

namespace unspool::grammar {
namespace {

constexpr std::size_t kMostAnswerBytes = std::size_t{256} << 10;

void check_text(const char* field, std::span<const std::string> texts) {
  std::size_t bytes = 0;
  for (const std::string& each : texts) {
    bytes += each.size() + 1;
    if (text::valid_prefix_size(each) < each.size()) refuse_param(field, "{} is not valid UTF-8", field);
  }
  if (bytes > kMostAnswerBytes) refuse_param(field, "{} must have less than {} bytes", field, kMostAnswerBytes);
}

Expression write_regex(const std::string& regex, GrammarWriter& writer) {
  check_text("regex", {&regex, 1});
  try {
    const Automaton automaton = pattern_automaton(regex, Match::kWhole, writer.budget());
    if (automaton.empty()) refuse_param("regex", "regex matches no text");
    return writer.strings(automaton, "");
  } catch (const Unenforceable& why) {
    refuse_param("regex", "regex cannot be enforced: {}", why.what());
  }
}

Expression write_choice(const std::vector<std::string>& choice, GrammarWriter& writer) {
  if (choice.empty()) refuse_param("choice", "choice is empty");
  check_text("choice", choice);
  return writer.literals(choice);
}

}  // namespace

std::string_view constraint_field(const Request& request) {
  std::string_view found;
  const auto note = [&](const char* field, bool is_set) {
    if (!is_set) return;
    if (!found.empty()) refuse_param(field, "a request can have only one of {} and {}", found, field);
    found = field;
  };
  note("json_schema", request.json_schema.has_value());
  note("regex", request.regex.has_value());
  note("choice", request.choice.has_value());
  note("grammar", request.grammar.has_value());
  return found;
}

std::optional<Expression> write_answer(const Request& request, GrammarWriter& writer) {
  if (request.json_schema) return write_schema(*request.json_schema, {}, writer);
  if (request.regex) return write_regex(*request.regex, writer);
  if (request.choice) return write_choice(*request.choice, writer);
  if (!request.grammar) return std::nullopt;
  check_text("grammar", {&*request.grammar, 1});
  return write_gbnf(*request.grammar, writer);
}

}  // namespace unspool::grammar
