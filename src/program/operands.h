#pragma once

#include <variant>

namespace unspool {

/// Calls `visit` with a reference to each ValueId that an operation or a fused stage reads.
template <class Variant, class Visitor>
void for_each_operand(Variant& operation, Visitor visit) {
  std::visit(
      [&](auto& op) {
        if constexpr (requires { op.input; }) visit(op.input);
        if constexpr (requires { op.addend; }) {
          if (op.addend) visit(*op.addend);
        }
        if constexpr (requires { op.left; }) {
          visit(op.left);
          visit(op.right);
        }
        if constexpr (requires { op.query; }) {
          visit(op.query);
          visit(op.key);
          visit(op.value);
        }
      },
      operation);
}

}  // namespace unspool
