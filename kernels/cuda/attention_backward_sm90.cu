// The main kernel of attention's backward pass on Hopper, up to head size 128. attention_backward.cu has the maths, and
// the kernels that come before and after this one.
//
// A block holds 128 keys of one head. A producer thread loads by TMA: K and V, and a ring of stages, each with the Q,
// dO and statistics of 128 queries at head size 64, or 64 at 128. Two warpgroups take 64 keys each, and keep their dK
// and dV in registers. Computing P' overlaps the matmul dO V', and computing dS' overlaps the matmul for dV. The
// warpgroups synchronize once a step, and then each computes a 64 x 64 square of dQ from the dS' of both.
//
// TMA adds that square to the split's plane in the background. An element of a plane belongs to one warp, which starts
// an addition only when its previous one has completed, so their order is fixed. Bound by the tensor cores, as the
// sm_80 kernel is.
#include "kernels/cuda/attention_backward_cursor.cuh"
#include "kernels/cuda/ptx/hopper_ring.cuh"
#include "kernels/cuda/ptx/hopper_warpgroup.cuh"
#include "ops/attention.hpp"

namespace snug::cuda {
namespace {

using Problem = AttentionBackwardProblem;
using Layout = AttentionBackwardLayout;
constexpr int kKeys = Layout::kKeys<128>;
constexpr int kConsumers = kKeys / kGroupRows;  // warpgroups; the producer's comes before them
constexpr int kConsumerWarps = kConsumers * kGroupWarps;
constexpr int kProducerRegisters = 24, kConsumerRegisters = 240;
constexpr int kScoresBarrier = 1;
constexpr int kSquare = kGroupRows;  // the side of a warpgroup's share of a step's dQ

template <int kHead>
constexpr int kQueries = Layout::sm90_step_queries(kHead);

template <int kHead>
struct Maps {
  TensorMap<kKeys> keys;
  TensorMap<kQueries<kHead>> queries, d_out;
  TensorMap<kWarpRows> d_qkv;
};

template <int kHead>
struct Step {
  SwizzledTile<kQueries<kHead>, kHead> queries, d_out;
  Layout::Statistics runs[kQueries<kHead> / Layout::kQueries];
};

// One of the statistics, by a query's place in its step.
template <auto kField>
struct PerQuery {
  const Layout::Statistics* runs;

  __device__ __forceinline__ auto operator[](unsigned query) const {
    return (runs[query / Layout::kQueries].*kField)[query % Layout::kQueries];
  }
};

// A warp's staging buffer for TMA stores. Reusing it needs no synchronization with other warps.
template <int kHead>
class StoreBuffer {
 public:
  // `to` is 16 rows of a plane, which start on a multiple of 16.
  __device__ __forceinline__ void send(GroupSums<kSquare>& sums, float4* to, bool add) {
    if (ptx::elect_one()) ptx::wait_for_stores();
    __syncwarp();
    AccumulatorMatrix<kSquare>{sums_}.store(sums, 0, 0);
    seal();
    if (ptx::elect_one()) {
      add ? ptx::add_floats(to, sums_, sizeof(sums_)) : ptx::store_bytes(to, sums_, sizeof(sums_));
      ptx::commit_stores();
    }
  }

  __device__ __forceinline__ void send(GroupOperand<kHead> rows, const TensorMap<kWarpRows>& map, MapCorner corner) {
    await_empty();
    rows_.put(rows, 0);
    seal();
    if (ptx::elect_one()) rows_.store_async(map, corner);
  }

  __device__ __forceinline__ void await_empty() {
    if (ptx::elect_one()) ptx::wait_for_stores_to_read();
    __syncwarp();
  }

 private:
  __device__ __forceinline__ static void seal() {
    ptx::fence_async_proxy();
    __syncwarp();
  }

  union {
    float4 sums_[kWarpRows * kSquare / 4];
    SwizzledTile<kWarpRows, kHead> rows_;
  };
};

template <int kHead>
struct BackwardShared {
  struct Held {
    SwizzledTile<kKeys, kHead> keys, values;
  };

