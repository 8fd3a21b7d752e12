// From ops to kernels. Both devices offer the same kernels, so this is written once: the type of the context or
// machine picks the namespace.
#pragma once

#include "base/error.hpp"
#include "ops/fields.hpp"
#include "runtime/addresses.hpp"

namespace snug {

// The op whose scratch_bytes applies. On both devices these matmuls need only the scratch of their plain form.
template <class One>
const One& sized_as(const One& op) {
  return op;
}
inline op::Matmul<> sized_as(const op::MatmulGelu<>& op) { return {op.shape}; }
inline op::Matmul<> sized_as(const op::MatmulGeluBackward<>& op) { return {op.shape}; }
inline op::Fp8Matmul<> sized_as(const op::Fp8MatmulAdd<>& op) { return {op.shape}; }
inline op::GroupedMatmul<> sized_as(const op::GroupedMatmulAdd<>& op) { return {op.shape}; }

template <class Machine>
int64_t scratch_bytes_on(const Machine& machine, const Op& op) {
  return std::visit(
      [&](const auto& one) -> int64_t {
        if constexpr (requires { one.scratch; }) return scratch_bytes(machine, sized_as(one));
        return 0;
      },
      op);
}

// The same op, with a pointer in place of each span.
template <class T, template <class> class One>
One<T> with_pointers(const One<Planned>& op, const Addresses& at) {
  const auto resolve = [&]<class Field>(const Field& field) {
    if constexpr (std::is_same_v<Field, AccumulatorOperand>) {
      return AccumulatorPointer{at(field), field.overwrites};
    } else if constexpr (std::is_base_of_v<Span, Field>) {
      return at(field);
    } else {
      return field;
    }
  };
  return std::apply([&](const auto&... field) { return One<T>{resolve(field)...}; }, fields_of(op));
}

template <class Context>
void launch_kernel(Context& context, const Op& op, const Addresses& at) {
  using Value = typename Context::Value;
  check_dtypes(op, kDTypeOf<Value>);
  std::visit(
      [&]<class One>(const One& one) {
        constexpr OpKind kKind = One::kInfo.kind;
        if constexpr (kKind <= OpKind::kernel || (kKind == OpKind::cpu_kernel && Context::kIsCpu)) {
          run(context, with_pointers<Value>(one, at));
        } else {
          ensure(false, "a device was given an op that it has no kernel for");
        }
      },
      op);
}

}  // namespace snug
