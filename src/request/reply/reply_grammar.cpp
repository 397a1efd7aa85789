#include "request/reply/reply_grammar.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/json.h"
#include "request/grammar/answer.h"
#include "request/grammar/schema_writer.h"
#include "unspool/error.h"

namespace unspool {
namespace {

using grammar::Expression;

class ReplyGrammar {
 public:
  ReplyGrammar(const Request& request, const ReplyPlan& plan, const text::Tokenizer& tokenizer, std::string field,
               bool skips_limits)
      : request_(request), plan_(plan), format_(plan.format), skips_limits_(skips_limits), writer_(std::move(field)) {
    for (const TokenId token : plan.markers) specials_.emplace_back(tokenizer.token_bytes(token), token);
    answer_ = grammar::write_answer(request, writer_);
    if (!plan.tools.empty()) calls_ = write_calls();
  }

  std::string finish() { return writer_.finish(plan_.has_headers() ? messages() : reply()); }

 private:
  using Exits = std::vector<grammar::GrammarWriter::Exit>;

  /// The parser takes longer gaps than this. A model needs none, and each would cost masks.
  static constexpr std::string_view kGap = R"([ \n]?)";
  static constexpr std::string_view kNewlines = R"("\n"? "\n"?)";

  bool allows_many() const {
    return request_.parallel_tool_calls.value_or(true) && !format_.calls.one_call &&
           request_.tool_choice.kind != ToolChoice::Kind::kNamed;
  }

  /// A marker may come as its special token or spelled out, since the parser cannot tell the two apart.
  Expression pattern(std::string_view text) {
    std::vector<Expression> parts;
    std::string plain;
    const auto add = [&](const Expression& part) {
      if (!plain.empty()) parts.push_back(grammar::literal(std::exchange(plain, {})));
      if (!part.empty()) parts.push_back(part);
    };
    while (!text.empty()) {
      const auto special =
          std::ranges::find_if(specials_, [&](const auto& each) { return text.starts_with(each.first); });
      if (special != specials_.end()) {
        add(fmt::format("({} | {})", grammar::token(special->second), grammar::literal(special->first)));
      } else if (text.front() == '~') {
        add(Expression(kGap));
      } else if (text.front() == '#') {
        add(fmt::format("[a-zA-Z0-9]{{{}}}", kShortIdSize));
      } else {
        plain += text.front();
      }
      text.remove_prefix(special != specials_.end() ? special->first.size() : 1);
    }
    add({});
    return parts.empty() ? R"("")" : fmt::to_string(fmt::join(parts, " "));
  }

  Expression any_of(const Patterns& patterns) {
    std::vector<Expression> alternatives;
    for (const std::string_view each : patterns) alternatives.push_back(pattern(each));
    return grammar::either(alternatives);
  }

  void add_exit(Exits& exits, std::string_view marker, const Expression& then) const {
    exits.push_back({std::string(marker), then});
    for (const auto& [name, token] : specials_) {
      if (name == marker) exits.push_back({{}, grammar::token(token) + ' ' + then});
    }
  }

  /// Free text, the marker that closes reasoning, and `then`.
  Expression until_close(const Expression& then) {
    Exits exits;
    add_exit(exits, format_.reasoning.close, then);
    return writer_.text_until(exits);
  }

  /// Required arguments come in the schema's order, and the others anywhere among them.
  Expression xml_arguments(const Tool& tool, std::string_view schema, grammar::SchemaOptions options) {
    const bool is_qwen = format_.calls.style == ArgumentStyle::kQwenXml;
    options.banned = {is_qwen ? "</parameter>" : "</arg_value>"};
    const Expression end = pattern(is_qwen ? "\n</parameter>" : "</arg_value>");
    const Expression key_open = pattern(is_qwen ? "~<parameter=" : "~<arg_key>");
    const Expression key_close = pattern(is_qwen ? ">\n" : "</arg_key>~<arg_value>");
    std::vector<Expression> required;
    std::vector<Expression> optional;
    for (const grammar::Parameter& parameter : grammar::write_parameters(schema, end, options, writer_)) {
      std::vector<Expression> values;
      if (parameter.text) values.push_back(*parameter.text);
      if (parameter.json) values.push_back(fmt::format("({}) {}", *parameter.json, end));
      // Qwen's templates print a boolean as Python does.
      if (is_qwen && plan_.tools.at(tool.name).of(parameter.name).is_any_boolean) {
        values.push_back(R"(("True" | "False") )" + end);
      }
      (parameter.is_required ? required : optional)
          .push_back(fmt::format("{} {} {} {}", key_open, grammar::literal(parameter.name), key_close,
                                 grammar::either(values)));
    }
    const Expression others = optional.empty() ? R"("")" : writer_.rule(writer_.rule(grammar::either(optional)) + '*');
    Expression all = others;
    for (const Expression& each : required) all += fmt::format(" {} {}", each, others);
    return all;
  }

  Expression arguments(const Tool& tool) {
    std::string schema =
        tool.parameters.empty() ? R"({"type":"object","additionalProperties":false})" : tool.parameters;
    grammar::SchemaOptions options{.field = "tools",
                                   .origin = "the parameters of tool " + tool.name,
                                   .lenient = !tool.strict,
                                   .skips_limits = skips_limits_ && !tool.strict,
                                   .only_objects = true};
    if (format_.calls.style == ArgumentStyle::kGemma) {
      options.quote = pattern(R"(<|"|>)");
      options.banned = {R"(<|"|>)"};
      schema = parse_json(schema, options.origin).dump();  // Its template sorts the keys, and so does the model.
    } else if (format_.calls.style != ArgumentStyle::kJson) {
      return xml_arguments(tool, schema, std::move(options));
    }
    return grammar::write_schema(schema, options, writer_);
  }

