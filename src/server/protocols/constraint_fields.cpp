#include "server/protocols/constraint_fields.h"

#include <array>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.h"

namespace unspool::server {
namespace {

struct SpelledConstraint {
  /// As the client wrote it.
  std::string path;
  std::string field;
  OrderedJson value;
};

using SpelledConstraints = std::vector<SpelledConstraint>;

/// vLLM's word, and our field.
constexpr auto kVllmConstraints = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"json", "json_schema"}, {"regex", "regex"}, {"choice", "choice"}, {"grammar", "grammar"}});

OrderedJson any_json_object() { return OrderedJson::object({{"type", "object"}}); }

void read_vllm_constraints(const Body& holder, std::string_view prefix, SpelledConstraints& found) {
  for (const auto& [word, field] : kVllmConstraints) {
    const std::string key = fmt::format("{}{}", prefix, word);
    const OrderedJson* value = holder.find(key);
    if (value == nullptr || *value == OrderedJson("") || *value == OrderedJson::array()) continue;
    SpelledConstraint constraint{holder.path_of(key), std::string(field), *value};
    if (word == "json" && value->is_string()) constraint.value = parse_ordered_json(holder.text(key), constraint.path);
    found.push_back(std::move(constraint));
  }
}

void read_structured_outputs(const Body& outputs, SpelledConstraints& found) {
  read_vllm_constraints(outputs, "", found);
  if (outputs.flag("json_object")) found.push_back({outputs.path_of("json_object"), "json_schema", any_json_object()});
  for (const std::string_view key :
       {"structural_tag", "whitespace_pattern", "disable_any_whitespace", "disable_additional_properties"}) {
    const OrderedJson* value = outputs.find(key);
    if (value == nullptr || *value == false) continue;
    refuse_param(outputs.path_of(key), "{} is not implemented", outputs.path_of(key));
  }
}

/// OpenAI's chat API nests the schema under `json_schema`. llama.cpp also takes one beside the type `json_object`.
void read_output_format(const std::optional<Body>& holder, std::string_view key, SpelledConstraints& found) {
  const std::optional<Body> format = holder ? holder->object(key) : std::nullopt;
  if (!format) return;
  const std::string type = format->required_text("type");
  if (type == "text") return;
  if (type != "json_schema" && type != "json_object") {
    format->refuse_type("type", R"("text", "json_object" or "json_schema")");
  }
  const Body described = format->object("json_schema").value_or(*format);
  const OrderedJson* schema = described.find("schema");
  if (schema == nullptr && type == "json_schema") described.refuse_type("schema", "a JSON schema");
  found.push_back({holder->path_of(key), "json_schema", schema != nullptr ? *schema : any_json_object()});
}

}  // namespace

void add_constraint(const Body& body, OrderedJson& fields, Request& defaults) {
  SpelledConstraints found;
  for (const auto& names : kVllmConstraints) {
    const std::string field(names.second);
    const auto own = fields.find(field);
    if (own != fields.end() && !own->is_null()) found.push_back({field, field, *own});
  }
  read_output_format(body, "response_format", found);
  if (!body.is_text("output_format")) read_output_format(body, "output_format", found);
  read_output_format(body.object("output_config"), "format", found);
  if (!body.is_text("text")) read_output_format(body.object("text"), "format", found);
  read_vllm_constraints(body, "guided_", found);
  if (const std::optional<Body> outputs = body.object("structured_outputs")) read_structured_outputs(*outputs, found);
  if (found.empty()) return;

  const SpelledConstraint& first = found.front();
  // A client that serves several kinds of server may say the same in each one's words.
  for (const SpelledConstraint& other : found) {
    if (other.field == first.field && other.value == first.value) continue;
    refuse_param(other.path, "{} and {} both constrain the text; give one", first.path, other.path);
  }
  fields[first.field] = first.value;
  defaults.json_schema.reset();
  defaults.regex.reset();
  defaults.choice.reset();
  defaults.grammar.reset();
}

}  // namespace unspool::server
