// The main kernel of attention's backward pass on Hopper at head size 256. attention_backward.cu has the maths, and the
// kernels that come before and after this one.
//
// A block holds 64 keys of one head, and a step is 64 queries. Each of two warpgroups computes P' and dS' for 32 of the
// queries; computing P' overlaps the matmul V dO'. Both go through shared memory, and then each warpgroup computes 128
// columns of dV, dK and dQ. Its halves of dK and dV stay in registers.
//
// Shared memory has no room to stage results, so they overwrite inputs that are done with: a step's dQ takes the place
// of its Q and dO, and dK and dV take that of K and V. One producer thread serves the steps and another the keys. Each
// stores a stage's results by TMA, and then loads it again. The first alone adds to the split's plane, and starts an
// addition only when its previous one has completed, so their order is fixed.
//
// The planes cost a byte for every 80 FLOPs. Where L2 holds them, the bound is shared memory's bandwidth, as both
// operands of every matmul come from there.
#include "kernels/cuda/attention_backward_cursor.cuh"
#include "kernels/cuda/ptx/hopper_ring.cuh"
#include "kernels/cuda/ptx/hopper_warpgroup.cuh"
#include "ops/attention.hpp"

namespace snug::cuda {
namespace {

using Problem = AttentionBackwardProblem;
using Layout = AttentionBackwardLayout;
constexpr int kHead = 256;
using Cursor = KeyTileCursor<kHead>;
constexpr int kKeys = Cursor::kKeys, kQueries = Cursor::kQueries;
constexpr int kConsumers = kQueries / Layout::kQueries;  // warpgroups, one for each run; the producers' comes first
constexpr int kConsumerWarps = kConsumers * kGroupWarps;
constexpr int kGroupColumns = kHead / kConsumers;
constexpr int kProducerRegisters = 40, kConsumerRegisters = 232;
constexpr unsigned kStages = 2;
static_assert(kKeys == kGroupRows && kQueries == kGroupRows);

using Tile = SwizzledTile<kGroupRows, kHead>;

struct Maps {
  TensorMap<kGroupRows> qkv, d_out, d_qkv;
};

struct Held {
  Tile keys, values;  // and at the end, unless they go to shares, dK and dV
};

struct Step {
  struct Inputs {
    Tile queries, d_out;
  };

