#include "tokenizer/stages/metaspace.h"

namespace unspool::text {
namespace {

Metaspace::Prepend load_prepend(Field step) {
  using enum Metaspace::Prepend;
  const bool add_prefix_space = step.flag("add_prefix_space", true);  // What older files have in place of a scheme.
  const std::optional<Field> scheme = step.find("prepend_scheme");
  if (!scheme) return add_prefix_space ? kAlways : kNever;
  if (scheme->string() == "never") return kNever;
  if (!add_prefix_space) scheme->refuse("must be \"never\" where add_prefix_space is false");
  if (scheme->string() == "always") return kAlways;
  if (scheme->string() == "first") return kFirst;
  scheme->refuse_choice("always, first, never");
}

}  // namespace

Metaspace Metaspace::load(Field step) { return {std::string(step["replacement"].character()), load_prepend(step)}; }

}  // namespace unspool::text
