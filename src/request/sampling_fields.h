#pragma once

// Which fields ask for sampling. A filter is a field that drops unlikely tokens, as the table of fields marks it.

#include <string_view>

#include "unspool/request.h"

namespace unspool {

bool is_filter(std::string_view field);

/// Whether a filter would ask for sampling, were there no temperature. One that keeps every token asks for nothing.
bool has_filter(const Request& request);

/// The field by which the request asks for sampling. Empty where none does.
std::string_view sampling_field(const Request& request);

/// Whether the request asks for sampling or healing, and so sets aside beams that only a flag or the model asks for.
bool excludes_beams(const Request& request);

/// Sets aside those of the model, such as typical_p, for which a request that samples would be refused.
void switch_off_unimplemented_filters(Request& request);

/// Unsets the temperature and every filter.
void clear_sampling(Request& request);

}  // namespace unspool
