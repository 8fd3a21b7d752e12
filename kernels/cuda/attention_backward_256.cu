// The main kernel of attention's backward pass at head size 256. attention_backward.cu has the maths, and the kernels
// that come before and after this one.
//
// A block holds 64 keys, whose dK and dV fill half of a multiprocessor's registers. Two warps share 16 of them. One
// keeps their K and dV, and computes P'. The other keeps their V and dK, computes V dO', and gets P' through shared
// memory to make dS'. So both run the same two matmuls on other operands. Then all eight warps compute dQ.
//
// Within 99 KiB only Q is double-buffered. The next dO arrives during the matmul for dQ, which does not read it. The
// planes cost a byte for every 80 FLOPs.
#include "kernels/cuda/attention_backward.cuh"
#include "ops/attention.hpp"

namespace snug::cuda {
namespace {

using Problem = AttentionBackwardProblem;
using Layout = AttentionBackwardLayout;
constexpr int kHead = 256;
constexpr int kTileKeys = Layout::kKeys<kHead>;
constexpr int kQueries = Layout::kQueries;
constexpr int kWarpKeys = 16;
constexpr int kPairs = kTileKeys / kWarpKeys;
constexpr int kWarps = 2 * kPairs;
constexpr int kThreads = kWarps * kLanes;
constexpr int kWarpColumns = kHead / kWarps;  // of a step's dQ

struct BackwardShared {
  struct Streamed {
    SharedTile<kQueries, kHead> queries[2], d_out;
  };

  SharedTile<kTileKeys, kHead> keys;  // and at the end, dK
  union {
    Streamed streamed;
    SharedTile<kTileKeys, kHead> values;  // on their way to the registers; and at the end, dV
  };
  SharedTile<kTileKeys, kQueries> d_scores;
  float4 weights[kTileKeys * kQueries / 4];  // P', times the cap's derivative
  Layout::Statistics statistics[2];
};

// One block's work on one tile of keys.
template <class Form>
class KeyTile {
 public:
  static constexpr int kKeys = kTileKeys;

  __device__ __forceinline__ KeyTile(const Problem& problem, Head head, int first_key)
      : problem_(problem),
        sizes_(problem.sizes),
        shared_(shared_memory<BackwardShared>()),
        head_(head),
        first_key_(first_key) {}

  // The split's plane holds sums for the steps that start before `written`. Returns the same for the next tile.
  __device__ __forceinline__ int run(int split, int written) {
    shared_.keys.template load_async<kThreads>(in_qkv(problem_.args.qkv, head_.key_slot, first_key_));
    shared_.values.template load_async<kThreads>(in_qkv(problem_.args.qkv, head_.value_slot, first_key_));
    ptx::commit_copies();
    await_tiles();
    held_.load((sums_d_values() ? shared_.keys : shared_.values).view(warp_row()));
    __syncthreads();
    int query = max(first_key_, problem_.launch.begin);
    fetch_queries(query);
    fetch_d_out(query);

#pragma unroll 1
    for (bool more = true; more; query += kQueries) {
      await_tiles();
      // If a query's first visible key is past this tile, so is every later query's.
      more = query + kQueries < problem_.launch.end &&
             shared_.statistics[stage_of(query)].first_key[kQueries - 1] < first_key_ + kKeys;
      if (more) fetch_queries(query + kQueries);
      add_step(query);
      __syncthreads();
      if (more) fetch_d_out(query + kQueries);
      add_d_queries(problem_.plane<Form>(split, head_.line), query, query < written);
    }
    __syncthreads();
    store();
    return query;
  }

 private:
  __device__ __forceinline__ bool sums_d_values() const { return warp_ < kPairs; }
  __device__ __forceinline__ int warp_row() const { return warp_ % kPairs * kWarpKeys; }
  __device__ __forceinline__ static int stage_of(unsigned query) { return query / kQueries % 2; }

  template <class T>
  __device__ __forceinline__ auto in_qkv(T* qkv, int slot, int row) const {
    return sizes_.in_qkv<Form>(qkv, head_.sequence, slot, row);
  }

  // Both work out their addresses in each step, for want of registers.
  __device__ __forceinline__ void fetch_queries(int query) {
    auto& queries = shared_.streamed.queries[stage_of(query)];
    queries.template load_async<kThreads>(in_qkv(problem_.args.qkv, ptx::opaque(head_.slot), query));
    problem_.fetch_statistics(shared_.statistics[stage_of(query)], head_.line, query);
    ptx::commit_copies();
  }

