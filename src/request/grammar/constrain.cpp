#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "request/grammar/answer.h"
#include "request/settings.h"

namespace unspool {

void constrain(Settings& settings, ConstraintSource source) {
  if (!settings.generates()) return;
  if (settings.beams) {
    refuse_param("num_beams", "num_beams {} does not work with {}; set it to 1", settings.beams->width, source.field);
  }
  // A forced end would pass off a text that was cut for a whole one.
  if (std::exchange(settings.forces_end, false)) settings.forced.pop_back();
  settings.constraint = std::move(source);
}

void constrain_answer(const Request& request, Settings& settings) {
  const std::string field(grammar::constraint_field(request));
  if (field.empty() || settings.constraint) return;
  grammar::GrammarWriter writer(field);
  const grammar::Expression answer = grammar::write_answer(request, writer).value_or("");
  // The model first writes again what healing took back from the prompt.
  constrain(settings, {writer.finish(grammar::literal(settings.healing.bytes) + ' ' + answer), field});
}

}  // namespace unspool
