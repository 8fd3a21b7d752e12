// The CUDA kernels, in bf16. kernels/args.hpp says what each does. A call enqueues its work on the context's stream
// and never waits for the card. This header needs no CUDA toolkit.
#pragma once

#include <vector>

#include "kernels/args.hpp"

struct CUstream_st;

namespace snug::cuda {

inline constexpr int kOldestArchitecture = 80;
inline constexpr int64_t kLargestHeadSize = 128;

// What a plan may depend on.
struct Machine {
  int architecture;       // 80 for sm_80
  int cudnn_version = 0;  // 91900 for 9.19.0, or 0 without it
};

class CublasLt;
class Cudnn;

struct Context {
  using Value = Bf16;
  Machine machine;
  int multiprocessors;
  CUstream_st* stream;
  CublasLt* cublas;
  Cudnn* cudnn = nullptr;
};

void matmul(Context& context, const MatmulArgs<Bf16>& args);
void matmul_gelu(Context& context, const MatmulGeluArgs<Bf16>& args);
void matmul_gelu_backward(Context& context, const MatmulGeluBackwardArgs<Bf16>& args);
void matmul_add(Context& context, const MatmulAddArgs<Bf16>& args);
void column_sum(Context& context, const ColumnSumArgs<Bf16>& args);
void embedding(Context& context, const EmbeddingArgs<Bf16>& args);
void embedding_backward(Context& context, const EmbeddingBackwardArgs<Bf16>& args);
void norm(Context& context, const NormArgs<Bf16>& args);
void norm_backward(Context& context, const NormBackwardArgs<Bf16>& args);
void add(Context& context, const AddArgs<Bf16>& args);
void gelu(Context& context, const GeluArgs<Bf16>& args);
void gelu_backward(Context& context, const GeluBackwardArgs<Bf16>& args);
void swiglu(Context& context, const SwiGluArgs<Bf16>& args);
void swiglu_backward(Context& context, const SwiGluBackwardArgs<Bf16>& args);
void rotary(Context& context, const RotaryArgs<Bf16>& args);
void rotary_backward(Context& context, const RotaryBackwardArgs<Bf16>& args);
void block_diagonal(Context& context, const BlockDiagonalArgs<Bf16>& args);
void block_diagonal_backward(Context& context, const BlockDiagonalBackwardArgs& args);
void put_rows(Context& context, const PutRowsArgs<Bf16>& args);
void find_ids(Context& context, const FindIdsArgs& args);
void route(Context& context, const RouteArgs<Bf16>& args);
void route_backward(Context& context, const RouteBackwardArgs<Bf16>& args);
void grouped_matmul(Context& context, const GroupedMatmulArgs<Bf16>& args);
void grouped_matmul_add(Context& context, const GroupedMatmulAddArgs<Bf16>& args);
void combine(Context& context, const CombineArgs<Bf16>& args);
void tally(Context& context, const TallyArgs& args);
void balance(Context& context, const BalanceArgs& args);
void load_sum(Context& context, const LoadSumArgs& args);
void attention(Context& context, const AttentionArgs<Bf16>& args);
void attention_backward(Context& context, const AttentionBackwardArgs<Bf16>& args);
void vocab_statistics(Context& context, const VocabStatisticsArgs<Bf16>& args);
void loss_sum(Context& context, const LossSumArgs& args);
void vocab_gradients(Context& context, const VocabGradientsArgs<Bf16>& args);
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

// What can run a shape on a machine, the best guess first. `shape.kernel` is not read.
std::vector<KernelVariant> attention_variants(const Machine& machine, const AttentionShape& shape);
std::vector<KernelVariant> attention_backward_variants(const Machine& machine, const AttentionShape& shape);
std::vector<KernelVariant> vocab_variants(const Machine& machine, const VocabShape& shape);  // of vocab_statistics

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

}  // namespace snug::cuda
