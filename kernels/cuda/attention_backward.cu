// With P = exp(Q K' * scale - log_sum_exp), delta = rowsum(dO * out) and dS = P * (dO V' - delta), where ' transposes:
//   dV = P' dO,   dK = dS' Q * scale,   dQ = dS K * scale.
//
// A block holds 128 keys of one head, with V, dK and dV in its warps' registers, and the queries that see them stream
// past, 32 per step of the main loop, double-buffered. Scores are formed transposed, keys by queries, so that P'
// and dS' are left operands as they stand; only dS' crosses shared memory, for dQ.
//
// dQ is a sum over key tiles. A head's tiles go to `splits` blocks in zigzag order. Each block accumulates into its own
// fp32 copy of dQ (a plane), and a last kernel adds the planes in order: no atomics, and no block waits for another.
// Grouped heads' dK and dV are summed the same way. Bound by the tensor cores, at 5 * length^2 * head_size FLOPs a head
// and 128 / length more on the diagonal; the planes cost a byte for every 160 of those.
#include "kernels/cuda/attention_backward.cuh"
#include "kernels/cuda/cudnn.hpp"
#include "kernels/cuda/launch.cuh"
#include "ops/attention.hpp"

namespace snug::cuda {
namespace {

using Problem = AttentionBackwardProblem;
using Layout = AttentionBackwardLayout;
constexpr int kKeys = Layout::kKeys;
constexpr int kQueries = Layout::kQueries;

// A warp makes 16 columns of a step's dQ. That leaves it 32 keys at head size 64 and 16 at 128, and in both cases 128
// registers of dK and dV.
constexpr int kWarpColumns = 16;
template <class Form>
constexpr int kThreads = (Form::kSize / kWarpColumns) * kLanes;

// A warp prepares the statistics of a run of 32 queries. Padding gets zeros, so it adds nothing to any gradient.
template <class Form>
__global__ __launch_bounds__(kQueries) void attention_backward_prepare(Problem problem) {
  constexpr int kRowLanes = Form::kSize / kBf16Pack;
  const AttentionSizes& sizes = problem.sizes;
  const int runs = problem.layout.padded_length / kQueries;
  const int head = blockIdx.x % sizes.heads, sequence = blockIdx.x / sizes.heads / runs;
  const int query = blockIdx.x / sizes.heads % runs * kQueries + lane_index();
  const int line = sequence * sizes.heads + head;

  // Adjacent lanes read a row together, and take turns to keep its sum.
  const int turn = lane_index() % kRowLanes;
  const auto out = sizes.in_out<Form>(problem.args.out, sequence, head, query - turn).from(0, turn * kBf16Pack);
  const auto d_out = sizes.in_out<Form>(problem.args.d_out, sequence, head, query - turn).from(0, turn * kBf16Pack);
  float delta = 0;
#pragma unroll 4
  for (int row = 0; row < kRowLanes; ++row) {
    const auto a = values_of(out.from(row).read()), b = values_of(d_out.from(row).read());
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kBf16Pack; ++i) sum = fmaf(a[i], b[i], sum);
#pragma unroll
    for (int distance = 1; distance < kRowLanes; distance *= 2) sum += from_partner(sum, distance);
    if (row == turn) delta = sum;
  }
  const float log_sum_exp = query < sizes.length ? problem.args.log_sum_exp[int64_t{line} * sizes.length + query] : 0;
  Layout::Statistics& statistics = problem.statistics(line, query);
  statistics.exponent[lane_index()] = log_sum_exp * kLog2E;
  statistics.minus_delta[lane_index()] = -delta;
  statistics.first_key[lane_index()] = sizes.first_key(problem.args.first_visible, sequence, query);
}

template <int kHead>
struct Step {
  SharedTile<kQueries, kHead> queries, d_out;
  SharedTile<kKeys, kQueries> d_scores;
  Layout::Statistics statistics;
};

template <int kHead>
struct BackwardShared {
  SharedTile<kKeys, kHead> keys;  // and at the end, dK
  union {
    Step<kHead> steps[2];
    SharedTile<kKeys, kHead> values;  // on their way to the registers; and at the end, dV
  };
};

// One block's work on one tile of keys.
template <class Form>
class KeyTile {
  static constexpr int kHead = Form::kSize;
  static constexpr int kBlock = kThreads<Form>;
  static constexpr int kWarpKeys = kKeys / (kBlock / kLanes);

