#include <utility>

#include "base/fail.h"
#include "models/families.h"
#include "models/families/gptj.h"

namespace unspool {

/// GPT-J with one fused projection. It holds a group for each device that the model was trained on, ordered Q, V, K.
Program build_codegen(const Config& config, const Module& root) {
  return build_gptj_variant(config, root, [&](const Module& attention, int hidden) {
    constexpr int kGroups = 4;
    if (hidden % kGroups != 0) config.reject("n_embd", fmt::format("it must be a multiple of {}", kGroups));
    Qkv qkv = split_by_group(attention["qkv_proj"].linear({3 * hidden, hidden}), kGroups);
    std::swap(qkv.key, qkv.value);
    return qkv;
  });
}

}  // namespace unspool
