// The building blocks of an op's definition. An op is one struct template, which serves both the planner and the
// kernels:
//
//   op::Add<>       has spans as its operands. Lifetimes and waits follow from their In, Out and InOut alone.
//   op::Add<float>  has pointers, for the kernel of a device that computes in float. CUDA's take op::Add<Bf16>.
//
// In<T> is in the device's compute dtype, In<T, float> always in fp32, In<T, float, Bf16> in either, and In<T, void>
// in any. An op that multiplies matrices defines flops(), and one that does not pass over each operand exactly once
// defines extra_bytes().
//
// What every kernel may assume, and must promise:
// - It sums in fp32 or better, and the same inputs give the same bits (on the CPU: with the same threads).
// - An output is overwritten whole and may hold anything before, NaN included. Those marked += are added to.
// - Outputs overlap neither each other nor any input. An operand marked optional may be null.
// - Every matrix is row-major and contiguous, with one token a row. Any size from 1 up is legal.
// - A tensor starts on a multiple of 256 bytes and ends where its shape says. Only a chunk of rows (the vocab ops)
//   and a range of a flat buffer (the optimizer) may start on less, and then on a multiple of 16 bytes.
//   Under a split vocab, the tensors of the embedding and vocab ops, and of Convert, may start on any row.
// - Scratch has the size that the device's scratch_bytes returns, and may hold anything. No kernel allocates.
#pragma once

#include <string_view>
#include <type_traits>

#include "ops/tensor.hpp"

namespace snug {

enum class Access : uint8_t { read, write, update };

// Stands for T where an op is recorded and planned.
struct Planned {};

template <Access kAccess, class... Elements>
struct Operand : Span {
  Operand() = default;
  Operand(const Span& span) : Span(span) {}
  static constexpr Access access() { return kAccess; }

  // Whether the op's kernel takes `given` here, on a device that computes in `compute`.
  static constexpr bool takes(DType given, DType compute) {
    if constexpr (sizeof...(Elements) == 0) return given == compute;
    return (is<Elements>(given, compute) || ...);
  }

 private:
  template <class Element>
  static constexpr bool is(DType given, DType compute) {
    if constexpr (std::is_void_v<Element> || std::is_same_v<Element, Planned>) {
      return std::is_void_v<Element> || given == compute;
    } else {
      return given == kDTypeOf<Element>;
    }
  }
};

// Left empty by the layers. The planner sizes it for the device.
struct ScratchOperand : Operand<Access::write, void> {
  using Operand::Operand;
};

// The fp32 sum that a matmul adds to. The first matmul of a step overwrites it, which saves zeroing it.
struct AccumulatorOperand : Operand<Access::update, float> {
  using Operand::Operand;
  Access access() const { return overwrites ? Access::write : Access::update; }
  bool overwrites = false;
};

struct AccumulatorPointer {
  float* data = nullptr;
  bool overwrites = false;
};

// What a kernel gets for an operand that takes several dtypes.
struct TypedPointer {
  void* data;
  DType dtype;

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
  // For an operand in fp32 or bf16: calls `use` with a pointer of the right type.
  template <class Use>
  void visit(const Use& use) const {
    dtype == DType::bf16 ? use(as<Bf16>()) : use(as<float>());
  }
};

template <Access kAccess, class T, class Element = T, class... Others>
struct PointerTo {
  using Qualified = std::conditional_t<kAccess == Access::read, const Element, Element>;
  using type = std::conditional_t<sizeof...(Others) == 0, Qualified*, TypedPointer>;
};

template <class T, class InAPlan, class InAKernel>
using SpanOrPointer = std::conditional_t<std::is_same_v<T, Planned>, InAPlan, InAKernel>;

template <Access kAccess, class T, class... Elements>
using OperandOf = SpanOrPointer<T, Operand<kAccess, Elements...>, typename PointerTo<kAccess, T, Elements...>::type>;

// One of the ways in which a card can run an op. All compute the same, up to rounding. The CPU ignores it.
struct KernelVariant {
  enum class Family : uint8_t { sm80, sm90, library };
  Family family = Family::sm80;
  uint8_t tiling = 0;  // within the family; for cuBLASLt, the index among its heuristic's candidates

  bool operator==(const KernelVariant&) const = default;
};

// What runs an op. The first three have a KernelVariant, as `shape.kernel`.
enum class OpKind : uint8_t {
  matmul,      // cuBLASLt, on one of its algorithms
  attention,   // the variants that kernels.attention allows
  vocab,       // the variants that kernels.vocab allows
  kernel,      // one kernel on each device
  cpu_kernel,  // a kernel that only the CPU has
  collective,  // NCCL or MPI
  runtime      // the device or the executor itself
};

constexpr bool has_variants(OpKind kind) { return kind < OpKind::kernel; }

struct OpInfo {
  std::string_view name;
  OpKind kind = OpKind::kernel;
};

struct MatrixShape {
  int64_t rows, columns;
};

namespace op {

template <class T, class... Elements>
using In = OperandOf<Access::read, T, Elements...>;
template <class T, class... Elements>
using Out = OperandOf<Access::write, T, Elements...>;
template <class T, class... Elements>
using InOut = OperandOf<Access::update, T, Elements...>;
template <class T>
using Scratch = SpanOrPointer<T, ScratchOperand, std::byte*>;
template <class T>
using Accumulator = SpanOrPointer<T, AccumulatorOperand, AccumulatorPointer>;

}  // namespace op
}  // namespace snug
