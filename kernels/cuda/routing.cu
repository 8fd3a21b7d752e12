// p = softmax(logits); a token takes the top_k experts, with the weights p, or p / sum(p) over those.
//
// The pairs of token and expert are put in order by a stable counting sort, whose grids depend on the shape alone:
//  1. A block takes a part of the tokens, a team of lanes to a token. It chooses, and counts each expert's tokens.
//  2. A warp takes an expert, and turns its counts into the number of its rows before each part.
//  3. A warp takes a part, and walks its pairs in order, giving each the next row of its expert.
// The only atomics count integers. These kernels move a few numbers a token and are bound by launch latency. The
// combine is bound by memory, at 2 bytes an element of each row that it reads or writes.
#include <bit>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/routing_parts.hpp"
#include "ops/experts.hpp"

namespace snug::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kCombineThreads = 128;
constexpr int kInFlight = 4;
static_assert(kMostExpertsPerToken <= kLanes, "a lane holds one choice of a token");

// A team has a lane for each expert, up to a warp. So it has one for each choice too.
dim3 teams_for(const RoutingShape& shape) {
  const unsigned lanes = std::min<unsigned>(std::bit_ceil(static_cast<unsigned>(shape.experts)), kLanes);
  return {lanes, kThreads / lanes};
}

// A bf16 logit in the upper half and its expert in the lower, such that the larger key wins. NaN beats any number, as
// in torch.topk. No key is 0.
using Key = uint32_t;
constexpr Key kSign = 0x80000000, kExpertBits = 0xffff;

__device__ Key make_key(float logit, int expert) {
  const Key bits = isnan(logit) ? 0x7fc00000 : logit == 0 ? 0 : __float_as_uint(logit);
  return ((bits & kSign ? ~bits : bits | kSign) | kExpertBits) - expert;
}
__device__ float logit_of(Key key) { return __uint_as_float((key & kSign ? key ^ kSign : ~key) & ~kExpertBits); }
__device__ int expert_of(Key key) { return ~key & kExpertBits; }

struct Sort {
  int tokens, part_tokens, parts;
  float* weights;   // [tokens, top_k]
  int32_t* counts;  // [experts, parts]
  int32_t* totals;  // [experts]
};

// Lane x of a team holds the experts x, x + 32 and so on: kOwn at the most.
template <int kOwn>
__device__ void choose_for_token(const op::Route<Bf16>& args, const Sort& sort, int64_t token, bool exists,
                                 int* counts) {
  const int experts = args.shape.experts, top_k = args.shape.top_k, lane = threadIdx.x;
  const auto owns = [&](int i) { return exists && lane + i * kLanes < experts; };
  const auto at = [&](int i) { return Span<1>{token * experts + lane + i * kLanes}; };
  Key keys[kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) keys[i] = owns(i) ? make_key(load(args.logits, at(i))[0], lane + i * kLanes) : 0;

  Key chosen = 0, latest = ~Key{0};
  float largest = 0;
#pragma unroll 1
  for (int choice = 0; choice < top_k; ++choice) {
    Key best = 0;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) best = max(best, keys[i] < latest ? keys[i] : 0);
    latest = reduce_team(best, [](Key a, Key b) { return max(a, b); });
    if (choice == 0) largest = logit_of(latest);
    if (choice == lane) chosen = latest;
  }

  const Floats<kOwn> exps = map(Span<kOwn>{}, [&](int i) { return owns(i) ? expf(logit_of(keys[i]) - largest) : 0; });
  float exp_sum = 0;
#pragma unroll
  for (int i = 0; i < kOwn; ++i) exp_sum += exps[i];
  exp_sum = sum_team(exp_sum);
  const float own_exp = lane < top_k ? expf(logit_of(chosen) - largest) : 0;
  const float divisor = args.shape.renormalizes ? sum_team(own_exp) : exp_sum;

#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    if (owns(i)) args.probabilities[at(i).first] = exps[i] / exp_sum;
  }
  if (!exists || lane >= top_k) return;
  args.choices[token * top_k + lane] = expert_of(chosen);
  sort.weights[token * top_k + lane] = own_exp / divisor;
  atomicAdd(&counts[expert_of(chosen)], 1);
}

