// Attention's forward pass on Hopper: the maths of attention.cu, in the manner of FlashAttention-3.
//
// A persistent kernel with one block per SM. A work tile is 128 queries of one head, against their visible keys in
// tiles of 128. One producer warp loads the queries and stores the output, another loads K and V, and two consumer
// warpgroups take 64 queries each. In each step a warpgroup starts two matmuls, this key tile's scores and the previous
// one's output, and computes the softmax while they run. The warpgroups take turns (ping-pong), so one's softmax also
// overlaps the other's matmuls. The pipeline continues across work tiles, so only a block's first and last matmul are
// not overlapped.
//
// At head size 256 a key tile is 64, and shared memory has room for one tile of queries. So that the next can load
// early, the output does not take their place: each consumer warp stores its own rows, through a small buffer.
//
// Bound by the tensor cores, and at head size 64 as much by the exponentials.
#include "kernels/cuda/attention_heads.cuh"
#include "kernels/cuda/online_softmax.cuh"
#include "kernels/cuda/ptx/hopper_ring.cuh"
#include "kernels/cuda/ptx/hopper_warpgroup.cuh"
#include "ops/attention.hpp"

namespace snug::cuda {
namespace {

constexpr int kGroups = 2;  // consumer warpgroups; the block's last warpgroup is the producer
constexpr int kWarps = kGroups * kGroupWarps;
constexpr int kQueries = kGroups * kGroupRows;

template <int kHead>
constexpr int kKeys = kHead > 128 ? 64 : 128;
template <int kHead>
constexpr bool kWarpsStore = kHead > 128;  // or else the output overwrites the queries, and the producer stores it

struct WorkTile {
  Head head;
  int first_query;
};

template <int kHead>
struct ForwardProblem {
  TensorMap<kQueries> queries;
  TensorMap<kKeys<kHead>> keys_and_values;
  TensorMap<kWarpsStore<kHead> ? kWarpRows : kQueries> out;
  const int32_t* first_visible;
  float* log_sum_exp;
  AttentionSizes sizes;
  BandedOrder order;

  // Work tiles go to the blocks in zigzag order, which balances the load if their lengths change steadily. So the bands
  // alternate between longest first and shortest first, and the last band ends on its shortest.
  __device__ int index_of(unsigned round) const { return zigzag(blockIdx.x, round, gridDim.x); }
  __device__ bool has_work(unsigned round) const { return index_of(round) < order.blocks(); }
  __device__ WorkTile work(unsigned round) const {
    const BandedOrder::Place place = order.place(index_of(round));
    const int tile = order.bands_after(place) % 2 == 0 ? order.steps() - 1 - place.step : place.step;
    return {sizes.head_of(place.line), tile * kQueries};
  }
};

// The first key of the last key tile that a work tile sees.
template <int kHead>
__device__ __forceinline__ int last_tile_key(int first_query) {
  return first_query + (kQueries - kKeys<kHead>);
}

constexpr int kOutputColumns = 128;  // that a warp stores at a time

// A base class, as an empty member would be padded to a whole swizzle.
template <bool kExist>
struct OutputBuffers {};

template <>
struct OutputBuffers<true> {
  SwizzledTile<kWarpRows, kOutputColumns> outputs[kWarps];
};

template <int kHead>
struct ForwardShared : OutputBuffers<kWarpsStore<kHead>> {
  using KeyTile = SwizzledTile<kKeys<kHead>, kHead>;
  struct Queries {
    SwizzledTile<kQueries, kHead> tile;
    int first_keys[kQueries];
  };
  static constexpr unsigned kQueryStages = 256 / kHead;

