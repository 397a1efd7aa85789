#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "base/weight.h"
#include "program/plan.h"

namespace unspool {

enum class Quantisation { kInt8, kInt4, kFp8 };

/// Those that save memory best for their loss, the mildest first. FP8 is for speed.
inline constexpr std::array kQuantisations = {Quantisation::kInt8, Quantisation::kInt4};

constexpr std::string_view name_of(Quantisation quantisation) {
  return quantisation == Quantisation::kInt8 ? "int8" : quantisation == Quantisation::kInt4 ? "int4" : "fp8";
}

/// The format in which a back end keeps one part (Weight::parts) of a plan's matrix, or none for floats. A part that is
/// stored quantised stays as it is. Any other with a format is for backend/quant/quantiser.h to round.
std::optional<quant::WeightFormat> kept_format(const Plan& plan, const Weight& part,
                                               std::optional<Quantisation> quantisation);

/// For choose_scale(), how much an error in each column counts, padded to whole groups. Only an output layer that
/// follows a norm has one.
std::optional<Weight> column_importance(const Plan& plan, const Weight& matrix);

}  // namespace unspool