template <int kOwn>
__global__ void __launch_bounds__(kThreads) choose_experts_kernel(op::Route<Bf16> args, Sort sort) {
  __shared__ int counts[kOwn * kLanes];
  const int experts = args.shape.experts;
  for (int expert = thread_in_block(); expert < experts; expert += kThreads) counts[expert] = 0;
  __syncthreads();
  const int begin = blockIdx.x * sort.part_tokens, end = min(begin + sort.part_tokens, sort.tokens);
#pragma unroll 1
  for (int first = begin; first < end; first += blockDim.y) {
    const int token = first + threadIdx.y;
    choose_for_token<kOwn>(args, sort, token, token < end, counts);
  }
  __syncthreads();
  for (int expert = thread_in_block(); expert < experts; expert += kThreads) {
    sort.counts[expert * sort.parts + blockIdx.x] = counts[expert];
  }
}

// One warp calls use(i, the sum of the values before i) for each value, and gets the sum of them all.
template <class Use>
__device__ int scan(const int32_t* values, int count, Use use) {
  const int lane = threadIdx.x;
  int total = 0;
#pragma unroll 1
  for (int first = 0; first < count; first += kLanes) {
    const int own = first + lane < count ? values[first + lane] : 0;
    int sum = own;
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      const int earlier = __shfl_up_sync(kAllLanes, sum, distance);
      if (lane >= distance) sum += earlier;
    }
    if (first + lane < count) use(first + lane, total + sum - own);
    total += __shfl_sync(kAllLanes, sum, kLanes - 1);
  }
  return total;
}

__global__ void __launch_bounds__(kLanes) scan_counts_kernel(Sort sort) {
  int32_t* counts = sort.counts + blockIdx.x * sort.parts;
  const int total = scan(counts, sort.parts, [&](int part, int before) { counts[part] = before; });
  if (threadIdx.x == 0) sort.totals[blockIdx.x] = total;
}

__global__ void __launch_bounds__(kLanes) place_rows_kernel(op::Route<Bf16> args, Sort sort) {
  __shared__ int next_row[kMostExperts];
  const int experts = args.shape.experts, top_k = args.shape.top_k, lane = threadIdx.x, part = blockIdx.x;
  const int rows = scan(sort.totals, experts, [&](int expert, int before) {
    next_row[expert] = before + sort.counts[expert * sort.parts + part];
    if (part == 0) args.offsets[expert] = before;
  });
  if (part == 0 && lane == 0) args.offsets[experts] = rows;

  const int begin = part * sort.part_tokens * top_k, end = min(begin + sort.part_tokens * top_k, rows);
#pragma unroll 1
  for (int first = begin; first < end; first += kLanes) {
    const int pair = first + lane;
    const bool exists = pair < end;
    const int expert = exists ? args.choices[pair] : -1;
    const float weight = exists ? sort.weights[pair] : 0;
    const unsigned alike = __match_any_sync(kAllLanes, expert);
    __syncwarp();
    const int row = exists ? next_row[expert] + __popc(alike & ((1u << lane) - 1)) : 0;
    __syncwarp();
    if (!exists) continue;
    if (alike >> lane == 1) next_row[expert] = row + 1;
    args.places[pair] = row;
    args.sources[row] = pair / top_k;
    args.scales[row] = weight;
  }
}