 public:
  __device__ __forceinline__ KeyTile(const Problem& problem, Head head, int first_key)
      : problem_(problem),
        sizes_(problem.sizes),
        shared_(shared_memory<BackwardShared<kHead>>()),
        head_(head),
        first_key_(first_key) {}

  // The split's plane holds sums for the steps that start before `written`. Returns the same for the next tile.
  __device__ __forceinline__ int run(int split, int written) {
    shared_.keys.template load_async<kBlock>(in_qkv(problem_.args.qkv, head_.key_slot));
    shared_.values.template load_async<kBlock>(in_qkv(problem_.args.qkv, head_.value_slot));
    ptx::commit_copies();
    await_tiles();
    values_.load(shared_.values.view(warp_row()));
    __syncthreads();
    fetch(first_key_);
    await_tiles();

    const AccumulatorMatrix<kHead> plane = problem_.plane<Form>(split, head_.line);
    const int warp_column = warp_ * kWarpColumns;
    int query = first_key_;
#pragma unroll 1
    for (bool more = true; more; query += kQueries) {
      Step<kHead>& step = step_at(query);
      // If a query's first visible key is past this tile, so is every later query's.
      more = query + kQueries < sizes_.length && step.statistics.first_key[kQueries - 1] < first_key_ + kKeys;
      if (more) fetch(query + kQueries);
      const Weights weights = weigh(step, query);
      step.d_scores.put(weights.d_scores, warp_row());

      Accumulator<kQueries, kWarpColumns> earlier, d_queries;
      if (query < written) plane.load(earlier, query, warp_column);  // three matmuls hide this load
      d_values_.template mma<kQueries>(weights.probabilities, step.d_out.view().transposed());
      d_keys_.template mma<kQueries>(weights.d_scores, step.queries.view().transposed());

      // The only barrier: this step's dS' is complete, and the next step's tiles have arrived.
      await_tiles();
      d_queries.template mma<kKeys>(step.d_scores.view().transposed(), shared_.keys.view(0, warp_column).transposed());
      d_queries.add(earlier);
      plane.store(d_queries, query, warp_column);
    }
    __syncthreads();
    store();
    return query;
  }

 private:
  // A warp's keys by a step's queries.
  struct Weights {
    RegisterTile<kWarpKeys, kQueries> probabilities, d_scores;
  };

  __device__ __forceinline__ int warp_row() const { return warp_ * kWarpKeys; }

  __device__ __forceinline__ Step<kHead>& step_at(unsigned query) { return shared_.steps[query / kQueries % 2]; }

  template <class T>
  __device__ __forceinline__ auto in_qkv(T* qkv, int slot) const {
    return sizes_.in_qkv<Form>(qkv, head_.sequence, slot, first_key_);
  }

  __device__ __forceinline__ void fetch(int query) {
    Step<kHead>& step = step_at(query);
    step.queries.template load_async<kBlock>(sizes_.in_qkv<Form>(problem_.args.qkv, head_.sequence, head_.slot, query));
    step.d_out.template load_async<kBlock>(sizes_.in_out<Form>(problem_.args.d_out, head_.sequence, head_.slot, query));
    if (threadIdx.x < sizeof(Layout::Statistics) / sizeof(Chunk)) {
      ptx::copy_async(reinterpret_cast<Chunk*>(&step.statistics) + threadIdx.x,
                      reinterpret_cast<const Chunk*>(&problem_.statistics(head_.line, query)) + threadIdx.x);
    }
    ptx::commit_copies();
  }

  __device__ __forceinline__ Weights weigh(Step<kHead>& step, int query) {
    Accumulator<kWarpKeys, kQueries> scores, d_scores;
    scores.template mma<kHead>(shared_.keys.view(warp_row()), step.queries.view());
    apply_mask<KeysAre::rows>(scores, query, first_key_ + warp_row(), step.statistics.first_key);
    scores.for_each([&](float& score, int i, int j) {
      score = ptx::exp2(fmaf(score, sizes_.base_2_scale, -step.statistics.exponent[tile_column(j)]));
      d_scores.at(i, j) = step.statistics.minus_delta[tile_column(j)];
    });
    d_scores.template mma<kHead>(values_, step.d_out.view());
    d_scores.for_each([&](float& d_score, int i, int j) { d_score *= scores.at(i, j); });
    return {scores.rounded(), d_scores.rounded()};
  }

