#pragma once

#include <optional>
#include <string>

#include "backend/quant/quantisation.h"
#include "program/program.h"

namespace unspool {

/// What the user is told of the formats in which a program's matrices are held.
class WeightFormats {
 public:
  WeightFormats(const Program& program, std::optional<Quantisation> quantisation);

  /// As EngineInfo::quantize.
  const std::string& names() const { return names_; }

  /// A line on the matrices that are held in more bits than they are stored in, unless that costs next to nothing.
  /// `floats` is the type that the back end keeps floats in.
  std::optional<std::string> widening(DType floats) const;

 private:
  void add(const Weight& part, std::optional<quant::WeightFormat> kept);

  /// Of the weights that are held in formats, and as floats.
  struct Tally {
    double code_bits = 0;
    double floats = 0;

    double bytes(DType type) const { return code_bits / 8 + floats * static_cast<double>(size_of(type)); }
  };

  std::string names_;
  Tally all_;
  Tally widened_;
  double widened_from_bits_ = 0;
};

}  // namespace unspool
