// Attention's forward pass on Hopper: the maths of attention.cu, in the manner of FlashAttention-3.
//
// A persistent kernel with one block per SM. A work tile is 128 queries of one head, against their visible keys in
// tiles of 128. One producer warp loads the queries and stores the output, another loads K and V, and two consumer
// warpgroups take 64 queries each. In each step a warpgroup starts two matmuls, this key tile's scores and the previous
// one's output, and computes the softmax while they run. The warpgroups take turns (ping-pong), so one's softmax also
// overlaps the other's matmuls. The pipeline continues across work tiles, so only a block's first and last matmul are
// not overlapped.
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
constexpr int kTile = kGroups * kGroupRows;  // of queries, and of keys

struct WorkTile {
  Head head;
  int first_query;  // also the first key of its last key tile
};

struct ForwardProblem {
  TensorMap<kTile> qkv, out;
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
    return {sizes.head_of(place.line), tile * kTile};
  }
};

template <int kHead>
struct ForwardShared {
  using Tile = SwizzledTile<kTile, kHead>;
  struct Queries {
    Tile tile;  // and once they are done, the output
    int first_keys[kTile];
  };
  static constexpr unsigned kQueryStages = 256 / kHead;

  Ring<Queries, kQueryStages> queries;
  Ring<Tile, 512 / kHead> keys_and_values;  // step s has turns 2 s and 2 s + 1
};

template <int kHead>
__device__ __forceinline__ void move_queries(ForwardShared<kHead>& shared, const ForwardProblem& problem) {
  constexpr unsigned kQueryStages = ForwardShared<kHead>::kQueryStages;
  const auto corner = [](WorkTile work) { return MapCorner{work.first_query, 0, work.head.slot, work.head.sequence}; };
  for (unsigned round = 0; round < kQueryStages || problem.has_work(round - kQueryStages); ++round) {
    auto& stage = shared.queries.await_empty(round);
    if (round >= kQueryStages && ptx::elect_one()) {
      stage.tile.store_async(problem.out, corner(problem.work(round - kQueryStages)));
      ptx::wait_for_stores_to_read();
    }
    if (!problem.has_work(round)) continue;

    const WorkTile work = problem.work(round);
#pragma unroll
    for (int first = 0; first < kTile; first += kLanes) {
      const int row = first + lane_index();
      stage.first_keys[row] =
          problem.sizes.first_key(problem.first_visible, work.head.sequence, work.first_query + row);
    }
    __syncwarp();
    if (ptx::elect_one()) {
      const auto load = [&](auto&, ptx::Mbarrier& landed) { stage.tile.load_async(problem.qkv, corner(work), landed); };
      shared.queries.fill(round, load, sizeof(stage.tile));
    }
    __syncwarp();
  }
}

template <int kHead>
__device__ __forceinline__ void load_keys_and_values(ForwardShared<kHead>& shared, const ForwardProblem& problem) {
  unsigned turn = 0;
  for (unsigned round = 0; problem.has_work(round); ++round) {
    const WorkTile work = problem.work(round);
    const int sequence = work.head.sequence;
    const auto fetch = [&](int slot, int key) {
      shared.keys_and_values.fill(turn++, [&](auto& tile, ptx::Mbarrier& landed) {
        tile.load_async(problem.qkv, {key, 0, slot, sequence}, landed);
      });
    };
    const int begin = problem.sizes.first_key(problem.first_visible, sequence, work.first_query) / kTile * kTile;
    for (int key = begin; key <= work.first_query; key += kTile) {
      fetch(work.head.key_slot, key);
      fetch(work.head.value_slot, key);
    }
  }
}

// A warp of a consumer warpgroup.
template <class Form>
class Consumer {
  static constexpr int kHead = Form::kSize;

 public:
  __device__ __forceinline__ Consumer(ForwardShared<kHead>& shared, const ForwardProblem& problem, int warp)
      : shared_(shared), problem_(problem), group_(warp / kGroupWarps), warp_row_(warp * kWarpRows) {}

