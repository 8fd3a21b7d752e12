// Any op of a graph or a plan, and what can be asked of it. ops/operand.hpp says how an op is defined.
#pragma once

#include <string>
#include <variant>

#include "ops/attention.hpp"
#include "ops/delta_net.hpp"
#include "ops/dpo.hpp"
#include "ops/elementwise.hpp"
#include "ops/embedding.hpp"
#include "ops/experts.hpp"
#include "ops/fp8.hpp"
#include "ops/fused_matmul.hpp"
#include "ops/gate.hpp"
#include "ops/lora.hpp"
#include "ops/matmul.hpp"
#include "ops/matvec.hpp"
#include "ops/muon.hpp"
#include "ops/nf4.hpp"
#include "ops/norm.hpp"
#include "ops/optimizer.hpp"
#include "ops/runtime.hpp"
#include "ops/vocab.hpp"

namespace snug {

template <template <class> class... Ops>
using VariantOf = std::variant<Ops<Planned>...>;

using Op =
    VariantOf<op::Rotary, op::RotaryBackward, op::Attention, op::AttentionBackward, op::CachedAttention, op::Add,
              op::Convert, op::Gelu, op::GeluBackward, op::SwiGlu, op::SwiGluBackward, op::Embedding,
              op::EmbeddingBackward, op::Route, op::RouteBackward, op::GroupedMatmul, op::GroupedMatmulAdd, op::Combine,
              op::RouterStats, op::BalanceLoss, op::ExpertLoad, op::BlockDiagonal, op::AdapterBackward, op::PutRows,
              op::FindIds, op::Matmul, op::MatmulGelu, op::MatmulGeluBackward, op::MatmulLowRank, op::MatmulSwiGlu,
              op::MatmulSwiGluBackward, op::MatmulAdd, op::ColumnSum, op::Norm, op::NormBackward, op::SquareSum,
              op::LatchFailure, op::AdamW, op::AdafactorSums, op::AdafactorAverages, op::AdafactorApply, op::Ascend,
              op::AllReduce, op::ReduceScatter, op::AllGather, op::Fill, op::Copy, op::LoadBatch, op::ReadTotals,
              op::GuardCheck, op::GuardReport, op::VocabStatistics, op::LossSum, op::VocabGradients, op::SliceIds,
              op::VocabMerge, op::MuonMomentum, op::NewtonSchulz, op::MuonApply, op::Maximum, op::Quantize,
              op::Fp8Matmul, op::Fp8MatmulAdd, op::Dequantize, op::CompactAdamW, op::RoundGradient, op::Gate,
              op::GateBackward, op::Deinterleave, op::Interleave, op::CausalConv, op::CausalConvBackward, op::DeltaRule,
              op::DeltaRuleBackward, op::DpoLoss, op::MatVec, op::Nf4MatVec>;

// The operands of an op that are in use, in the order of their declaration.
template <class SpanType>
class OperandList {
 public:
  struct Entry {
    SpanType& span() const { return *pointer; }
    bool reads() const { return access != Access::write; }
    bool writes() const { return access != Access::read; }
    SpanType* pointer;
    Access access;
    bool (*takes)(DType given, DType compute);
  };
  static constexpr size_t kCapacity = 14;

  void add(const Entry& entry) { entries_[size_++] = entry; }
  const Entry* begin() const { return entries_.data(); }
  const Entry* end() const { return entries_.data() + size_; }

 private:
  std::array<Entry, kCapacity> entries_;
  size_t size_ = 0;
};

OperandList<Span> operands(Op& op);
OperandList<const Span> operands(const Op& op);

// Each is null for an op that has none.
Span* scratch_of(Op& op);
const Span* scratch_of(const Op& op);
AccumulatorOperand* accumulator_of(Op& op);
const AccumulatorOperand* accumulator_of(const Op& op);
KernelVariant* variant_of(Op& op);
const KernelVariant* variant_of(const Op& op);

Op with_variant(Op op, KernelVariant variant);

std::string_view name_of(const Op& op);
OpKind kind_of(const Op& op);
inline bool is_collective(const Op& op) { return kind_of(op) == OpKind::collective; }
inline bool is_fp8_matmul(const Op& op) {
  return std::holds_alternative<op::Fp8Matmul<>>(op) || std::holds_alternative<op::Fp8MatmulAdd<>>(op);
}
// As in "sm90", or "sm90/1" for its second tiling.
std::string name_of(KernelVariant variant);

// Fails unless each operand has a dtype that the op takes on a device that computes in `compute`.
void check_dtypes(const Op& op, DType compute);

// The FLOPs of the op's matmuls as the maths needs them: no padding, the causal half of attention, nothing twice.
double matmul_flops(const Op& op);

// The op's memory traffic, if each pass over a tensor touches it once. An InOut operand counts twice, an embedding
// table only by the rows looked up, and scratch not at all. It is a lower bound, as no cache holds everything.
double moved_bytes(const Op& op);

}  // namespace snug