  Ring<Held, 1> held;
  Ring<Step<kHead>, 2> steps;
  SwizzledTile<kKeys, kQueries<kHead>> d_scores[2];  // a warpgroup may write one while the other still reads the last
  StoreBuffer<kHead> store_buffers[kConsumerWarps];
};

template <int kHead>
__device__ __forceinline__ void produce(KeyTileCursor<kHead> cursor, const Maps<kHead>& maps) {
  auto& shared = swizzled_memory<BackwardShared<kHead>>();
  const Problem& problem = cursor.problem;
  const auto corner = [&](int slot, int row) { return MapCorner{row, 0, slot, cursor.head.sequence}; };
  const auto fetch_step = [&](int query) {
    const auto load = [&](Step<kHead>& step, ptx::Mbarrier& landed) {
      step.queries.load_async(maps.queries, corner(cursor.head.slot, query), landed);
      step.d_out.load_async(maps.d_out, corner(cursor.head.slot, query), landed);
      ptx::load_bytes(step.runs, &problem.statistics(cursor.head.line, query), sizeof(step.runs), landed);
    };
    shared.steps.fill(cursor.turn++, load, 2 * sizeof(Step<kHead>::queries) + sizeof(Step<kHead>::runs));
  };
  const auto last_sees = [&](int query) {
    return problem.sizes.first_key(problem.args.first_visible, cursor.head.sequence, query + kQueries<kHead> - 1);
  };

  for (; cursor.has_tile(); cursor.next_tile()) {
    int query = cursor.first_query();
    fetch_step(query);  // its stage comes free a step before the keys' does
    shared.held.fill(cursor.tiles, [&](auto& held, ptx::Mbarrier& landed) {
      held.keys.load_async(maps.keys, corner(cursor.head.key_slot, cursor.first_key()), landed);
      held.values.load_async(maps.keys, corner(cursor.head.value_slot, cursor.first_key()), landed);
    });
#pragma unroll 1
    while (cursor.has_step_after(query, last_sees(query))) fetch_step(query += kQueries<kHead>);
  }
}

// One consumer warp's work on one tile of keys.
template <class Form>
class KeyTile {
  static constexpr int kHead = Form::kSize;
  static constexpr int kStep = kQueries<kHead>;
  using Shared = BackwardShared<kHead>;

 public:
  __device__ __forceinline__ KeyTile(KeyTileCursor<kHead>& cursor, int warp)
      : cursor_(cursor),
        problem_(cursor.problem),
        shared_(swizzled_memory<Shared>()),
        held_(shared_.held.await_full(cursor.tiles)),
        warp_(warp) {}

  // The split's plane holds sums for the steps that start before `written`. Returns the same for the next tile.
  __device__ __forceinline__ int run(int written) {
    // The squares lie one below the other at head size 64, and side by side at 128.
    const int square_row = group_row() % kStep, square_column = group_row() % kHead;
    const AccumulatorMatrix<kHead> plane = problem_.plane<Form>(cursor_.split, cursor_.head.line);
    int query = cursor_.first_query();
#pragma unroll 1
    for (bool more = true; more; query += kStep, ++cursor_.turn) {
      Step<kHead>& step = shared_.steps.await_full(cursor_.turn);
      more = cursor_.has_step_after(query, first_keys(step)[kStep - 1]);
      auto& d_scores = shared_.d_scores[cursor_.turn % 2];
      add_step(step, query, d_scores);
      ptx::fence_async_proxy();
      ptx::wait_at_barrier(kScoresBarrier, kConsumers * kGroupThreads);

      GroupSums<kSquare> d_queries;
      start_wgmma<kKeys>(d_queries, d_scores.view(0, square_row).transposed(),
                         held_.keys.view(0, square_column).transposed(), false);
      await_wgmma<1>(d_values_, d_keys_);
      shared_.steps.release(cursor_.turn);
      await_wgmma<0>(d_queries);
      if (!more) shared_.held.release(cursor_.tiles);
      const int row = query + square_row + warp_row() % kGroupRows;
      store_buffer().send(d_queries, plane.piece(row, square_column), query < written);
    }
    return query;
  }

  __device__ __forceinline__ void store(const TensorMap<kWarpRows>& d_qkv) {
    const Head& head = cursor_.head;
    const int key = cursor_.first_key() + warp_row();
    d_keys_.scale(problem_.sizes.scale);
    if (problem_.layout.has_shares) return problem_.add_to_shares<Form>(head.line, key, d_keys_, d_values_);
    store_buffer().send(d_keys_.rounded(), d_qkv, {key, 0, head.key_slot, head.sequence});
    store_buffer().send(d_values_.rounded(), d_qkv, {key, 0, head.value_slot, head.sequence});
  }

 private:
  __device__ __forceinline__ int warp_row() const { return warp_ * kWarpRows; }
  __device__ __forceinline__ int group_row() const { return warp_ / kGroupWarps * kGroupRows; }
  __device__ __forceinline__ StoreBuffer<kHead>& store_buffer() { return shared_.store_buffers[warp_]; }
  __device__ __forceinline__ static auto first_keys(Step<kHead>& step) {
    return PerQuery<&Layout::Statistics::first_key>{step.runs};
  }

