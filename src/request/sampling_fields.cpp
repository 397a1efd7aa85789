#include "request/sampling_fields.h"

#include "request/fields.h"

namespace unspool {
namespace {

std::string_view first_filter(const Request& request) {
  for (const Field& field : field_table()) {
    if (!field.is_filter()) continue;
    const std::optional<double> value = field.access.number(request);
    if (value && *value != field.access.neutral) return field.about.name;
  }
  // A top_p of 1 that decays drops tokens from the second on.
  const bool decays = request.top_p && request.top_p_decay.value_or(1) < 1 && request.top_p_min.value_or(0) < 1;
  return decays && request.num_beams.value_or(1) == 1 ? "top_p" : "";
}

}  // namespace

bool is_filter(std::string_view field) {
  const Field* known = find_field(field);
  return known != nullptr && known->is_filter();
}

bool has_filter(const Request& request) { return !first_filter(request).empty(); }

std::string_view sampling_field(const Request& request) {
  if (request.temperature) return *request.temperature > 0 ? "temperature" : "";
  return first_filter(request);
}

bool excludes_beams(const Request& request) {
  return !sampling_field(request).empty() || request.token_healing.value_or(false) || request.json_schema ||
         request.regex || request.choice || request.grammar;
}

void switch_off_unimplemented_filters(Request& request) {
  for (const ModelSetting& setting : kModelSettings) {
    if (setting.acts == Acts::kWhenSampling) request.switched_off.emplace(setting.key);
  }
}

void clear_sampling(Request& request) {
  request.temperature.reset();
  for (const Field& field : field_table()) {
    if (field.is_filter()) field.access.clear(request);
  }
}

}  // namespace unspool
