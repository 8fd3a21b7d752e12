// With P = exp(Q K' * scale - log_sum_exp), delta = rowsum(dO * out) and dS = P * (dO V' - delta), where ' transposes:
//   dV = P' dO,   dK = dS' Q * scale,   dQ = dS K * scale.
// With a soft cap, P comes from the capped scores, and dS is also multiplied by the cap's derivative, 1 - tanh^2.
//
// A block holds 128 keys of one head, with V, dK and dV in its warps' registers, and the queries that see them stream
// past, 32 per step of the main loop, double-buffered. Scores are formed transposed, keys by queries, so that P'
// and dS' are left operands as they stand; only dS' crosses shared memory, for dQ.
//
// dQ is a sum over key tiles. A head's tiles go to `splits` blocks in zigzag order. Each block accumulates into its own
// fp32 copy of dQ (a plane), and a gather kernel adds the planes in order: no atomics, and no block waits for another.
// Grouped heads' dK and dV are summed the same way, from an fp32 share for each query head. Bound by the tensor cores,
// at 5 * length^2 * head_size FLOPs a head and 128 / length more on the diagonal; the planes cost a byte for every 160.
//
// To keep the scratch near one copy of dQ, a large shape takes several launches, each over a subset of the heads and a
// chunk of the queries. The planes then cover only that much, and are gathered after each launch. The shares cover the
// subset at full length, are added to from launch to launch, and are gathered once their KV heads are complete.
#include "kernels/cuda/attention_backward.cuh"
#include "kernels/cuda/cudnn.hpp"
#include "kernels/cuda/launch.cuh"
#include "ops/attention.hpp"

namespace snug::cuda {
namespace {

using Problem = AttentionBackwardProblem;
using Layout = AttentionBackwardLayout;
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
  SharedTile<Layout::kKeys<kHead>, kQueries> d_scores;
  Layout::Statistics statistics;
};

template <int kHead>
struct BackwardShared {
  SharedTile<Layout::kKeys<kHead>, kHead> keys;  // and at the end, dK
  union {
    Step<kHead> steps[2];
    SharedTile<Layout::kKeys<kHead>, kHead> values;  // on their way to the registers; and at the end, dV
  };
};

// One block's work on one tile of keys.
template <class Form>
class KeyTile {
  static constexpr int kHead = Form::kSize;
  static constexpr int kBlock = kThreads<Form>;

 public:
  static constexpr int kKeys = Layout::kKeys<kHead>;
  static constexpr int kWarpKeys = kKeys / (kBlock / kLanes);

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
    int query = max(first_key_, problem_.launch.begin);
    fetch(query);
    await_tiles();

    const AccumulatorMatrix<kHead> plane = problem_.plane<Form>(split, head_.line);
    const int warp_column = warp_ * kWarpColumns;
#pragma unroll 1
    for (bool more = true; more; query += kQueries) {
      Step<kHead>& step = step_at(query);
      // If a query's first visible key is past this tile, so is every later query's.
      more = query + kQueries < problem_.launch.end && step.statistics.first_key[kQueries - 1] < first_key_ + kKeys;
      if (more) fetch(query + kQueries);
      const Weights weights = weigh(step, query);
      step.d_scores.put(weights.d_scores, warp_row());

      Accumulator<kQueries, kWarpColumns> earlier, d_queries;
      // Three matmuls hide this load. The unaligned form has no registers to hold it that long.
      if (Form::kAligned && query < written) plane.load(earlier, query, warp_column);
      d_values_.template mma<kQueries>(weights.probabilities, step.d_out.view().transposed());
      d_keys_.template mma<kQueries>(weights.d_scores, step.queries.view().transposed());

      // The only barrier: this step's dS' is complete, and the next step's tiles have arrived.
      await_tiles();
      d_queries.template mma<kKeys>(step.d_scores.view().transposed(), shared_.keys.view(0, warp_column).transposed());
      if (!Form::kAligned && query < written) plane.load(earlier, query, warp_column);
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
    problem_.fetch_statistics(step.statistics, head_.line, query);
    ptx::commit_copies();
  }

  __device__ __forceinline__ Weights weigh(Step<kHead>& step, int query) {
    Accumulator<kWarpKeys, kQueries> scores, probabilities, d_scores;
    scores.template mma<kHead>(shared_.keys.view(warp_row()), step.queries.view());
    apply_cap<Form>(scores, sizes_);
    apply_mask<KeysAre::rows>(scores, query, first_key_ + warp_row(), step.statistics.first_key);
    scores.for_each([&](float& score, int i, int j) {
      probabilities.at(i, j) = ptx::exp2(fmaf(score, sizes_.base_2_scale, -step.statistics.exponent[tile_column(j)]));
      score = probabilities.at(i, j) * cap_slope<Form>(score);
      d_scores.at(i, j) = step.statistics.minus_delta[tile_column(j)];
    });
    d_scores.template mma<kHead>(values_, step.d_out.view());
    d_scores.for_each([&](float& d_score, int i, int j) { d_score *= scores.at(i, j); });
    return {probabilities.rounded(), d_scores.rounded()};
  }

