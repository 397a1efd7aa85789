#pragma once

#include <string_view>

#include "unspool/gpu/runtime/device.h"

namespace unspool::gpu {

/// Turing's capability number does not tell: the GTX 16 series and its professional kin emulate them, very slowly.
bool has_tensor_cores(int capability, std::string_view name);

/// Lowers a device's limits to those of a card such as "gtx1070", for tests. Throws InputError for an unknown name.
void impose_card(Device& device, std::string_view card);

}  // namespace unspool::gpu
