#pragma once

#include <variant>

namespace unspool {

/// Calls `visit` with a reference to each ValueId that an operation or a fused stage reads, the main input first.
template <class Variant, class Visitor>
void for_each_operand(Variant& operation, Visitor visit) {
  const auto visit_if_set = [&](auto& operand) {
    if (operand) visit(*operand);
  };
  std::visit(
      [&](auto& op) {
        if constexpr (requires { op.input; }) visit(op.input);
        if constexpr (requires { op.residual; }) visit(op.residual);
        if constexpr (requires { op.logits; }) visit(op.logits);
        if constexpr (requires { op.multiplier; }) visit_if_set(op.multiplier);
        if constexpr (requires { op.addend; }) visit_if_set(op.addend);
        if constexpr (requires { op.left; }) {
          visit(op.left);
          visit(op.right);
        }
        if constexpr (requires { op.query; }) visit(op.query);
        if constexpr (requires { op.key; }) {
          visit(op.key);
          visit(op.value);
        }
        if constexpr (requires { op.latent; }) {
          visit(op.rotated_query);
          visit(op.latent);
          visit(op.rotated_key);
        }
      },
      operation);
}

}  // namespace unspool
