#pragma once

// What the cache holds, and how it is given back. Neither asks the hub.

#include <cstdint>
#include <string_view>
#include <vector>

#include "unspool/hub.h"

namespace unspool::hub {

std::vector<CachedModel> list_repositories();

/// `model` is `[owner/]name[:tag][@revision]`. Gives the bytes that were freed.
std::uint64_t remove_repository(std::string_view model);

}  // namespace unspool::hub
