#include "doctor/versions.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/fail.h"

namespace unspool::doctor {
namespace {

struct Release {
  Version cuda;
  Version ptx;
  /// The branch of the Linux driver that came with it.
  int driver = 0;
  CapabilityRange targets;
};

constexpr auto kReleases = std::to_array<Release>({
    {{8, 0}, {5, 0}, 375, {20, 62}},   {{9, 0}, {6, 0}, 384, {30, 70}},   {{9, 1}, {6, 1}, 390, {30, 72}},
    {{9, 2}, {6, 2}, 396, {30, 72}},   {{10, 0}, {6, 3}, 410, {30, 75}},  {{10, 1}, {6, 4}, 418, {30, 75}},
    {{10, 2}, {6, 5}, 440, {30, 75}},  {{11, 0}, {7, 0}, 450, {35, 80}},  {{11, 1}, {7, 1}, 455, {35, 86}},
    {{11, 2}, {7, 2}, 460, {35, 86}},  {{11, 3}, {7, 3}, 465, {35, 86}},  {{11, 4}, {7, 4}, 470, {35, 87}},
    {{11, 5}, {7, 5}, 495, {35, 87}},  {{11, 6}, {7, 6}, 510, {35, 87}},  {{11, 7}, {7, 7}, 515, {35, 87}},
    {{11, 8}, {7, 8}, 520, {35, 90}},  {{12, 0}, {8, 0}, 525, {50, 90}},  {{12, 1}, {8, 1}, 530, {50, 90}},
    {{12, 2}, {8, 2}, 535, {50, 90}},  {{12, 3}, {8, 3}, 545, {50, 90}},  {{12, 4}, {8, 4}, 550, {50, 90}},
    {{12, 5}, {8, 5}, 555, {50, 90}},  {{12, 6}, {8, 5}, 560, {50, 90}},  {{12, 7}, {8, 6}, 565, {50, 90}},
    {{12, 8}, {8, 7}, 570, {50, 120}}, {{12, 9}, {8, 8}, 575, {50, 121}}, {{13, 0}, {9, 0}, 580, {75, 121}},
    {{13, 1}, {9, 1}, 590, {75, 121}},
});

}  // namespace

std::string Version::text() const { return fmt::format("{}.{}", major, minor); }

std::string Code::name() const {
  const char* prefix = kind == Kind::kMachine ? "sm" : kind == Kind::kPtx ? "compute" : "lto";
  const char* suffix = scope == Scope::kPlain ? "" : scope == Scope::kArchitecture ? "a" : "f";
  return fmt::format("{}_{}{}", prefix, capability, suffix);
}

bool Code::runs_on(int card) const {
  if (kind == Kind::kLinkTimeIr || card < capability) return false;
  if (scope == Scope::kArchitecture) return card == capability;
  return card / 10 == capability / 10 || (kind == Kind::kPtx && scope == Scope::kPlain);
}

std::string dotted(int capability) { return Version{capability / 10, capability % 10}.text(); }

int parse_capability(std::string_view text) {
  std::string digits(text.substr(text.starts_with("sm_") ? 3 : 0));
  if (digits.size() > 2 && digits[digits.size() - 2] == '.') digits.erase(digits.size() - 2, 1);
  int capability = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), capability);
  if (error != std::errc{} || *end != '\0' || capability < 10 || capability > 999) {
    refuse_param("gpu", "--gpu must be a card's capability, such as sm_61 or 8.6, not \"{}\"", text);
  }
  return capability;
}

Version cuda_for_ptx(Version ptx) {
  const auto* found = std::ranges::lower_bound(kReleases, ptx, {}, &Release::ptx);
  // Since CUDA 13.0 and PTX 9.0 the two have moved in step.
  return found != kReleases.end() ? found->cuda : Version{ptx.major + 4, ptx.minor};
}

std::string driver_for(Version cuda) {
  const auto* found = std::ranges::lower_bound(kReleases, cuda, {}, &Release::cuda);
  if (found == kReleases.end()) return fmt::format("a driver for CUDA {} or later", cuda.text());
  return fmt::format("driver {} or later (CUDA {})", found->driver, cuda.text());
}

CapabilityRange targets_of(Version toolkit) {
  const auto* after = std::ranges::upper_bound(kReleases, toolkit, {}, &Release::cuda);
  return (after == kReleases.begin() ? after : after - 1)->targets;
}

std::string toolkits_for(int card) {
  const auto* too_new = std::ranges::find_if(kReleases, [&](const Release& r) { return r.targets.oldest > card; });
  if (too_new == kReleases.begin()) return "a toolkit from before CUDA 8.0";
  if (too_new != kReleases.end()) return fmt::format("CUDA {} or earlier", (too_new - 1)->cuda.text());
  const auto* first = std::ranges::find_if(kReleases, [&](const Release& r) { return r.targets.newest >= card; });
  return first == kReleases.end() ? "the newest CUDA" : fmt::format("CUDA {} or later", first->cuda.text());
}

}  // namespace unspool::doctor
