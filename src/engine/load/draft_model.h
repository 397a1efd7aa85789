#pragma once

#include <functional>
#include <string>

#include "engine/load/model_files.h"

namespace unspool {

/// Reads all but the weights of the model that `name` gives, which is to draft for `target`. Throws InputError, naming
/// it, where it cannot: above all, where an id would stand for another token.
ModelFiles open_draft_model(const std::string& name, const ModelFiles& target, const EngineOptions& options);

/// Runs `work`. Its errors then say that they are about this draft model.
void on_behalf_of_draft(const std::string& name, const std::function<void()>& work);

}  // namespace unspool
