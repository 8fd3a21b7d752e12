// The CPU's kernels, in fp32. kernels/args.hpp says what each does. A call returns when its work is done.
#pragma once

#include <string>

#include "kernels/args.hpp"

namespace snug::cpu {

struct Machine {
  int threads;
};

struct Context {
  using Value = float;
  Machine machine;
};

// The SIMD level and the matrix library in use, such as "AVX-512, oneDNN 2.6.3".
std::string describe_kernels();

void matmul(Context& context, const MatmulArgs<float>& args);
void matmul_gelu(Context& context, const MatmulGeluArgs<float>& args);
void matmul_gelu_backward(Context& context, const MatmulGeluBackwardArgs<float>& args);
void matmul_add(Context& context, const MatmulAddArgs<float>& args);
void column_sum(Context& context, const ColumnSumArgs<float>& args);
void embedding(Context& context, const EmbeddingArgs<float>& args);
void embedding_backward(Context& context, const EmbeddingBackwardArgs<float>& args);
void norm(Context& context, const NormArgs<float>& args);
void norm_backward(Context& context, const NormBackwardArgs<float>& args);
void add(Context& context, const AddArgs<float>& args);
void gelu(Context& context, const GeluArgs<float>& args);
void gelu_backward(Context& context, const GeluBackwardArgs<float>& args);
void swiglu(Context& context, const SwiGluArgs<float>& args);
void swiglu_backward(Context& context, const SwiGluBackwardArgs<float>& args);
void rotary(Context& context, const RotaryArgs<float>& args);
void rotary_backward(Context& context, const RotaryBackwardArgs<float>& args);
void block_diagonal(Context& context, const BlockDiagonalArgs<float>& args);
void block_diagonal_backward(Context& context, const BlockDiagonalBackwardArgs& args);
void put_rows(Context& context, const PutRowsArgs<float>& args);
void find_ids(Context& context, const FindIdsArgs& args);
void route(Context& context, const RouteArgs<float>& args);
void route_backward(Context& context, const RouteBackwardArgs<float>& args);
void grouped_matmul(Context& context, const GroupedMatmulArgs<float>& args);
void grouped_matmul_add(Context& context, const GroupedMatmulAddArgs<float>& args);
void combine(Context& context, const CombineArgs<float>& args);
void tally(Context& context, const TallyArgs& args);
void balance(Context& context, const BalanceArgs& args);
void load_sum(Context& context, const LoadSumArgs& args);
void attention(Context& context, const AttentionArgs<float>& args);
void attention_backward(Context& context, const AttentionBackwardArgs<float>& args);
void vocab_statistics(Context& context, const VocabStatisticsArgs<float>& args);
void loss_sum(Context& context, const LossSumArgs& args);
void vocab_gradients(Context& context, const VocabGradientsArgs<float>& args);
void square_sum(Context& context, const SquareSumArgs& args);
void latch_failure(Context& context, const LatchFailureArgs& args);
void adamw(Context& context, const AdamWArgs& args);
void adafactor_sums(Context& context, const AdafactorSumsArgs& args);
void adafactor_averages(Context& context, const AdafactorAveragesArgs& args);
void adafactor_apply(Context& context, const AdafactorApplyArgs& args);
void ascend(Context& context, const AscendArgs& args);
void slice_ids(Context& context, const SliceIdsArgs& args);
void vocab_merge(Context& context, const VocabMergeArgs& args);
void narrow(Context& context, const NarrowArgs& args);
void guard_check(Context& context, const GuardCheckArgs& args);

// Bytes of scratch. These are pure functions: planning calls them with no device at hand.
int64_t matmul_scratch(const Machine& machine, const MatmulShape& shape);  // for every plain product
int64_t matmul_add_sums_scratch(const Machine& machine, const MatmulShape& shape);
int64_t column_sum_scratch(const Machine& machine, const MatrixShape& shape);
int64_t embedding_backward_scratch(const Machine& machine, const EmbeddingShape& shape);
int64_t norm_backward_scratch(const Machine& machine, const NormShape& shape);
int64_t rotary_backward_scratch(const Machine& machine, const RotaryShape& shape);
int64_t route_scratch(const Machine& machine, const RoutingShape& shape);
int64_t grouped_matmul_scratch(const Machine& machine, const GroupedShape& shape);
int64_t grouped_matmul_add_scratch(const Machine& machine, const GroupedShape& shape);
int64_t attention_scratch(const Machine& machine, const AttentionShape& shape);
int64_t attention_backward_scratch(const Machine& machine, const AttentionShape& shape);
int64_t vocab_statistics_scratch(const Machine& machine, const VocabShape& shape);
int64_t vocab_gradients_scratch(const Machine& machine, const VocabShape& shape);
int64_t square_sum_scratch(const Machine& machine, int64_t count);
int64_t adafactor_sums_scratch(const Machine& machine, const AdafactorShape& shape);
int64_t adafactor_averages_scratch(const Machine& machine, const AdafactorShape& shape);

}  // namespace snug::cpu