  // Starts four of a step's matmuls, and leaves this warp's dS' in `shared_d_scores`.
  __device__ __forceinline__ void add_step(Step<kHead>& step, int query, SwizzledTile<kKeys, kStep>& shared_d_scores) {
    const PerQuery<&Layout::Statistics::exponent> exponent{step.runs};
    const PerQuery<&Layout::Statistics::minus_delta> minus_delta{step.runs};
    GroupSums<kStep> scores, d_scores;
    start_wgmma<kHead>(scores, held_.keys.view(group_row()), step.queries.view(), false);
    start_wgmma<kHead>(d_scores, held_.values.view(group_row()), step.d_out.view(), false);

    await_wgmma<1>(scores);
    apply_cap<Form>(scores, problem_.sizes);
    apply_mask<KeysAre::rows>(scores, query, cursor_.first_key() + warp_row(), first_keys(step));
    GroupSums<kStep> probabilities;
    scores.for_each([&](float& score, int i, int j) {
      probabilities.at(i, j) = ptx::exp2(fmaf(score, problem_.sizes.base_2_scale, -exponent[tile_column(j)]));
      score = probabilities.at(i, j) * cap_slope<Form>(score);
    });
    start_wgmma<kStep>(d_values_, probabilities.rounded(), step.d_out.view().transposed(), true);

    await_wgmma<1>(d_scores);
    d_scores.for_each(
        [&](float& d_score, int i, int j) { d_score = (d_score + minus_delta[tile_column(j)]) * scores.at(i, j); });
    GroupOperand<kStep> rounded = d_scores.rounded();
    shared_d_scores.put(rounded, warp_row());
    start_wgmma<kStep>(d_keys_, rounded, step.queries.view().transposed(), true);
  }

  KeyTileCursor<kHead>& cursor_;
  const Problem& problem_;
  Shared& shared_;
  typename Shared::Held& held_;
  const int warp_;  // among the consumers
  GroupSums<kHead> d_keys_, d_values_;
};

template <class Form>
__global__ __launch_bounds__((1 + kConsumers) * kGroupThreads,
                             1) void attention_backward_main_sm90(const __grid_constant__ Problem problem,
                                                                  const __grid_constant__ Maps<Form::kSize> maps,
                                                                  BandedOrder order) {
  auto& shared = swizzled_memory<BackwardShared<Form::kSize>>();
  if (threadIdx.x == 0) {
    shared.held.init(kConsumerWarps);
    shared.steps.init(kConsumerWarps);
    ptx::fence_async_proxy();
  }
  __syncthreads();

  const BandedOrder::Place place = order.place();
  KeyTileCursor<Form::kSize> cursor{problem, problem.sizes.head_of(problem.launch.first_line + place.line), place.step};
  const int warp = warp_index();
  if (warp < kGroupWarps) {
    ptx::shrink_registers<kProducerRegisters>();
    if (warp == 0 && ptx::elect_one()) produce(cursor, maps);
    return;
  }

  ptx::grow_registers<kConsumerRegisters>();
  for (int written = 0; cursor.has_tile(); cursor.next_tile()) {
    KeyTile<Form> tile(cursor, warp - kGroupWarps);
    written = tile.run(written);
    tile.store(maps.d_qkv);
  }
  shared.store_buffers[warp - kGroupWarps].await_empty();
}

template <class Form>
void launch_main(Context& context, const Problem& problem) {
  constexpr int kHead = Form::kSize;
  const AttentionShape& shape = problem.args.shape;
  const auto matrices = [&](const Bf16* data, int64_t slots) {
    return Matrices{data, shape.length, shape.head_size, slots, shape.sequences};
  };
  const Matrices qkv = matrices(problem.args.qkv, problem.sizes.slots());
  const Maps<kHead> maps{TensorMap<kKeys>(qkv), TensorMap<kQueries<kHead>>(qkv),
                         TensorMap<kQueries<kHead>>(matrices(problem.args.d_out, shape.heads)),
                         TensorMap<kWarpRows>(matrices(problem.args.d_qkv, qkv.slots))};
  const BandedOrder order = problem.order();
  launch_warpgroups<BackwardShared<kHead>>(context, "starting attention's backward pass",
                                           attention_backward_main_sm90<Form>, order.blocks(), 1 + kConsumers, problem,
                                           maps, order);
}

}  // namespace

void launch_backward_sm90(Context& context, const Problem& problem) {
  with_sm90_head_form(problem.args.shape, [&]<class Form>(Form) {
    if constexpr (Form::kSize <= 128) launch_main<Form>(context, problem);
  });
}

}  // namespace snug::cuda
