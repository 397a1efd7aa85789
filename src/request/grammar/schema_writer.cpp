#include "request/grammar/schema_writer.h"

#include "base/printable.h"
#include "request/grammar/value_writer.h"

namespace unspool::grammar {

Expression write_schema(std::string_view schema, const SchemaOptions& options, GrammarWriter& writer) {
  const Schema checked(schema, options, writer.budget());
  Conjunction root(checked, options.only_objects ? kObject : kAnyType);
  root.add(checked.root());
  ValueWriter values(checked, options, writer);
  ValueWriter::Written written = values.value(root);
  if (!written && options.lenient)
    written = values.value(Conjunction(checked, options.only_objects ? kObject : kAnyType));
  if (!written) checked.stop(options.only_objects ? "no object is valid under it" : "no value is valid under it");
  return *written;
}

std::vector<Parameter> write_parameters(std::string_view schema, const Expression& end, const SchemaOptions& options,
                                        GrammarWriter& writer) {
  const Schema checked(schema, options, writer.budget());
  Conjunction root(checked, kObject);
  root.add(checked.root());
  if (root.types() == 0 && !options.lenient) checked.stop("no object is valid under it");
  constexpr std::string_view kWhy = "this model writes each argument by itself";
  for (const Conjunction::Fork& fork : root.forks()) {
    checked.cannot_enforce(fork.node, fork.is_exclusive ? "oneOf" : "anyOf", kWhy);
  }
  for (const Schema::Node part : root.parts()) {
    for (const char* keyword : {"const", "enum", "minProperties", "maxProperties"}) {
      if (checked.find(part, keyword) != nullptr) checked.cannot_enforce(part, keyword, kWhy);
    }
  }

  ValueWriter values(checked, options, writer);
  std::vector<Parameter> parameters;
  for (const auto& [name, is_required] : values.properties(root)) {
    Conjunction property = root.property(name);
    Parameter parameter{.name = name, .is_required = is_required, .text = values.bare_strings(property, end)};
    property.restrict_to(kAnyType & ~kString);
    parameter.json = values.value(property);
    if (parameter.text || parameter.json) {
      parameters.push_back(std::move(parameter));
    } else if (is_required && !options.lenient) {
      checked.stop(fmt::format("no value is valid for {}", printable(name)));
    }
  }
  return parameters;
}

}  // namespace unspool::grammar
