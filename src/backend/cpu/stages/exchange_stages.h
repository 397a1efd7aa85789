#pragma once

#include <memory>

#include "backend/cpu/stages/stage.h"

namespace unspool::cpu {

// The stages that read Step::inputs and write Step::outputs.

std::unique_ptr<Stage> make_stage(const fused::Input& input);
std::unique_ptr<Stage> make_stage(const fused::Export& exported, int width);

}  // namespace unspool::cpu
