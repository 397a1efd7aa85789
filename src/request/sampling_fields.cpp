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
  return {};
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
  return !sampling_field(request).empty() || request.token_healing.value_or(false);
}

void clear_sampling(Request& request) {
  request.temperature.reset();
  for (const Field& field : field_table()) {
    if (field.is_filter()) field.access.clear(request);
  }
}

}  // namespace unspool