  /// All that follows one opener.
  Expression write_calls() {
    const CallFormat& calls = format_.calls;
    std::vector<Expression> tools;
    for (const Tool& tool : request_.tools) {
      if (!plan_.tools.contains(tool.name)) continue;
      tools.push_back(
          fmt::format("{} {} ({})", grammar::literal(tool.name), any_of(calls.after_name), arguments(tool)));
    }
    Expression one =
        writer_.rule(fmt::format("{} {} {}", any_of(calls.before_name), grammar::either(tools), any_of(calls.tail)));
    if (calls.list_open.empty()) return one;
    const Expression more = allows_many() ? fmt::format("({} {})*", pattern(calls.list_separator), one) : "";
    return writer_.rule(fmt::format("{} {} {} {}", pattern(calls.list_open), one, more, pattern(calls.list_close)));
  }

  /// Calls, and no text.
  Expression only_calls() {
    const CallFormat& calls = format_.calls;
    Expression one = fmt::format("{}{} {}", any_of(calls.openers), calls.opener_is_optional ? "?" : "", calls_);
    return allows_many() && calls.list_open.empty() ? fmt::format("{0} ({1} {0})*", one, kGap) : one;
  }

  /// Any text, with calls in it. Where only one is allowed, it ends the reply.
  Expression free_answer() {
    const CallFormat& calls = format_.calls;
    Expression name = writer_.declare();
    Exits exits = {{}};
    std::vector<std::string> banned;
    if (plan_.has_headers()) {
      banned.emplace_back(format_.reasoning.close);
    } else if (calls_.empty()) {
      banned.assign(calls.openers.begin(), calls.openers.end());
    } else {
      for (const std::string_view opener : calls.openers)
        add_exit(exits, opener, allows_many() ? calls_ + ' ' + name : calls_);
    }
    if (calls.opener_is_optional) {
      // Text can start as a call does, but only a call gets as far as the arguments.
      for (const std::string_view after : calls.after_name) banned.emplace_back(after.substr(0, after.find('~')));
      if (!calls_.empty()) exits.push_back({{}, calls_});
    }
    writer_.define(name, writer_.text_until(exits, banned));
    return name;
  }

  Expression reply() {
    const ReasoningFormat& reasoning = format_.reasoning;
    Expression body;
    Expression gap(kNewlines);
    if (plan_.must_call) {
      body = fmt::format("{} {}", kGap, only_calls());
    } else if (answer_) {
      body = calls_.empty() || plan_.continues_answer() ? *answer_ : fmt::format("({}) | {}", *answer_, only_calls());
      // The parser takes as many newlines as the gap has, and any more may be the answer's.
      if (!request_.json_schema) gap = pattern(reasoning.gap);
    } else {
      body = free_answer();
      gap = R"("")";
    }
    body = writer_.rule(body);
    if (plan_.start == ReplyPlan::Start::kInReasoning) return until_close(gap + ' ' + body);
    if (plan_.start == ReplyPlan::Start::kInAnswer || !plan_.may_reason) return body;
    return fmt::format("{} {} ({}) | {}", reasoning.follows_newline ? R"("\n"?)" : "", pattern(reasoning.open),
                       until_close(gap + ' ' + body), body);
  }

  Expression messages() {
    const HeaderFormat& headers = format_.headers;
    Expression answer = answer_ ? *answer_ : free_answer();
    if (plan_.start == ReplyPlan::Start::kInAnswer) return answer;

    const Expression message = writer_.declare();
    const Expression rest = writer_.rule(until_close(pattern(headers.next) + ' ' + message));
    std::vector<Expression> kinds = {pattern(format_.reasoning.open) + ' ' + rest};
    if (!plan_.must_call) kinds.push_back(fmt::format("{} ({})", any_of(headers.answer), answer));
    if (!calls_.empty()) kinds.push_back(only_calls());
    if (!calls_.empty() && !answer_ && !plan_.must_call) kinds.push_back(pattern(headers.preamble) + ' ' + rest);
    writer_.define(message, grammar::either(kinds));
    return plan_.start == ReplyPlan::Start::kInReasoning ? rest : message;
  }

  const Request& request_;
  const ReplyPlan& plan_;
  const ReplyFormat& format_;
  /// For the tools that are not strict.
  bool skips_limits_;
  grammar::GrammarWriter writer_;
  std::vector<std::pair<std::string, TokenId>> specials_;
  std::optional<Expression> answer_;
  /// Empty where no tool may be called.
  Expression calls_;
};

}  // namespace

std::optional<ConstraintSource> write_reply_grammar(const Request& request, const ReplyPlan& plan,
                                                    const text::Tokenizer& tokenizer) {
  std::string field(grammar::constraint_field(request));
  if (field.empty() && (request.tools.empty() || plan.format.calls.openers.empty())) return std::nullopt;
  if (field.empty()) field = "tools";
  const auto write = [&](bool skips_limits) {
    return ConstraintSource{.grammar = ReplyGrammar(request, plan, tokenizer, field, skips_limits).finish(),
                            .field = field};
  };
  try {
    return write(false);
  } catch (const InputError&) {
    // An agent's user cannot change its tools, and a dozen lengths can outgrow a grammar. Any other fault comes again.
    if (plan.tools.empty() || std::ranges::all_of(request.tools, &Tool::strict)) throw;
    return write(true);
  }
}

}  // namespace unspool
