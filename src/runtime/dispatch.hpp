// From ops to kernels. Both devices offer the same kernels, so this is written once: the type of the context or
// machine picks the namespace.
#pragma once

#include "base/error.hpp"
#include "base/overloaded.hpp"
#include "kernels/args.hpp"
#include "runtime/addresses.hpp"

namespace snug {

template <class Machine>
int64_t scratch_bytes(const Machine& m, const Op& op) {
  return std::visit(Overloaded{
                        [&](const op::Matmul& o) { return matmul_scratch(m, o.shape); },
                        [&](const op::MatmulGelu& o) { return matmul_scratch(m, o.shape); },
                        [&](const op::MatmulGeluBackward& o) { return matmul_scratch(m, o.shape); },
                        [&](const op::MatmulAdd& o) {
                          return o.a_sums || o.b_sums ? matmul_add_sums_scratch(m, o.shape)
                                                      : matmul_scratch(m, o.shape);
                        },
                        [&](const op::ColumnSum& o) { return column_sum_scratch(m, o.shape); },
                        [&](const op::EmbeddingBackward& o) { return embedding_backward_scratch(m, o.shape); },
                        [&](const op::NormBackward& o) { return norm_backward_scratch(m, o.shape); },
                        [&](const op::RotaryBackward& o) { return rotary_backward_scratch(m, o.shape); },
                        [&](const op::Route& o) { return route_scratch(m, o.shape); },
                        [&](const op::GroupedMatmul& o) { return grouped_matmul_scratch(m, o.shape); },
                        [&](const op::GroupedMatmulAdd& o) { return grouped_matmul_add_scratch(m, o.shape); },
                        [&](const op::Attention& o) { return attention_scratch(m, o.shape); },
                        [&](const op::AttentionBackward& o) { return attention_backward_scratch(m, o.shape); },
                        [&](const op::VocabStatistics& o) { return vocab_statistics_scratch(m, o.shape); },
                        [&](const op::VocabGradients& o) { return vocab_gradients_scratch(m, o.shape); },
                        [&](const op::SquareSum& o) { return square_sum_scratch(m, o.count); },
                        [&](const op::AdafactorSums& o) { return adafactor_sums_scratch(m, o.shape); },
                        [&](const op::AdafactorAverages& o) { return adafactor_averages_scratch(m, o.shape); },
                        [](const auto& o) {
                          static_assert(
                              !requires { o.scratch; }, "an op with scratch needs its size here");
                          return int64_t{0};
                        },
                    },
                    op);
}

// Fills and copies are no kernels: each device makes those its own way.
template <class Context>
void launch_kernel(Context& c, const Op& op, const Addresses& at) {
  const Overloaded launch{
      [&](const op::Matmul& o) {
        matmul(c, {o.shape, at(o.a), at(o.b), at(o.bias), at(o.addend), at(o.out), at(o.scratch)});
      },
      [&](const op::MatmulGelu& o) {
        matmul_gelu(c, {{o.shape, at(o.a), at(o.b), at(o.bias), at(o.addend), at(o.inner), at(o.scratch)}, at(o.out)});
      },
      [&](const op::MatmulGeluBackward& o) {
        matmul_gelu_backward(c, {o.shape, at(o.a), at(o.b), at(o.addend), at(o.inner), at(o.d_inner), at(o.scratch)});
      },
      [&](const op::MatmulAdd& o) {
        matmul_add(c, {o.shape, at(o.a), at(o.b), at(o.sum), at(o.scratch), o.sum.is_overwritten(), at(o.a_sums),
                       at(o.b_sums)});
      },
      [&](const op::ColumnSum& o) {
        column_sum(c, {o.shape, at(o.x), at(o.sum), at(o.scratch)});
      },
      [&](const op::Embedding& o) {
        embedding(c, {o.shape, at(o.tokens), at(o.first_visible), at(o.token_table), at(o.position_table), at(o.out)});
      },
      [&](const op::EmbeddingBackward& o) {
        embedding_backward(c, {o.shape, at(o.tokens), at(o.first_visible), at(o.d_out), at(o.d_token_table),
                               at(o.d_position_table), at(o.scratch)});
      },
      [&](const op::Norm& o) {
        norm(c, {o.shape, at(o.x), at(o.residual), at(o.weight), at(o.bias), at(o.sum), at(o.out), at(o.statistics)});
      },
      [&](const op::NormBackward& o) {
        norm_backward(c, {o.shape, at(o.d_out), at(o.d_residual), at(o.x), at(o.weight), at(o.statistics), at(o.d_x),
                          at(o.d_weight), at(o.d_bias), at(o.scratch)});
      },
      [&](const op::Add& o) {
        add(c, {o.count, at(o.x), at(o.y), at(o.out)});
      },
      [&](const op::Gelu& o) {
        gelu(c, {o.count, at(o.x), at(o.out)});
      },
      [&](const op::GeluBackward& o) {
        gelu_backward(c, {o.count, at(o.d_out), at(o.x), at(o.d_x)});
      },
      [&](const op::SwiGlu& o) {
        swiglu(c, {o.shape, at(o.x), at(o.scales), at(o.out)});
      },
      [&](const op::SwiGluBackward& o) {
        swiglu_backward(c, {o.shape, at(o.d_out), at(o.x), at(o.scales), at(o.d_x), at(o.d_scales)});
      },
      [&](const op::Rotary& o) {
        rotary(c, {o.shape, at(o.qkv), at(o.first_visible), at(o.query_weight), at(o.key_weight), at(o.out)});
      },
      [&](const op::RotaryBackward& o) {
        rotary_backward(c, {o.shape, at(o.d_out), at(o.qkv), at(o.first_visible), at(o.query_weight), at(o.key_weight),
                            at(o.d_qkv), at(o.d_query_weight), at(o.d_key_weight), at(o.scratch)});
      },
      [&](const op::BlockDiagonal& o) {
        block_diagonal(c, {o.shape, at(o.stacked), at(o.out)});
      },
      [&](const op::BlockDiagonalBackward& o) {
        block_diagonal_backward(c, {o.shape, at(o.d_out), at(o.d_stacked)});
      },
      [&](const op::PutRows& o) {
        put_rows(c, {o.list, o.width, at(o.rows), at(o.table)});
      },
      [&](const op::FindIds& o) {
        find_ids(c, {o.list, o.rows, at(o.ids), at(o.out)});
      },
      [&](const op::Route& o) {
        route(c, {o.shape, at(o.logits), at(o.probabilities), at(o.choices), at(o.places), at(o.sources), at(o.scales),
                  at(o.offsets), at(o.scratch)});
      },
      [&](const op::RouteBackward& o) {
        route_backward(c, {o.shape, at(o.probabilities), at(o.choices), at(o.places), at(o.d_scales), at(o.lengths),
                           at(o.pressure), at(o.d_logits)});
      },
      [&](const op::GroupedMatmul& o) {
        grouped_matmul(c, {o.shape, at(o.a), at(o.b), at(o.sources), at(o.offsets), at(o.out), at(o.scratch)});
      },
      [&](const op::GroupedMatmulAdd& o) {
        grouped_matmul_add(c, {o.shape, at(o.a), at(o.b), at(o.a_sources), at(o.b_sources), at(o.offsets), at(o.sum),
                               at(o.scratch), o.sum.is_overwritten()});
      },
      [&](const op::Combine& o) {
        combine(c, {o.shape, at(o.rows), at(o.places), at(o.addend), at(o.out)});
      },
      [&](const op::Tally& o) {
        tally(c,
              {o.shape, at(o.probabilities), at(o.choices), at(o.targets), at(o.before), at(o.tally), at(o.lengths)});
      },
      [&](const op::Balance& o) {
        balance(c, {o.shape, at(o.tally), at(o.lengths), at(o.scalars), at(o.totals), at(o.pressure)});
      },
      [&](const op::LoadSum& o) {
        load_sum(c, {o.shape, at(o.before), at(o.tally), at(o.load)});
      },
      [&](const op::Attention& o) {
        attention(c, {o.shape, at(o.qkv), at(o.first_visible), at(o.out), at(o.log_sum_exp), at(o.scratch)});
      },
      [&](const op::AttentionBackward& o) {
        attention_backward(c, {o.shape, at(o.qkv), at(o.first_visible), at(o.out), at(o.d_out), at(o.log_sum_exp),
                               at(o.d_qkv), at(o.scratch)});
      },
      [&](const op::VocabStatistics& o) {
        vocab_statistics(c, {o.shape, at(o.hidden), at(o.weight), at(o.targets), at(o.logits), at(o.log_sum_exp),
                             at(o.target_logit), at(o.scratch)});
      },
      [&](const op::LossSum& o) {
        loss_sum(c, {o.rows, at(o.targets), at(o.log_sum_exp), at(o.target_logit), at(o.totals)});
      },
      [&](const op::VocabGradients& o) {
        vocab_gradients(
            c, {o.shape, at(o.hidden), at(o.weight), at(o.targets), at(o.log_sum_exp), at(o.scalars), at(o.logits),
                at(o.d_hidden), at(o.d_weight), at(o.scratch), o.d_weight.is_overwritten(), at(o.wide_d_hidden)});
      },
      [&](const op::SquareSum& o) {
        square_sum(c, {o.count, at(o.x), at(o.totals), at(o.scratch)});
      },
      [&](const op::LatchFailure& o) {
        latch_failure(c, {at(o.totals), at(o.has_failed)});
      },
      [&](const op::AdamW& o) {
        adamw(c, {o.settings, o.count, o.decayed, at(o.scalars), at(o.totals), at(o.gradient), at(o.master),
                  at(o.first_moment), at(o.second_moment), at(o.rounded)});
      },
      [&](const op::AdafactorSums& o) {
        adafactor_sums(c, {o.shape, at(o.gradient), at(o.master), at(o.sums), at(o.scratch)});
      },
      [&](const op::AdafactorAverages& o) {
        adafactor_averages(c, {o.shape, o.settings, at(o.scalars), at(o.totals), at(o.gradient), at(o.sums),
                               at(o.averages), at(o.update_squares), at(o.scratch)});
      },
      [&](const op::AdafactorApply& o) {
        adafactor_apply(c, {o.shape, o.settings, at(o.scalars), at(o.totals), at(o.gradient), at(o.sums),
                            at(o.averages), at(o.update_squares), at(o.master), at(o.rounded)});
      },
      [&](const op::Ascend& o) {
        ascend(c, {o.count, o.rho, at(o.totals), at(o.gradient), at(o.master), at(o.out), at(o.rounded)});
      },
      [&](const op::SliceIds& o) {
        slice_ids(c, {o.rows, o.first, o.count, at(o.ids), at(o.out)});
      },
      [&](const op::VocabMerge& o) {
        vocab_merge(c, {o.rows, o.slices, at(o.parts), at(o.log_sum_exp), at(o.target_logit)});
      },
      [&](const op::Narrow& o) {
        narrow(c, {o.count, at(o.from), at(o.to)});
      },
      [&](const op::GuardCheck& o) {
        guard_check(c, {o.gap.bytes, at(o.gap), at(o.damaged)});
      },
      [](const auto&) { ensure(false, "a device was given an op that has no kernel"); },
  };
  std::visit(launch, op);
}

}  // namespace snug