  Ring<Queries, kQueryStages> queries;
  Ring<KeyTile, 128 * kKiB / sizeof(KeyTile)> keys_and_values;  // step s has turns 2 s and 2 s + 1
};

__device__ __forceinline__ MapCorner corner_of(const WorkTile& work) {
  return {work.first_query, 0, work.head.slot, work.head.sequence};
}

template <int kHead>
__device__ __forceinline__ void load_queries(ForwardShared<kHead>& shared, const ForwardProblem<kHead>& problem,
                                             unsigned round) {
  const WorkTile work = problem.work(round);
  // Read before the wait, as the consumers may stand idle from then on.
  int first_keys[kQueries / kLanes];
#pragma unroll
  for (int i = 0; i < kQueries / kLanes; ++i) {
    const int query = work.first_query + i * kLanes + lane_index();
    first_keys[i] = problem.sizes.first_key(problem.first_visible, work.head.sequence, query);
  }
  auto& stage = shared.queries.await_empty(round);
#pragma unroll
  for (int i = 0; i < kQueries / kLanes; ++i) stage.first_keys[i * kLanes + lane_index()] = first_keys[i];
  __syncwarp();
  if (ptx::elect_one()) {
    const auto load = [&](auto&, ptx::Mbarrier& landed) {
      stage.tile.load_async(problem.queries, corner_of(work), landed);
    };
    shared.queries.fill(round, load, sizeof(stage.tile));
  }
  __syncwarp();
}

template <int kHead>
__device__ __forceinline__ void move_queries(ForwardShared<kHead>& shared, const ForwardProblem<kHead>& problem) {
  if constexpr (kWarpsStore<kHead>) {
    for (unsigned round = 0; problem.has_work(round); ++round) load_queries(shared, problem, round);
  } else {
    constexpr unsigned kQueryStages = ForwardShared<kHead>::kQueryStages;
    for (unsigned round = 0; round < kQueryStages || problem.has_work(round - kQueryStages); ++round) {
      auto& stage = shared.queries.await_empty(round);
      if (round >= kQueryStages && ptx::elect_one()) {
        stage.tile.store_async(problem.out, corner_of(problem.work(round - kQueryStages)));
        ptx::wait_for_stores_to_read();
      }
      if (problem.has_work(round)) load_queries(shared, problem, round);
    }
  }
}

template <int kHead>
__device__ __forceinline__ void load_keys_and_values(ForwardShared<kHead>& shared,
                                                     const ForwardProblem<kHead>& problem) {
  unsigned turn = 0;
  for (unsigned round = 0; problem.has_work(round); ++round) {
    const WorkTile work = problem.work(round);
    const int sequence = work.head.sequence;
    const auto fetch = [&](int slot, int key) {
      shared.keys_and_values.fill(turn++, [&](auto& tile, ptx::Mbarrier& landed) {
        tile.load_async(problem.keys_and_values, {key, 0, slot, sequence}, landed);
      });
    };
    const int begin = problem.sizes.first_key(problem.first_visible, sequence, work.first_query) & -kKeys<kHead>;
    for (int key = begin; key <= last_tile_key<kHead>(work.first_query); key += kKeys<kHead>) {
      fetch(work.head.key_slot, key);
      fetch(work.head.value_slot, key);
    }
  }
}

// A warp of a consumer warpgroup.
template <class Form>
class Consumer {
  static constexpr int kHead = Form::kSize;
  static constexpr int kStep = kKeys<kHead>;

 public:
  __device__ __forceinline__ Consumer(ForwardShared<kHead>& shared, const ForwardProblem<kHead>& problem, int warp)
      : shared_(shared), problem_(problem), group_(warp / kGroupWarps), warp_row_(warp * kWarpRows) {}

  __device__ __forceinline__ void run() {
    if (group_ == 1) pass_turn();
    begin_work(0);
    step<false>();
    weights_ = scores_.rounded();
    while (true) {
      while (key_ <= last_tile_key<kHead>(first_query_)) {
        step<true>().apply_to(out_);
        weights_ = scores_.rounded();
      }
      if (!problem_.has_work(round_ + 1)) break;
      const Softmax finished = softmax_;
      begin_work(round_ + 1);
      step<true>();
      end_work(round_ - 1, finished);
      weights_ = scores_.rounded();
    }

    await_turn();
    start_output();
    if (group_ == 0) pass_turn();
    await_wgmma<0>(out_);
    end_work(round_, softmax_);
    if constexpr (kWarpsStore<kHead>) await_output_buffer();
  }

 private:
  using Softmax = OnlineSoftmax<kWarpRows>;

  __device__ __forceinline__ void await_turn() { ptx::wait_at_barrier(1 + group_, kGroups * kGroupThreads); }
  __device__ __forceinline__ void pass_turn() { ptx::arrive_at_barrier(2 - group_, kGroups * kGroupThreads); }

  __device__ __forceinline__ void begin_work(unsigned round) {
    round_ = round;
    first_query_ = problem_.work(round).first_query;
    key_ = shared_.queries.await_full(round).first_keys[0] & -kStep;
    softmax_ = Softmax();
  }

  __device__ __forceinline__ void start_output() {
    start_wgmma<kStep>(out_, weights_, shared_.keys_and_values.await_full(2 * step_ - 1).view().transposed(), true);
  }

  // Leaves the next tile's weights in scores_, and with kAddsOutput, adds the values of the tile before to out_.
  template <bool kAddsOutput>
  __device__ __forceinline__ Softmax::Factors step() {
    auto& queries = shared_.queries[round_];
    auto& keys = shared_.keys_and_values.await_full(2 * step_);
    await_turn();
    start_wgmma<kHead>(scores_, queries.tile.view(group_ * kGroupRows), keys.view(), false);
    if constexpr (kAddsOutput) start_output();
    pass_turn();

    await_wgmma<kAddsOutput ? 1 : 0>(scores_);
    shared_.keys_and_values.release(2 * step_);
    apply_cap<Form>(scores_, problem_.sizes);
    apply_mask<KeysAre::columns>(scores_, first_query_ + warp_row_, key_, queries.first_keys + warp_row_);
    if (kWarpsStore<kHead> && key_ == last_tile_key<kHead>(first_query_)) shared_.queries.release(round_);
    const auto rescale = softmax_.update_max(scores_, problem_.sizes.base_2_scale);
    softmax_.exponentiate(scores_, problem_.sizes.base_2_scale);

    if constexpr (kAddsOutput) {
      // ptxas would move the wait for the matmul above the softmax, but it moves none across a loop. This mbarrier wait
      // is such a loop, and ends at once because V has already arrived.
      pin(scores_);
      shared_.keys_and_values.await_full(2 * step_ - 1);
      await_wgmma<0>(out_);
      shared_.keys_and_values.release(2 * step_ - 1);
    }
    ++step_, key_ += kStep;
    return rescale;
  }

