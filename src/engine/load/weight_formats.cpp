#include "engine/load/weight_formats.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <variant>
#include <vector>

#include "base/byte_size.h"

namespace unspool {
namespace {

/// Calls visit(matrix) for those of an operation or of a stage.
template <class Part, class Visit>
void for_each_matrix_of(const Part& part, const Visit& visit) {
  if constexpr (requires { part.weight; }) visit(part.weight);
  if constexpr (requires { part.table; }) visit(part.table);
  if constexpr (requires { part.tokens; }) visit(part.tokens);
  if constexpr (requires { part.positions; }) {
    if (part.positions) visit(*part.positions);
  }
  if constexpr (requires { part.weights; }) std::ranges::for_each(part.weights, visit);
  if constexpr (requires { part.experts; }) {
    for (const op::Experts::Expert& expert : part.experts) {
      for (const Projection* each : {&expert.gate, &expert.up, &expert.down}) visit(each->weight);
    }
  }
  if constexpr (requires { part.gate_up; }) {
    for (const Projection& each : part.gate_up) visit(each.weight);
    for (const Projection& each : part.down) visit(each.weight);
  }
}

/// Once for each part of each matrix, though it be tied to another.
template <class Variant, class Visit>
void for_each_matrix_part(const std::vector<Variant>& steps, const Visit& visit) {
  std::set<const void*> seen;
  const auto visit_parts = [&](const Weight& matrix) {
    if (seen.insert(matrix.identity()).second) std::ranges::for_each(matrix.parts(), visit);
  };
  for (const Variant& step : steps) std::visit([&](const auto& each) { for_each_matrix_of(each, visit_parts); }, step);
}

bool has_stored_formats(const Program& program) {
  bool found = false;
  for_each_matrix_part(program.operations,
                       [&](const Weight& part) { found = found || part.format() || part.widened_from() > 0; });
  return found;
}

}  // namespace

WeightFormats::WeightFormats(const Program& program, std::optional<Quantisation> quantisation)
    : names_(quantisation ? name_of(*quantisation) : "none") {
  if (!has_stored_formats(program)) return;
  const Plan plan = fuse(program);
  std::map<std::string, std::int64_t> weights_by_name;
  for_each_matrix_part(plan.stages, [&](const Weight& part) {
    const std::optional<quant::WeightFormat> kept = kept_format(plan, part, quantisation);
    const std::int64_t weights = part.rows() * part.columns();
    if (kept) weights_by_name[part.format() ? kept->description().name : names_] += weights;
    add(part, kept);
  });
  std::vector<std::string> names;
  names.reserve(weights_by_name.size());
  for (const auto& [name, weights] : weights_by_name) names.push_back(name);
  std::ranges::stable_sort(names, std::greater(), [&](const std::string& name) { return weights_by_name[name]; });
  names_ = names.empty() ? "none" : fmt::to_string(fmt::join(names, "+"));
}

void WeightFormats::add(const Weight& part, std::optional<quant::WeightFormat> kept) {
  const auto weights = static_cast<double>(part.rows() * part.columns());
  const auto add_to = [&](Tally& tally) {
    if (kept) {
      tally.code_bits += weights * quant::bits_per_weight(*kept, part.columns());
    } else {
      tally.floats += weights;
    }
  };
  add_to(all_);
  if (part.widened_from() == 0) return;
  add_to(widened_);
  widened_from_bits_ += weights * part.widened_from();
}

std::optional<std::string> WeightFormats::widening(DType floats) const {
  constexpr double kLeastShare = 0.001;
  const double stored = widened_from_bits_ / 8;
  const double held = widened_.bytes(floats);
  if (held - stored <= kLeastShare * all_.bytes(floats)) return std::nullopt;
  const auto size = [](double bytes) { return format_bytes(static_cast<std::uint64_t>(bytes)); };
  return fmt::format("some matrices cannot run in their stored format: they take {} in place of {}, which is {} more",
                     size(held), size(stored), size(held - stored));
}

}  // namespace unspool