  __device__ __forceinline__ void store() {
    d_keys_.scale(sizes_.scale);
    if (sizes_.group > 1) return problem_.store_shares<Form>(head_.line, first_key_ + warp_row(), d_keys_, d_values_);
    shared_.keys.put(d_keys_.rounded(), warp_row());
    shared_.values.put(d_values_.rounded(), warp_row());
    __syncthreads();
    shared_.keys.template store<kBlock>(in_qkv(problem_.args.d_qkv, head_.key_slot));
    shared_.values.template store<kBlock>(in_qkv(problem_.args.d_qkv, head_.value_slot));
    __syncthreads();
  }

  const Problem& problem_;
  const AttentionSizes& sizes_;
  BackwardShared<kHead>& shared_;
  const Head head_;
  const int first_key_;
  const int warp_ = warp_index();
  RegisterTile<kWarpKeys, kHead> values_;
  Accumulator<kWarpKeys, kHead> d_keys_, d_values_;
};

template <class Form>
__global__ __launch_bounds__(kThreads<Form>, 256 / kThreads<Form>) void attention_backward_main(Problem problem,
                                                                                                BandedOrder order) {
  const BandedOrder::Place place = order.place();
  const Head head = problem.sizes.head_of(place.line);
  int written = 0;
  for (int round = 0;; ++round) {
    const int first_key = zigzag(place.step, round, problem.layout.splits) * kKeys;
    if (first_key >= problem.sizes.length) return;
    written = KeyTile<Form>(problem, head, first_key).run(place.step, written);
  }
}

// A block sums the planes for one run's rows of one slot of d_qkv.
template <class Form>
__global__ __launch_bounds__(kThreads<Form>) void attention_backward_gather(Problem problem, int slots) {
  __shared__ SharedTile<kQueries, Form::kSize> shared;
  const AttentionSizes& sizes = problem.sizes;
  const int splits = problem.layout.splits, runs = problem.layout.padded_length / kQueries;
  const int slot = blockIdx.x % slots, sequence = blockIdx.x / slots / runs;
  const int row = blockIdx.x / slots % runs * kQueries, column = warp_index() * kWarpColumns;

  Accumulator<kQueries, kWarpColumns> sum;
  const auto add_share = [&](int plane, int head) {
    Accumulator<kQueries, kWarpColumns> share;
    problem.plane<Form>(plane, sequence * sizes.heads + head).load(share, row, column);
    sum.add(share);
  };
  if (slot < sizes.heads) {
    // A split has written these rows only if it holds a key tile that the query before their step sees, or a later one.
    const int before = max(row - row % problem.layout.step_queries - 1, 0);
    const int first_tile = sizes.first_key(problem.args.first_visible, sequence, before) / kKeys;
    const int round = first_tile / splits;
    for (int split = 0; split < splits; ++split) {
      int tile = zigzag(split, round, splits);
      if (tile < first_tile) tile = zigzag(split, round + 1, splits);
      if (tile * kKeys <= row) add_share(split, slot);
    }
    sum.scale(sizes.scale);
  } else {
    const int is_value = (slot - sizes.heads) / sizes.kv_heads, kv_head = (slot - sizes.heads) % sizes.kv_heads;
    for (int member = 0; member < sizes.group; ++member) add_share(splits + is_value, kv_head * sizes.group + member);
  }
  shared.put(sum.rounded(), 0, column);
  __syncthreads();
  shared.template store<kThreads<Form>>(sizes.in_qkv<Form>(problem.args.d_qkv, sequence, slot, row));
}

}  // namespace

template <>
void run(Context& context, const op::AttentionBackward<Bf16>& args) {
  if (args.shape.kernel.family == KernelVariant::Family::library) {
    return context.cudnn->attention_backward(context, args);
  }
  const Problem problem{args, AttentionSizes(args.shape), Layout(args.shape)};
  const BandedOrder order = head_order(args.shape, problem.layout.splits);
  const int64_t runs = args.shape.sequences * problem.layout.padded_length / kQueries;
  const int gathered_slots = problem.sizes.group > 1 ? problem.sizes.slots() : problem.sizes.heads;

  with_head_form(args.shape, [&]<class Form>(Form) {
    const char* doing = "starting attention's backward pass";
    launch(context, doing, attention_backward_prepare<Form>, runs * args.shape.heads, kQueries, problem);
    if (args.shape.kernel.family == KernelVariant::Family::sm90) {
      launch_backward_sm90(context, problem);
    } else {
      launch_tiles<BackwardShared<Form::kSize>>(context, doing, attention_backward_main<Form>, order.blocks(),
                                                kThreads<Form>, problem, order);
    }
    launch(context, doing, attention_backward_gather<Form>, runs * gathered_slots, kThreads<Form>, problem,
           gathered_slots);
  });
}

}  // namespace snug::cuda