  __device__ __forceinline__ void end_work(unsigned round, const Softmax& softmax) {
    const WorkTile work = problem_.work(round);
    const int length = problem_.sizes.length, query = work.first_query + warp_row_;
    softmax.finish(out_, problem_.log_sum_exp + (int64_t{work.head.line} * length + query), length - query);
    if constexpr (kWarpsStore<kHead>) {
      store_output(work.head, query);
    } else {
      // All four warps have finished reading the queries, having passed a barrier since.
      shared_.queries[round].tile.put(out_.rounded(), warp_row_);
      ptx::fence_async_proxy();
      shared_.queries.release(round);
    }
    out_ = {};
  }

  __device__ __forceinline__ void store_output(const Head& head, int query) {
    auto& buffer = shared_.outputs[warp_row_ / kWarpRows];
#pragma unroll
    for (int column = 0; column < kHead; column += kOutputColumns) {
      GroupSums<kOutputColumns> part;
      part.for_each([&](float& value, int i, int j) { value = out_.at(i, column / 4 + j); });
      await_output_buffer();
      buffer.put(part.rounded(), 0);
      ptx::fence_async_proxy();
      __syncwarp();
      if (ptx::elect_one()) buffer.store_async(problem_.out, {query, column, head.slot, head.sequence});
    }
  }

  __device__ __forceinline__ static void await_output_buffer() {
    if (ptx::elect_one()) ptx::wait_for_stores_to_read();
    __syncwarp();
  }

  ForwardShared<kHead>& shared_;
  const ForwardProblem<kHead>& problem_;
  const int group_, warp_row_;

  unsigned round_, step_ = 0;  // work tiles and steps of this block so far
  int first_query_, key_;
  Softmax softmax_;
  GroupSums<kStep> scores_;
  GroupOperand<kStep> weights_;
  GroupSums<kHead> out_;
};

template <class Form>
__global__ __launch_bounds__((kGroups + 1) * kGroupThreads, 1) void attention_forward_sm90(
    const __grid_constant__ ForwardProblem<Form::kSize> problem) {
  auto& shared = swizzled_memory<ForwardShared<Form::kSize>>();
  if (threadIdx.x == 0) {
    shared.queries.init(kWarps);
    shared.keys_and_values.init(kWarps);
    ptx::fence_async_proxy();
  }
  __syncthreads();

  // At head size 256 the output alone takes 128 of a consumer's registers.
  constexpr int kConsumerRegisters = Form::kSize > 128 ? 240 : 232, kProducerRegisters = Form::kSize > 128 ? 24 : 40;
  const int warp = warp_index();
  if (warp < kWarps) {
    ptx::grow_registers<kConsumerRegisters>();
    Consumer<Form>(shared, problem, warp).run();
  } else {
    ptx::shrink_registers<kProducerRegisters>();
    if (warp == kWarps) move_queries(shared, problem);
    if (warp == kWarps + 1 && ptx::elect_one()) load_keys_and_values(shared, problem);
  }
}

template <class Form>
void launch_forward(Context& context, const op::Attention<Bf16>& args) {
  using Problem = ForwardProblem<Form::kSize>;
  const AttentionShape& shape = args.shape;
  const AttentionSizes sizes(shape);
  const Matrices qkv{args.qkv, shape.length, shape.head_size, sizes.slots(), shape.sequences};
  const Matrices out{args.out, shape.length, shape.head_size, sizes.heads, shape.sequences};
  const Problem problem{decltype(Problem::queries)(qkv),
                        decltype(Problem::keys_and_values)(qkv),
                        decltype(Problem::out)(out),
                        args.first_visible,
                        args.log_sum_exp,
                        sizes,
                        head_order(shape, ceil_div(shape.length, kQueries))};
  launch_warpgroups<ForwardShared<Form::kSize>>(context, "starting attention", attention_forward_sm90<Form>,
                                                std::min(problem.order.blocks(), context.multiprocessors), kGroups + 1,
                                                problem);
}

}  // namespace

void attention_sm90(Context& context, const op::Attention<Bf16>& args) {
  with_sm90_head_form(args.shape, [&]<class Form>(Form) { launch_forward<Form>(context, args); });
}

}  // namespace snug::cuda
