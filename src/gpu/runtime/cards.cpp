#include "gpu/runtime/cards.h"

#include <algorithm>
#include <array>

#include "unspool/error.h"

namespace unspool::gpu {
namespace {

struct Card {
  std::string_view key;
  std::string_view name;
  int capability;
  int multiprocessors;
  int shared_kib;
  std::size_t memory_gib;
};

constexpr std::array<Card, 9> kCards = {{
    {"gtx980ti", "GTX 980 Ti", 52, 22, 48, 6},
    {"gtx1070", "GTX 1070", 61, 15, 48, 8},
    {"p40", "Tesla P40", 61, 30, 48, 24},
    {"v100", "Tesla V100", 70, 80, 96, 16},
    {"gtx1660", "GTX 1660", 75, 22, 64, 6},
    {"t4", "Tesla T4", 75, 40, 64, 16},
    {"a100", "A100", 80, 108, 163, 40},
    {"rtx3060", "RTX 3060", 86, 28, 99, 12},
    {"rtx4090", "RTX 4090", 89, 128, 99, 24},
}};

}  // namespace

bool has_tensor_cores(int capability, std::string_view name) {
  constexpr std::array kWithout = {"GTX 16", "T400",  "T500",  "T550",  "T600",    "T1000",
                                   "T1200",  "T2000", "MX450", "MX550", "CMP 30HX"};
  if (capability != 75) return capability >= 70;
  return std::ranges::none_of(kWithout,
                              [name](const char* model) { return name.find(model) != std::string_view::npos; });
}

void impose_card(Device& device, std::string_view card) {
  const auto* found = std::ranges::find(kCards, card, &Card::key);
  if (found == kCards.end()) {
    std::string known;
    for (const Card& each : kCards) known.append(known.empty() ? "" : ", ").append(each.key);
    throw InputError("UNSPOOL_CARD_LIMITS must be one of " + known + ", not \"" + std::string(card) + "\"");
  }
  device.name.append(" limited to a ").append(found->name);
  device.capability = std::min(device.capability, found->capability);
  device.limits.tensor_cores = device.limits.tensor_cores && has_tensor_cores(found->capability, found->name);
  device.memory_bytes = std::min(device.memory_bytes, found->memory_gib << 30);
  DeviceLimits& limits = device.limits;
  limits.wgmma = false;
  limits.code_capability = std::min(limits.code_capability, found->capability);
  limits.multiprocessors = std::min(limits.multiprocessors, found->multiprocessors);
  limits.shared_bytes = std::min(limits.shared_bytes, found->shared_kib << 10);
}

}  // namespace unspool::gpu
