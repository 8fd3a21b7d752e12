// What the main kernels of attention's backward pass share. attention_backward.cu has the maths.
#pragma once

#include "kernels/cuda/attention_heads.cuh"
#include "ops/attention.hpp"

namespace snug::cuda {

struct AttentionBackwardProblem {
  using Layout = AttentionBackwardLayout;

  op::AttentionBackward<Bf16> args;
  AttentionSizes sizes;
  Layout layout;
  Layout::Launch launch;
  Divisor by_splits{launch.splits};
  // Worked out here, as the kernels have no registers to spare. `planes` is where the first plane's query 0 would lie.
  float4* shares = reinterpret_cast<float4*>(args.scratch + layout.statistics_bytes);
  float4* planes = shares + 2 * layout.shares_bytes / sizeof(float4) - launch.begin * padded_head_size(args.shape) / 4;

  BandedOrder order() const {
    AttentionShape part = args.shape;
    part.sequences = 1, part.heads = launch.lines, part.length = std::min(layout.chunk, sizes.length);
    return head_order(part, launch.splits);
  }

  // The first key that the query before `query` sees. A key tile that ends there has had its last step before `query`.
  __device__ int first_key_before(int sequence, int query) const {
    return sizes.first_key(args.first_visible, sequence, max(query - 1, 0));
  }

  // The first round in which a split holds a key tile with a step at `query` or later.
  template <int kKeys>
  __device__ int first_round(int split, int sequence, int query) const {
    const int tile = first_key_before(sequence, query) / kKeys;
    const int round = tile / by_splits;
    return zigzag(split, round, launch.splits) < tile ? round + 1 : round;
  }

  __device__ Layout::Statistics& statistics(int line, unsigned query) const {
    const int64_t first_run = int64_t{line} * (layout.padded_length / Layout::kQueries);
    return reinterpret_cast<Layout::Statistics*>(args.scratch)[first_run + query / Layout::kQueries];
  }

  // Its rows are numbered as in the sequence, though only the chunk's exist.
  template <class Form>
  __device__ AccumulatorMatrix<Form::kSize> plane(int split, int line) const {
    const int index = split * launch.lines + (line - launch.first_line);
    return {planes + int64_t{index} * layout.chunk * (Form::kSize / 4)};
  }

  // `index` is a line's place in its subset.
  template <class Form>
  __device__ AccumulatorMatrix<Form::kSize> share(bool of_values, int index) const {
    return {shares + int64_t{2 * index + of_values} * layout.padded_length * (Form::kSize / 4)};
  }

  // Adds a warp's dK or dV, from `column` on, to its line's share. `key` is below the padded length.
  template <class Form, class Sums>
  __device__ __forceinline__ void add_to_share(bool of_values, int line, int key, Sums& sums, int column = 0) const {
    const AccumulatorMatrix<Form::kSize> to = share<Form>(of_values, line - launch.first_line);
    if (key < launch.summed_keys) {
      Sums earlier;
      to.load(earlier, key, column);
      sums.add(earlier);
    }
    to.store(sums, key, column);
  }

  template <class Form, class Sums>
  __device__ __forceinline__ void add_to_shares(int line, int key, Sums& d_keys, Sums& d_values) const {
    if (key >= layout.padded_length) return;
    add_to_share<Form>(false, line, key, d_keys);
    add_to_share<Form>(true, line, key, d_values);
  }

  // The block starts to copy a run's statistics.
  __device__ __forceinline__ void fetch_statistics(Layout::Statistics& to, int line, int query) const {
    if (threadIdx.x < sizeof(Layout::Statistics) / sizeof(Chunk)) {
      ptx::copy_async(reinterpret_cast<Chunk*>(&to) + threadIdx.x,
                      reinterpret_cast<const Chunk*>(&statistics(line, query)) + threadIdx.x);
    }
  }
};

// The body of an sm_80 main kernel: a block goes through those of its split's key tiles that the chunk sees.
template <class KeyTile>
__device__ __forceinline__ void run_key_tiles(const AttentionBackwardProblem& problem, const BandedOrder& order) {
  const BandedOrder::Place place = order.place();
  const Head head = problem.sizes.head_of(problem.launch.first_line + place.line);
  int written = 0;
  for (int round = 0;; ++round) {
    const int first_key = zigzag(place.step, round, problem.launch.splits) * KeyTile::kKeys;
    if (first_key >= problem.launch.end) return;
    if (first_key + KeyTile::kKeys <= problem.first_key_before(head.sequence, problem.launch.begin)) continue;
    written = KeyTile(problem, head, first_key).run(place.step, written);
  }
}

void launch_backward_256(Context& context, const AttentionBackwardProblem& problem);
void launch_backward_sm90(Context& context, const AttentionBackwardProblem& problem);
void launch_backward_256_sm90(Context& context, const AttentionBackwardProblem& problem);

}  // namespace snug::cuda
