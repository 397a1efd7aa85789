#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "base/weight.h"
#include "program/plan.h"

namespace unspool {

enum class Quantisation { kInt8, kInt4 };

/// The mildest first.
inline constexpr std::array kQuantisations = {Quantisation::kInt8, Quantisation::kInt4};

constexpr std::string_view name_of(Quantisation quantisation) {
  return quantisation == Quantisation::kInt8 ? "int8" : "int4";
}

/// The bits of each code (backend/quant/quantiser.h) in one of a plan's matrices, or 0 for one that stays as it is
/// stored: in floats, or in MXFP4.
int code_bits(const Plan& plan, const Weight& matrix, std::optional<Quantisation> quantisation);

/// For choose_scale(), how much an error in each column counts, padded to whole groups. Only an output layer that
/// follows a norm has one.
std::optional<Weight> column_importance(const Plan& plan, const Weight& matrix);

}  // namespace unspool
