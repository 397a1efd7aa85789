#include "checkpoint/own_code.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "base/lower_case.h"

namespace unspool {
namespace {

/// Whether a reference such as "owner/name--modeling_phi3.Phi3ForCausalLM" ends in the class that transformers has for
/// the family. Checkpoints that came out before transformers adopted their family carry a copy of that class.
bool names_usual_class(std::string_view reference, std::string family) {
  if (family.ends_with("_text")) family.resize(family.rfind('_'));
  std::string name = lower_case(std::string(reference.substr(reference.rfind('.') + 1)));
  std::erase(family, '_');
  std::erase(name, '_');
  return std::ranges::any_of(std::array{"forcausallm", "forconditionalgeneration", "lmheadmodel", "mtmodel"},
                             [&](const char* head) { return name == family + head; });
}

}  // namespace

void check_own_code(const Config& config) {
  const Config map = config.section("auto_map");
  const std::string family = config.text("model_type");
  for (const char* key : {"AutoModelForCausalLM", "AutoModelForSeq2SeqLM", "AutoModelForImageTextToText"}) {
    // CodeGen2 keeps the name of CodeGen's class, and splits the fused projection in another way.
    if (map.has(key) && (family == "codegen" || !names_usual_class(map.text(key), family))) {
      map.reject(key, "the checkpoint's own code is not run, and may compute something else than " + family + " does");
    }
  }
}

}  // namespace unspool