  __device__ __forceinline__ void fetch_d_out(int query) {
    shared_.streamed.d_out.template load_async<kThreads>(
        sizes_.in_out<Form>(problem_.args.d_out, head_.sequence, ptx::opaque(head_.slot), query));
    ptx::commit_copies();
  }

  // Adds a step to this warp's dV or dK, and leaves dS' in shared memory.
  __device__ __forceinline__ void add_step(int query) {
    auto &queries = shared_.streamed.queries[stage_of(query)], &d_out = shared_.streamed.d_out;
    const Layout::Statistics& statistics = shared_.statistics[stage_of(query)];
    const AccumulatorMatrix<kQueries> shared_weights{shared_.weights};
    Accumulator<kWarpKeys, kQueries> product;  // the scores and then P', or V dO' and then dS'
    product.template mma<kHead>(held_, (sums_d_values() ? queries : d_out).view());
    if (sums_d_values()) {
      apply_cap<Form>(product, sizes_);
      apply_mask<KeysAre::rows>(product, query, first_key_ + warp_row(), statistics.first_key);
      Accumulator<kWarpKeys, kQueries> weights;
      product.for_each([&](float& score, int i, int j) {
        const float probability = ptx::exp2(fmaf(score, sizes_.base_2_scale, -statistics.exponent[tile_column(j)]));
        weights.at(i, j) = probability * cap_slope<Form>(score);
        score = probability;
      });
      shared_weights.store(weights, warp_row(), 0);
    }
    __syncthreads();
    if (!sums_d_values()) {
      Accumulator<kWarpKeys, kQueries> weights;
      shared_weights.load(weights, warp_row(), 0);
      product.for_each([&](float& d_score, int i, int j) {
        d_score = (d_score + statistics.minus_delta[tile_column(j)]) * weights.at(i, j);
      });
    }
    const RegisterTile<kWarpKeys, kQueries> rounded = product.rounded();
    if (!sums_d_values()) shared_.d_scores.put(rounded, warp_row());
    sums_.template mma<kQueries>(rounded, (sums_d_values() ? d_out : queries).view().transposed());
  }

  // 16 queries at a time, as the registers hold no more.
  __device__ __forceinline__ void add_d_queries(AccumulatorMatrix<kHead> plane, int query, bool adds) {
    const int column = warp_ * kWarpColumns;
#pragma unroll 1
    for (int row = 0; row < kQueries; row += 16) {
      Accumulator<16, kWarpColumns> earlier, d_queries;
      if (adds) plane.load(earlier, query + row, column);
      d_queries.template mma<kKeys>(shared_.d_scores.view(0, row).transposed(),
                                    shared_.keys.view(0, column).transposed());
      d_queries.add(earlier);
      plane.store(d_queries, query + row, column);
    }
  }

  __device__ __forceinline__ void store() {
    // There are no registers to hold this through the main loop, so it is worked out again.
    const Head head = sizes_.head_of(ptx::opaque(head_.line));
    sums_.scale(sums_d_values() ? 1 : sizes_.scale);
    if (problem_.layout.has_shares) {
      const int key = first_key_ + warp_row();
      if (key < problem_.layout.padded_length) problem_.add_to_share<Form>(sums_d_values(), head.line, key, sums_);
      return;
    }
    (sums_d_values() ? shared_.values : shared_.keys).put(sums_.rounded(), warp_row());
    __syncthreads();
    shared_.keys.template store<kThreads>(in_qkv(problem_.args.d_qkv, head.key_slot, first_key_));
    shared_.values.template store<kThreads>(in_qkv(problem_.args.d_qkv, head.value_slot, first_key_));
    __syncthreads();
  }

  const Problem& problem_;
  const AttentionSizes& sizes_;
  BackwardShared& shared_;
  const Head head_;
  const int first_key_;
  const unsigned warp_ = threadIdx.x / kLanes;
  RegisterTile<kWarpKeys, kHead> held_;  // K or V
  Accumulator<kWarpKeys, kHead> sums_;   // dV or dK
};

template <class Form>
__global__ __launch_bounds__(kThreads, 1) void attention_backward_main_256(Problem problem, BandedOrder order) {
  run_key_tiles<KeyTile<Form>>(problem, order);
}

}  // namespace

void launch_backward_256(Context& context, const Problem& problem) {
  const auto kernel = problem.args.shape.soft_cap > 0 ? attention_backward_main_256<HeadForm<kHead, true, true>>
                                                      : attention_backward_main_256<HeadForm<kHead, true>>;
  const BandedOrder order = problem.order();
  launch_tiles<BackwardShared>(context, "starting attention's backward pass", kernel, order.blocks(), kThreads, problem,
                               order);
}

}  // namespace snug::cuda
