#pragma once

#include <span>
#include <vector>

namespace unspool {

/// What a decode step takes, in units of a step of one row.
struct RowCosts {
  /// Each further row up to `first_rows` adds `first_cost`, and each beyond them `later_cost`.
  int first_rows = 0;
  float first_cost = 0;
  float later_cost = 0;
  /// Drafts fill a step to no more rows than this.
  int most_rows = 0;
  /// What a step loses where the device waits for the host, and would otherwise have run ahead.
  float wait = 0;
  /// The share of one row's weights that is in the experts it chooses, and the share of all experts that those are.
  float expert_weights = 0;
  float chosen_experts = 1;

  float of(int rows) const;
};

/// On `mma`, an H100 takes 1.23, 1.60, 1.87 and 1.65 ms for 1, 8, 16 and 32 rows.
inline constexpr RowCosts kTensorCoreCosts{.first_rows = 12, .first_cost = 0.043F, .most_rows = 32, .wait = 0.15F};
/// On `wgmma`, a 1.5B model takes about 1.3 steps for 16 rows, and a 7B model in int4 1.25 for 5 and 1.75 for 17.
inline constexpr RowCosts kHopperCosts{
    .first_rows = 16, .first_cost = 0.02F, .later_cost = 0.01F, .most_rows = 32, .wait = 0.15F};
inline constexpr RowCosts kQuantisedHopperCosts{
    .first_rows = 4, .first_cost = 0.07F, .later_cost = 0.03F, .most_rows = 16, .wait = 0.1F};
/// One core of an EPYC takes 26, 30, 39, 41, 49 and 67 ms for 1, 2, 3, 4, 6 and 8 rows of a 360M model.
inline constexpr RowCosts kCpuCosts{.first_rows = 2, .first_cost = 0.15F, .later_cost = 0.2F, .most_rows = 16};
inline constexpr RowCosts kSimtCosts{
    .first_rows = 4, .first_cost = 0.07F, .later_cost = 0.2F, .most_rows = 16, .wait = 0.05F};

/// Quantised weights make one row cheap, but not the others. On `mma`, an H100 takes 1.6, 2.1, 2.7 and 2.7 ms for 1, 4,
/// 8 and 16 rows of a 7B model in int4. Without tensor cores each row adds about a fifth.
inline constexpr RowCosts kQuantisedTensorCoreCosts{
    .first_rows = 8, .first_cost = 0.1F, .later_cost = 0.02F, .most_rows = 32, .wait = 0.1F};
inline constexpr RowCosts kQuantisedPlainCosts{
    .first_rows = 4, .first_cost = 0.2F, .later_cost = 0.25F, .most_rows = 16};

/// Chances and costs are both estimates, so drafts must promise this much.
inline constexpr float kLeastSpeedUp = 1.1F;

/// How many tokens of each guess to add to a step of `rows`, for the most tokens in a given time. All are 0 unless that
/// clearly beats the plain step. A guess is the falling chances that its tokens are accepted. `step_costs` is empty, or
/// says for each what a token takes to make. Guesses are made side by side, so the dearest one counts.
std::vector<int> size_drafts(std::span<const std::span<const float>> guesses, int rows, const RowCosts& costs,
                             std::span<const float> step_costs = {});

/// What the best start of a guess would gain if each of the step's rows had one like it. 0 for an empty one.
float speed_up(std::span<const float> guess, float step_cost, int rows, const RowCosts& costs);

}  // namespace unspool