  union {
    Inputs inputs;
    float4 d_queries[kQueries * kHead / 4];
  };
  Layout::Statistics runs[kConsumers];
};

struct BackwardShared {
  Ring<Held, 1> held;
  Ring<Step, kStages> steps;
  SwizzledTile<kKeys, kQueries> probabilities;
  SwizzledTile<kKeys, kQueries> d_scores[2];  // a warpgroup may write one while the other still reads the last
};

__device__ __forceinline__ void move_keys(Cursor cursor, const Maps& maps) {
  auto& ring = swizzled_memory<BackwardShared>().held;
  const Head& head = cursor.head;
  while (cursor.has_tile()) {
    const MapCorner keys{cursor.first_key(), 0, head.key_slot, head.sequence};
    const MapCorner values{cursor.first_key(), 0, head.value_slot, head.sequence};
    ring.fill(cursor.tiles, [&](Held& held, ptx::Mbarrier& landed) {
      held.keys.load_async(maps.qkv, keys, landed);
      held.values.load_async(maps.qkv, values, landed);
    });
    cursor.next_tile();
    if (cursor.problem.layout.has_shares) continue;

    Held& gradients = ring.await_empty(cursor.tiles);
    gradients.keys.store_async(maps.d_qkv, keys);
    gradients.values.store_async(maps.d_qkv, values);
    ptx::wait_for_stores_to_read();
  }
}

template <class Form>
__device__ __forceinline__ void move_steps(Cursor cursor, const Maps& maps) {
  auto& ring = swizzled_memory<BackwardShared>().steps;
  const Problem& problem = cursor.problem;
  const Head& head = cursor.head;

  // Where the dQ of the two steps in the ring go.
  struct Target {
    int query;
    bool adds;
  };
  static_assert(kStages == 2);
  Target older{}, newer{};
  const auto begin_turn = [&](Target next) {
    if (cursor.turn >= kStages) {
      const Step& step = ring.await_empty(cursor.turn);
      float4* to = problem.plane<Form>(cursor.split, head.line).piece(older.query, 0);
      ptx::wait_for_stores();
      older.adds ? ptx::add_floats(to, step.d_queries, sizeof(step.d_queries))
                 : ptx::store_bytes(to, step.d_queries, sizeof(step.d_queries));
      ptx::commit_stores();
      ptx::wait_for_stores_to_read();
    }
    older = newer, newer = next;
    return cursor.turn++;
  };

  // The split's plane holds sums for the steps that start before `written`.
  for (int written = 0; cursor.has_tile(); cursor.next_tile()) {
    int query = cursor.first_query();
#pragma unroll 1
    for (bool more = true; more; query += kQueries) {
      const int last_sees = problem.sizes.first_key(problem.args.first_visible, head.sequence, query + kQueries - 1);
      const auto load = [&](Step& step, ptx::Mbarrier& landed) {
        const MapCorner corner{query, 0, head.slot, head.sequence};
        step.inputs.queries.load_async(maps.qkv, corner, landed);
        step.inputs.d_out.load_async(maps.d_out, corner, landed);
        ptx::load_bytes(step.runs, &problem.statistics(head.line, query), sizeof(step.runs), landed);
      };
      ring.fill(begin_turn({query, query < written}), load, sizeof(Step::inputs) + sizeof(Step::runs));
      more = cursor.has_step_after(query, last_sees);
    }
    written = query;
  }
#pragma unroll 1
  for (unsigned stage = 0; stage < kStages; ++stage) begin_turn({});
}

// One consumer warp's work on one tile of keys.
template <class Form>
class KeyTile {
 public:
  __device__ __forceinline__ KeyTile(Cursor& cursor, int warp)
      : cursor_(cursor),
        problem_(cursor.problem),
        shared_(swizzled_memory<BackwardShared>()),
        held_(shared_.held.await_full(cursor.tiles)),
        group_(warp / kGroupWarps),
        warp_row_(warp % kGroupWarps * kWarpRows) {}

  __device__ __forceinline__ void run() {
    int query = cursor_.first_query();
#pragma unroll 1
    for (bool more = true; more; query += kQueries, ++cursor_.turn) {
      Step& step = shared_.steps.await_full(cursor_.turn);
      more = cursor_.has_step_after(query, step.runs[kConsumers - 1].first_key[Layout::kQueries - 1]);
      weigh(step, query);
      ptx::fence_async_proxy();
      await_consumers();
      add_gradients(step);
      ptx::fence_async_proxy();
      shared_.steps.release(cursor_.turn);
    }
    store();
  }

 private:
  __device__ __forceinline__ static void await_consumers() { ptx::wait_at_barrier(1, kConsumers * kGroupThreads); }
  __device__ __forceinline__ int column() const { return group_ * kGroupColumns; }
  __device__ __forceinline__ auto& shared_d_scores() { return shared_.d_scores[cursor_.turn % 2]; }

  // Leaves this warp's part of P' and dS' in shared memory.
  __device__ __forceinline__ void weigh(Step& step, int step_query) {
    const int first = group_ * Layout::kQueries;
    const Layout::Statistics& run = step.runs[group_];
    GroupSums<Layout::kQueries> scores, d_scores, probabilities;
    start_wgmma<kHead>(scores, held_.keys.view(), step.inputs.queries.view(first), false);
    start_wgmma<kHead>(d_scores, held_.values.view(), step.inputs.d_out.view(first), false);

    await_wgmma<1>(scores);
    apply_cap<Form>(scores, problem_.sizes);
    apply_mask<KeysAre::rows>(scores, step_query + first, cursor_.first_key() + warp_row_, run.first_key);
    scores.for_each([&](float& score, int i, int j) {
      probabilities.at(i, j) = ptx::exp2(fmaf(score, problem_.sizes.base_2_scale, -run.exponent[tile_column(j)]));
      score = probabilities.at(i, j) * cap_slope<Form>(score);
    });
    shared_.probabilities.put(probabilities.rounded(), warp_row_, first);

    await_wgmma<0>(d_scores);
    d_scores.for_each(
        [&](float& d_score, int i, int j) { d_score = (d_score + run.minus_delta[tile_column(j)]) * scores.at(i, j); });
    shared_d_scores().put(d_scores.rounded(), warp_row_, first);
  }

