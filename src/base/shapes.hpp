// The sizes and settings of each op: what the graph records and the kernels of both devices receive.
// Every matrix is row-major and packed, with one token a row. Any size from 1 up is legal.
#pragma once

#include <cstdint>

namespace snug {

// One of the ways in which a card can run an op. All compute the same, up to rounding. The CPU ignores it.
struct KernelVariant {
  enum class Family : uint8_t { sm80, sm90, library };
  Family family = Family::sm80;
  uint8_t tiling = 0;  // within the family; for cuBLASLt, the place among its heuristic's candidates

  bool operator==(const KernelVariant&) const = default;
};

// out[m, n] = a[m, k] * b[k, n]. A transposed operand is stored as a[k, m] or b[n, k].
struct MatmulShape {
  int64_t m, n, k;
  bool a_transposed = false;
  bool b_transposed = false;
  KernelVariant kernel = {KernelVariant::Family::library};
};

struct MatrixShape {
  int64_t rows, columns;
};

// RMSNorm is LayerNorm with a mean of 0 and no bias.
enum class NormKind : uint8_t { layer, rms };

struct NormShape {
  int64_t rows, width;
  float epsilon;
  NormKind kind = NormKind::layer;
};

struct EmbeddingShape {
  int64_t sequences, length, width;
  int64_t vocab;
  int64_t padding_id = -1;  // its row of the token table takes no gradient
};

// A row of qkv holds `heads` queries, then `kv_heads` keys, then as many values, each of `head_size`.
// Query head h reads KV head h / (heads / kv_heads). Scores are scaled by 1 / sqrt(head_size).
struct AttentionShape {
  int64_t sequences, length;
  int64_t heads, kv_heads, head_size;
  KernelVariant kernel = {};  // the forward and the backward op may differ
};

inline constexpr int64_t kMostRotaryPairs = 64;

// The head size is even, and a head's element i pairs with i + head_size / 2.
struct RotaryShape {
  AttentionShape qkv;
  float epsilon;                        // of the heads' norms
  float frequencies[kMostRotaryPairs];  // radians a position
  int64_t first_position = 0;           // of a sequence that goes on from earlier tokens
};

// Up to three matrices of `columns` columns, stacked. Unused blocks have no rows.
struct BlockDiagonalShape {
  static constexpr int kMostBlocks = 3;
  int64_t blocks, columns;
  int64_t rows[kMostBlocks];
  float scale;
};

// A few ids, none of them twice. kNoTarget stands for none.
struct IdList {
  static constexpr int kMost = 64;
  int32_t count;
  int32_t ids[kMost];
};

inline constexpr int64_t kMostExperts = 512;
inline constexpr int64_t kMostExpertsPerToken = 16;

// Each token takes `top_k` experts. Each such pair is one *expert row*, and these are sorted by expert, then by token.
struct RoutingShape {
  int64_t sequences, length;
  int64_t experts, top_k;
  bool renormalizes;  // whether a token's weights are scaled to add up to 1
};

// `rows` expert rows, each against its own expert's matrix. `n` and `k` are multiples of 8.
struct GroupedShape {
  int64_t rows, n, k;
  int64_t experts;
  bool b_transposed = false;
};

struct CombineShape {
  int64_t tokens, width;  // the width is a multiple of 8
  int64_t top_k;
};

struct BalanceShape {
  int64_t sequences, experts, layers;
  float coefficient;
};

// What a config can ask for: one of snug's own kernels, or a library's.
enum class KernelChoice : uint8_t { fused, library };

inline constexpr int64_t kVocabMultiple = 128;

// One chunk of rows against the whole vocab. The weight has `padded_vocab` rows, a multiple of kVocabMultiple;
// those past `vocab` are zero, enter no softmax, and keep a zero gradient.
struct VocabShape {
  int64_t rows, width;
  int64_t vocab, padded_vocab;
  KernelVariant kernel = {};
};

// A target that carries no loss.
inline constexpr int32_t kNoTarget = -1;

struct AdamWSettings {
  double beta1, beta2, epsilon, weight_decay;
  double clip;  // the largest global gradient norm; 0 is off
};

struct AdafactorSettings {
  double weight_decay;  // 0 for a tensor that takes none
  double clip;          // as in AdamWSettings
};

// One tensor, as its file stores it, and the range of its elements that is at hand: all of them, or a shard.
struct AdafactorShape {
  int64_t rows, columns;  // a vector has no rows
  int64_t first, count;   // `first` is a multiple of 8; `count` may be 0

  int64_t elements() const { return rows == 0 ? columns : rows * columns; }
  int64_t statistics() const { return rows + columns + 1; }
};

// What changes from step to step. It lives in device memory, so that every step is the same launches.
struct StepScalars {
  float loss_scale;  // 1 / the targets of the whole batch
  float lr;
  float first_correction;   // 1 - beta1^step
  float second_correction;  // 1 - beta2^step
  float average_weight;     // Adafactor: step^-0.8, the weight of the new value in its averages
  float relative_step;      // Adafactor: min(lr, 1 / sqrt(step))
  float sequence_scale;     // 1 / the sequences of the whole batch that have a target
};

// What a step adds up, in device memory.
struct StepTotals {
  double loss;          // summed over the targets
  double grad_squares;  // summed over all gradients
  double balance;       // the experts' balancing loss, summed over the sequences
  uint64_t arrivals;    // lets a kernel tell which of its blocks ends last; zero between kernels
};

}  // namespace snug
