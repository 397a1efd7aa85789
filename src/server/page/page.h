#pragma once

#include <optional>
#include <string_view>

#include "server/http/message.h"

namespace unspool::server {

bool is_page_path(std::string_view path);

/// The file of page/ at that path, with headers that let the browser load nothing from elsewhere and run no inline
/// code.
std::optional<Response> page_file(std::string_view path);

}  // namespace unspool::server