  __device__ __forceinline__ void store() {
    // The unaligned and the capped form have no registers to hold these through the main loop, and work them out again.
    constexpr bool kHolds = Form::kAligned && !Form::kCapped;
    const Head head = kHolds ? head_ : sizes_.head_of(ptx::opaque(head_.line));
    const int row = kHolds ? warp_row() : static_cast<int>(ptx::opaque(threadIdx.x) / kLanes) * kWarpKeys;
    d_keys_.scale(sizes_.scale);
    if (problem_.layout.has_shares) {
      return problem_.add_to_shares<Form>(head.line, first_key_ + row, d_keys_, d_values_);
    }
    shared_.keys.put(d_keys_.rounded(), row);
    shared_.values.put(d_values_.rounded(), row);
    __syncthreads();
    shared_.keys.template store<kBlock>(in_qkv(problem_.args.d_qkv, head.key_slot));
    shared_.values.template store<kBlock>(in_qkv(problem_.args.d_qkv, head.value_slot));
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
  run_key_tiles<KeyTile<Form>>(problem, order);
}

// A block sums one run's rows of one slot of d_qkv. The first `query_blocks` sum the launch's planes, and the others
// the shares of its finished groups. At head size 256, ptxas would spill to fit two blocks on a multiprocessor.
template <class Form>
__global__ __launch_bounds__(kThreads<Form>,
                             Form::kSize > 128 ? 1 : 0) void attention_backward_gather(Problem problem,
                                                                                       int query_blocks) {
  constexpr int kKeys = Layout::kKeys<Form::kSize>;
  __shared__ SharedTile<kQueries, Form::kSize> shared;
  const AttentionSizes& sizes = problem.sizes;
  const Layout::Launch& launch = problem.launch;
  const int block = blockIdx.x, column = warp_index() * kWarpColumns;

  Accumulator<kQueries, kWarpColumns> sum;
  const auto add = [&](AccumulatorMatrix<Form::kSize> matrix, int row) {
    Accumulator<kQueries, kWarpColumns> part;
    matrix.load(part, row, column);
    sum.add(part);
  };
  const auto store = [&](int sequence, int slot, int row) {
    shared.put(sum.rounded(), 0, column);
    __syncthreads();
    shared.template store<kThreads<Form>>(sizes.in_qkv<Form>(problem.args.d_qkv, sequence, slot, row));
  };
  if (block < query_blocks) {
    const Head head = sizes.head_of(launch.first_line + block % launch.lines);
    const int row = launch.begin + block / launch.lines * kQueries;
    const int step_start = row - row % problem.layout.step_queries;
    for (int split = 0; split < launch.splits; ++split) {
      // A split has written these rows only if one of its key tiles reaches their step.
      const int tile = zigzag(split, problem.first_round<kKeys>(split, head.sequence, step_start), launch.splits);
      if (tile * kKeys <= row) add(problem.plane<Form>(split, head.line), row);
    }
    sum.scale(sizes.scale);
    store(head.sequence, head.slot, row);
  } else {
    const int index = block - query_blocks, members = min(sizes.group, problem.layout.subset_lines);
    const bool is_value = index % 2 == 1;
    const int group = index / 2 % launch.finished_groups, row = index / 2 / launch.finished_groups * kQueries;
    const Head head = sizes.head_of((launch.first_group + group) * sizes.group);
    for (int member = 0; member < members; ++member) add(problem.share<Form>(is_value, group * members + member), row);
    store(head.sequence, is_value ? head.value_slot : head.key_slot, row);
  }
}

}  // namespace

template <>
void run(Context& context, const op::AttentionBackward<Bf16>& args) {
  if (args.shape.kernel.family == KernelVariant::Family::library) {
    return context.cudnn->attention_backward(context, args);
  }
  const AttentionSizes sizes(args.shape);
  const Layout layout(args.shape);
  const std::vector<Layout::Launch> launches = layout.launches();
  const int64_t runs = layout.padded_length / kQueries;

  with_head_form(args.shape, [&]<class Form>(Form) {
    const char* doing = "starting attention's backward pass";
    launch(context, doing, attention_backward_prepare<typename Form::Uncapped>,
           args.shape.sequences * args.shape.heads * runs, kQueries, Problem{args, sizes, layout, launches.front()});
    for (const Layout::Launch& part : launches) {
      const Problem problem{args, sizes, layout, part};
      if (args.shape.kernel.family == KernelVariant::Family::sm90) {
        Form::kSize == 256 ? launch_backward_256_sm90(context, problem) : launch_backward_sm90(context, problem);
      } else if constexpr (Form::kSize == 256) {
        launch_backward_256(context, problem);
      } else {
        const BandedOrder order = problem.order();
        launch_tiles<BackwardShared<Form::kSize>>(context, doing, attention_backward_main<Form>, order.blocks(),
                                                  kThreads<Form>, problem, order);
      }
      const int query_blocks = part.lines * ceil_div(part.end - part.begin, kQueries);
      launch(context, doing, attention_backward_gather<typename Form::Uncapped>,
             query_blocks + 2 * runs * part.finished_groups, kThreads<Form>, problem, query_blocks);
    }
  });
}

}  // namespace snug::cuda