  // Adds the step to this warp's dV and dK, and leaves its dQ in the stage.
  __device__ __forceinline__ void add_gradients(Step& step) {
    const auto columns_of = [&](Tile& tile) { return tile.view(0, column()).transposed(); };
    GroupSums<kGroupColumns> d_queries;
    start_wgmma<kQueries>(d_values_, shared_.probabilities.view(), columns_of(step.inputs.d_out), true);
    start_wgmma<kQueries>(d_keys_, shared_d_scores().view(), columns_of(step.inputs.queries), true);
    start_wgmma<kKeys>(d_queries, shared_d_scores().view().transposed(), columns_of(held_.keys), false);

    await_wgmma<1>(d_values_, d_keys_);
    await_consumers();  // no warp reads Q, dO or P' any more
    await_wgmma<0>(d_queries);
    AccumulatorMatrix<kHead>{step.d_queries}.store(d_queries, warp_row_, column());
  }

  __device__ __forceinline__ void store() {
    d_keys_.scale(problem_.sizes.scale);
    if (problem_.layout.has_shares) {
      shared_.held.release(cursor_.tiles);
      const int key = cursor_.first_key() + warp_row_;
      problem_.add_to_share<Form>(false, cursor_.head.line, key, d_keys_, column());
      problem_.add_to_share<Form>(true, cursor_.head.line, key, d_values_, column());
      return;
    }
    held_.values.put(d_values_.rounded(), warp_row_, column());
    await_consumers();  // no warp reads K for its last dQ any more
    held_.keys.put(d_keys_.rounded(), warp_row_, column());
    ptx::fence_async_proxy();
    shared_.held.release(cursor_.tiles);
  }

  Cursor& cursor_;
  const Problem& problem_;
  BackwardShared& shared_;
  Held& held_;
  const int group_, warp_row_;
  GroupSums<kGroupColumns> d_keys_, d_values_;
};

template <class Form>
__global__ __launch_bounds__((1 + kConsumers) * kGroupThreads,
                             1) void attention_backward_main_256_sm90(const __grid_constant__ Problem problem,
                                                                      const __grid_constant__ Maps maps,
                                                                      BandedOrder order) {
  auto& shared = swizzled_memory<BackwardShared>();
  if (threadIdx.x == 0) {
    shared.held.init(kConsumerWarps);
    shared.steps.init(kConsumerWarps);
    ptx::fence_async_proxy();
  }
  __syncthreads();

  const BandedOrder::Place place = order.place();
  Cursor cursor{problem, problem.sizes.head_of(problem.launch.first_line + place.line), place.step};
  const int warp = warp_index();
  if (warp < kGroupWarps) {
    ptx::shrink_registers<kProducerRegisters>();
    if (warp == 0 && ptx::elect_one()) move_keys(cursor, maps);
    if (warp == 1 && ptx::elect_one()) move_steps<Form>(cursor, maps);
    return;
  }

  ptx::grow_registers<kConsumerRegisters>();
  for (; cursor.has_tile(); cursor.next_tile()) KeyTile<Form>(cursor, warp - kGroupWarps).run();
}

}  // namespace

void launch_backward_256_sm90(Context& context, const Problem& problem) {
  const AttentionShape& shape = problem.args.shape;
  const auto map = [&](const Bf16* data, int64_t slots) {
    return TensorMap<kGroupRows>({data, shape.length, shape.head_size, slots, shape.sequences});
  };
  const Maps maps{map(problem.args.qkv, problem.sizes.slots()), map(problem.args.d_out, shape.heads),
                  map(problem.args.d_qkv, problem.sizes.slots())};
  const auto kernel = shape.soft_cap > 0 ? attention_backward_main_256_sm90<HeadForm<kHead, true, true>>
                                         : attention_backward_main_256_sm90<HeadForm<kHead, true>>;
  const BandedOrder order = problem.order();
  launch_warpgroups<BackwardShared>(context, "starting attention's backward pass", kernel, order.blocks(),
                                    1 + kConsumers, problem, maps, order);
}

}  // namespace snug::cuda
