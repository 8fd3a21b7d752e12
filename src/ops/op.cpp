#include "ops/op.hpp"

#include "base/error.hpp"
#include "ops/fields.hpp"

namespace snug {
namespace {

// Calls `use` on each member of the op whose type is, or derives from, `Wanted`.
template <class Wanted, class Use>
void for_each_field(Op& op, const Use& use) {
  const auto use_if_wanted = [&]<class Field>(Field& field) {
    if constexpr (std::is_base_of_v<Wanted, Field>) use(field);
  };
  std::visit([&](auto& one) { std::apply([&](auto&... field) { (use_if_wanted(field), ...); }, fields_of(one)); }, op);
}

template <class SpanType>
OperandList<SpanType> list_operands(Op& op) {
  static_assert(kMostFields <= OperandList<SpanType>::kCapacity);
  OperandList<SpanType> list;
  for_each_field<Span>(op, [&](auto& operand) {
    if (operand) list.add({&operand, operand.access(), operand.takes});
  });
  return list;
}

template <class Wanted>
Wanted* find_field(Op& op) {
  Wanted* found = nullptr;
  for_each_field<Wanted>(op, [&](Wanted& field) { found = &field; });
  return found;
}

OpInfo info_of(const Op& op) {
  return std::visit([](const auto& one) { return one.kInfo; }, op);
}

}  // namespace

OperandList<Span> operands(Op& op) { return list_operands<Span>(op); }
OperandList<const Span> operands(const Op& op) { return list_operands<const Span>(const_cast<Op&>(op)); }

Span* scratch_of(Op& op) { return find_field<ScratchOperand>(op); }
const Span* scratch_of(const Op& op) { return scratch_of(const_cast<Op&>(op)); }

AccumulatorOperand* accumulator_of(Op& op) {
  AccumulatorOperand* sum = find_field<AccumulatorOperand>(op);
  return sum != nullptr && *sum ? sum : nullptr;
}
const AccumulatorOperand* accumulator_of(const Op& op) { return accumulator_of(const_cast<Op&>(op)); }

KernelVariant* variant_of(Op& op) {
  return std::visit(
      []<class One>(One& one) -> KernelVariant* {
        if constexpr (has_variants(One::kInfo.kind)) return &one.shape.kernel;
        return nullptr;
      },
      op);
}
const KernelVariant* variant_of(const Op& op) { return variant_of(const_cast<Op&>(op)); }

Op with_variant(Op op, KernelVariant variant) {
  if (KernelVariant* field = variant_of(op)) *field = variant;
  return op;
}

std::string_view name_of(const Op& op) { return info_of(op).name; }
OpKind kind_of(const Op& op) { return info_of(op).kind; }

std::string name_of(KernelVariant variant) {
  constexpr std::array kFamilies = {"sm80", "sm90", "library"};
  const std::string family = kFamilies.at(static_cast<size_t>(variant.family));
  return variant.tiling == 0 ? family : family + "/" + std::to_string(variant.tiling);
}

void check_dtypes(const Op& op, DType compute) {
  const auto all = operands(op);
  // A copy or a collective takes several dtypes, but converts none.
  const bool only_moves = kind_of(op) == OpKind::collective || kind_of(op) == OpKind::runtime;
  for (const auto& operand : all) {
    const DType dtype = operand.span().dtype;
    if (operand.takes(dtype, compute) && (!only_moves || dtype == all.begin()->span().dtype)) continue;
    run_failed(
        "internal error: {} cannot take {} as its operand {} on a device that computes in {}. This is a bug in "
        "snug; please report it.",
        name_of(op), name_of(dtype), &operand - all.begin() + 1, name_of(compute));
  }
}

double matmul_flops(const Op& op) {
  return std::visit(
      [](const auto& one) {
        if constexpr (requires { one.flops(); }) return one.flops();
        return 0.0;
      },
      op);
}

double moved_bytes(const Op& op) {
  int64_t bytes = 0;
  for (const auto& operand : operands(op)) bytes += operand.span().bytes * (operand.reads() + operand.writes());
  if (const Span* scratch = scratch_of(op)) bytes -= scratch->bytes;
  std::visit(
      [&](const auto& one) {
        if constexpr (requires { one.extra_bytes(); }) bytes += one.extra_bytes();
      },
      op);
  return static_cast<double>(bytes);
}

}  // namespace snug
