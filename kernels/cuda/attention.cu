// out = softmax(Q * transpose(K) * scale, over the visible keys) * V, and each query's log-sum-exp. A soft cap turns a
// scaled score s into cap * tanh(s / cap).
//
// A block of four warps owns 128 queries of one head, 32 a warp, and walks the tiles of 64 keys that any of them sees.
// Tiles of K and V pass through a ring of three, so two are in flight during each matmul. Scores never leave the
// registers: each row keeps a running maximum and sum, and its output is rescaled as the maximum grows.
// Bound by the tensor cores, at 2 * length^2 * head_size FLOPs a head, and 128 / length more on the diagonal.
//
// At head size 128 that takes 80.5 KiB. The compact tiling halves the queries and the keys, so that a card with little
// shared memory keeps two blocks on a multiprocessor. Head size 256 has only that tiling, in 80.25 KiB, and so has a
// soft cap.
#include "kernels/cuda/attention_heads.cuh"
#include "kernels/cuda/cudnn.hpp"
#include "kernels/cuda/online_softmax.cuh"
#include "ops/attention.hpp"

namespace snug::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kLanes;

template <class Form, bool kCompact>
struct ForwardShared {
  static constexpr int kQueries = kCompact ? 64 : 128;
  static constexpr int kKeys = Form::kAligned && !kCompact ? 64 : 32;  // loading single values takes registers too

  SharedTile<kQueries, Form::kSize> queries;  // and at the end, the output
  SharedTile<kKeys, Form::kSize> ring[3];     // K, V, K, V and so on: one in use, two on their way
  int first_keys[kQueries];
};

template <class Form, bool kCompact>
__global__ __launch_bounds__(kThreads, Form::kSize == 64 ? 3 : 2) void attention_forward(op::Attention<Bf16> args,
                                                                                         AttentionSizes sizes,
                                                                                         BandedOrder order) {
  using Shared = ForwardShared<Form, kCompact>;
  constexpr int kHead = Form::kSize, kKeys = Shared::kKeys, kQueries = Shared::kQueries,
                kWarpQueries = kQueries / kWarps;
  auto& shared = shared_memory<Shared>();
  const BandedOrder::Place place = order.place();
  const Head head = sizes.head_of(place.line);
  const int first_query = (order.steps() - 1 - place.step) * kQueries;  // the queries with the most keys start first
  const int warp_row = warp_index() * kWarpQueries, warp_query = first_query + warp_row;

  const int begin = sizes.first_key(args.first_visible, head.sequence, first_query) / kKeys * kKeys;
  const int end = min(first_query + kQueries, sizes.length);
  const auto fetch = [&](auto& tile, int slot, int row) {
    if (row < end) tile.template load_async<kThreads>(sizes.in_qkv<Form>(args.qkv, head.sequence, slot, row));
    ptx::commit_copies();
  };

  fetch(shared.queries, head.slot, first_query);
  int keys = 0, values = 1, spare = 2;  // places in the ring
  fetch(shared.ring[keys], head.key_slot, begin);
  fetch(shared.ring[values], head.value_slot, begin);
  static_assert(kThreads >= kQueries);
  if (kThreads == kQueries || threadIdx.x < kQueries) {
    shared.first_keys[threadIdx.x] = sizes.first_key(args.first_visible, head.sequence, first_query + threadIdx.x);
  }

  Accumulator<kWarpQueries, kHead> out;
  OnlineSoftmax<kWarpQueries> softmax;
#pragma unroll 1
  for (int key = begin; key < end; key += kKeys) {
    await_tiles<1>();
    fetch(shared.ring[spare], head.key_slot, key + kKeys);
    Accumulator<kWarpQueries, kKeys> scores;
    scores.template mma<kHead>(shared.queries.view(warp_row), shared.ring[keys].view());
    apply_cap<Form>(scores, sizes);
    apply_mask<KeysAre::columns>(scores, warp_query, key, shared.first_keys + warp_row);
    softmax.update_max(scores, sizes.base_2_scale).apply_to(out);
    softmax.exponentiate(scores, sizes.base_2_scale);
    const auto weights = scores.rounded();

    await_tiles<1>();
    fetch(shared.ring[keys], head.value_slot, key + kKeys);
    out.template mma<kKeys>(weights, shared.ring[values].view().transposed());

    const int used = values;
    values = keys, keys = spare, spare = used;
  }

  // There are no registers to hold this through the main loop, so it is worked out again.
  const Head own = sizes.head_of(ptx::opaque(place.line));
  float* log_sum_exp = args.log_sum_exp + int64_t{own.line} * sizes.length;
  softmax.finish(out, log_sum_exp + warp_query, sizes.length - warp_query);
  shared.queries.put(out.rounded(), warp_row);
  __syncthreads();
  shared.queries.template store<kThreads>(sizes.in_out<Form>(args.out, own.sequence, own.slot, first_query));
}

template <class Form, bool kCompact>
void launch_forward(Context& context, const op::Attention<Bf16>& args) {
  using Shared = ForwardShared<Form, kCompact>;
  static_assert(!kCompact || Form::kSize > 128 || sizeof(Shared) <= 49 * kKiB);
  const BandedOrder order = head_order(args.shape, ceil_div(args.shape.length, Shared::kQueries));
  launch_tiles<Shared>(context, "starting attention", attention_forward<Form, kCompact>, order.blocks(), kThreads, args,
                       AttentionSizes(args.shape), order);
}

}  // namespace

template <>
void run(Context& context, const op::Attention<Bf16>& args) {
  if (args.shape.kernel.family == KernelVariant::Family::library) return context.cudnn->attention(context, args);
  if (args.shape.kernel.family == KernelVariant::Family::sm90) return attention_sm90(context, args);
  with_head_form(args.shape, [&]<class Form>(Form) {
    if constexpr (Form::kSize == 128 && !Form::kCapped) {
      if (args.shape.kernel.tiling == 1) return launch_forward<Form, true>(context, args);
    }
    launch_forward<Form, Form::kSize == 256 || Form::kCapped>(context, args);
  });
}

}  // namespace snug::cuda