  __device__ __forceinline__ void run() {
    if (group_ == 1) pass_turn();
    begin_work(0);
    step<false>();
    weights_ = scores_.rounded();
    while (true) {
      while (key_ <= first_query_) {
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
  }

 private:
  using Softmax = OnlineSoftmax<kWarpRows>;

  __device__ __forceinline__ void await_turn() { ptx::wait_at_barrier(1 + group_, kGroups * kGroupThreads); }
  __device__ __forceinline__ void pass_turn() { ptx::arrive_at_barrier(2 - group_, kGroups * kGroupThreads); }

  __device__ __forceinline__ void begin_work(unsigned round) {
    round_ = round;
    first_query_ = problem_.work(round).first_query;
    key_ = shared_.queries.await_full(round).first_keys[0] & -kTile;
    softmax_ = Softmax();
  }

  __device__ __forceinline__ void start_output() {
    start_wgmma<kTile>(out_, weights_, shared_.keys_and_values.await_full(2 * step_ - 1).view().transposed(), true);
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
    ++step_, key_ += kTile;
    return rescale;
  }

  // The output overwrites the queries. All four warps have finished reading them, having passed a barrier since.
  __device__ __forceinline__ void end_work(unsigned round, const Softmax& softmax) {
    const WorkTile work = problem_.work(round);
    const int length = problem_.sizes.length, query = work.first_query + warp_row_;
    softmax.finish(out_, problem_.log_sum_exp + (int64_t{work.head.line} * length + query), length - query);
    shared_.queries[round].tile.put(out_.rounded(), warp_row_);
    ptx::fence_async_proxy();
    shared_.queries.release(round);
    out_ = {};
  }

  ForwardShared<kHead>& shared_;
  const ForwardProblem& problem_;
  const int group_, warp_row_;

  unsigned round_, step_ = 0;  // work tiles and steps of this block so far
  int first_query_, key_;
  Softmax softmax_;
  GroupSums<kTile> scores_;
  GroupOperand<kTile> weights_;
  GroupSums<kHead> out_;
};

template <class Form>
__global__ __launch_bounds__((kGroups + 1) * kGroupThreads,
                             1) void attention_forward_sm90(const __grid_constant__ ForwardProblem problem) {
  auto& shared = swizzled_memory<ForwardShared<Form::kSize>>();
  if (threadIdx.x == 0) {
    shared.queries.init(kWarps);
    shared.keys_and_values.init(kWarps);
    ptx::fence_async_proxy();
  }
  __syncthreads();

  const int warp = warp_index();
  if (warp < kWarps) {
    ptx::grow_registers<232>();
    Consumer<Form>(shared, problem, warp).run();
  } else {
    ptx::shrink_registers<40>();
    if (warp == kWarps) move_queries(shared, problem);
    if (warp == kWarps + 1 && ptx::elect_one()) load_keys_and_values(shared, problem);
  }
}

template <class Form>
void launch_forward(Context& context, const ForwardProblem& problem) {
  launch_warpgroups<ForwardShared<Form::kSize>>(context, "starting attention", attention_forward_sm90<Form>,
                                                std::min(problem.order.blocks(), context.multiprocessors), kGroups + 1,
                                                problem);
}

}  // namespace

void attention_sm90(Context& context, const op::Attention<Bf16>& args) {
  const AttentionShape& shape = args.shape;
  const AttentionSizes sizes(shape);
  const auto map = [&](const Bf16* data, int slots) {
    return TensorMap<kTile>({data, shape.length, shape.head_size, slots, shape.sequences});
  };
  const ForwardProblem problem{map(args.qkv, sizes.slots()),
                               map(args.out, sizes.heads),
                               args.first_visible,
                               args.log_sum_exp,
                               sizes,
                               head_order(shape, ceil_div(shape.length, kTile))};
  with_sm90_head_form(shape, [&]<class Form>(Form) { launch_forward<Form>(context, problem); });
}

}  // namespace snug::cuda