// With g the gradient of the probabilities, d_logits = p * (g - sum(p * g)). A team takes a token.
__global__ void __launch_bounds__(kThreads) route_backward_kernel(op::RouteBackward<Bf16> args) {
  const int experts = args.shape.experts, top_k = args.shape.top_k, length = args.shape.length, lane = threadIdx.x;
  const int tokens = args.shape.sequences * length;
  const int index = blockIdx.x * blockDim.y + threadIdx.y;
  const int token = min(index, tokens - 1);  // every lane must take part in the shuffles
  const int sequence = token / length;
  const float* probabilities = args.probabilities + int64_t{token} * experts;
  const float* d_balance = args.d_balance + int64_t{sequence} * experts;
  const bool is_padding = token % length >= args.lengths[sequence];

  const bool has_choice = lane < top_k;
  const int chosen = has_choice ? args.choices[token * top_k + lane] : 0;
  const float chosen_p = has_choice ? probabilities[chosen] : 0;
  float chosen_g = has_choice ? args.d_scales[args.places[token * top_k + lane]] : 0;
  if (args.shape.renormalizes) {
    const float divisor = sum_team(chosen_p);
    chosen_g = (chosen_g - sum_team(chosen_p / divisor * chosen_g)) / divisor;
  }

  float mean_g = chosen_p * chosen_g;
  for (int expert = lane; expert < experts && !is_padding; expert += kLanes) {
    mean_g += probabilities[expert] * d_balance[expert];
  }
  mean_g = sum_team(mean_g);

#pragma unroll 1
  for (int first = 0; first < experts; first += kLanes) {
    const int expert = first + lane;
    float g = expert < experts && !is_padding ? d_balance[expert] : 0;
#pragma unroll 1
    for (int choice = 0; choice < top_k; ++choice) {
      const float through_scale = __shfl_sync(kAllLanes, chosen_g, choice, blockDim.x);
      if (__shfl_sync(kAllLanes, chosen, choice, blockDim.x) == expert) g += through_scale;
    }
    if (index < tokens && expert < experts) {
      store(args.d_logits, Span<1>{int64_t{token} * experts + expert}, Floats<1>{probabilities[expert] * (g - mean_g)});
    }
  }
}

// A thread takes 16 bytes of one token, with the addend and kInFlight rows on their way at once.
__global__ void __launch_bounds__(kCombineThreads) combine_kernel(op::Combine<Bf16> args) {
  const int64_t token = blockIdx.x, width = args.shape.width;
  const int top_k = args.shape.top_k, lane = threadIdx.x % kLanes;
  const Span<kBf16Pack> at{(blockIdx.y * kCombineThreads + threadIdx.x) * kBf16Pack};
  const bool has_columns = at.first < width;
  const int own_place = lane < top_k ? args.places[token * top_k + lane] : 0;

  Floats<kBf16Pack> sum{};
  if (has_columns && args.addend != nullptr) sum = to_float(load(args.addend + token * width, at));
#pragma unroll 1
  for (int first = 0; first < top_k; first += kInFlight) {
    Bf16s<kBf16Pack> rows[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int place = __shfl_sync(kAllLanes, own_place, first + i);
      if (has_columns && first + i < top_k) rows[i] = load(args.rows + place * width, at);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) sum += to_float(rows[i]);
  }
  if (has_columns) store(args.out + token * width, at, sum);
}

}  // namespace

template <>
void run(Context& context, const op::Route<Bf16>& args) {
  const int64_t experts = args.shape.experts;
  const RoutingParts parts(args.shape);
  auto* counts = reinterpret_cast<int32_t*>(args.scratch) + parts.rows;
  const Sort sort{.tokens = static_cast<int>(parts.tokens),
                  .part_tokens = static_cast<int>(parts.part_tokens),
                  .parts = static_cast<int>(parts.parts),
                  .weights = reinterpret_cast<float*>(args.scratch),
                  .counts = counts,
                  .totals = counts + experts * parts.parts};
  const auto choose = experts <= kLanes       ? choose_experts_kernel<1>
                      : experts <= 4 * kLanes ? choose_experts_kernel<4>
                                              : choose_experts_kernel<kMostExperts / kLanes>;
  launch(context, "choosing experts", choose, sort.parts, teams_for(args.shape), args, sort);
  launch(context, "counting the experts' rows", scan_counts_kernel, experts, kLanes, sort);
  launch(context, "sorting tokens by expert", place_rows_kernel, sort.parts, kLanes, args, sort);
}

template <>
void run(Context& context, const op::RouteBackward<Bf16>& args) {
  const dim3 teams = teams_for(args.shape);
  launch(context, "launching the router's backward pass", route_backward_kernel,
         ceil_div(args.shape.sequences * args.shape.length, teams.y), teams, args);
}

template <>
void run(Context& context, const op::Combine<Bf16>& args) {
  launch(context, "combining the experts' rows", combine_kernel,
         dim3(args.shape.tokens, ceil_div(args.shape.width, kCombineThreads * kBf16Pack)), kCombineThreads, args);
}

}  // namespace snug::cuda
