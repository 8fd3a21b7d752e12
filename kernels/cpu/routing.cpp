// MoE routing, its backward pass, and the combine. The softmax and the top-k split the tokens over the threads; the
// counting sort touches a few numbers a token, so one thread does it. Only the combine moves whole rows, and is bound
// by memory bandwidth.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/rows.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/experts.hpp"

namespace snug::cpu {
namespace {

constexpr int64_t kFloatsPerExp = 16;  // what one logit costs, in elements of a plain sum

Split split_tokens(const Context& context, const RoutingShape& shape) {
  return split_rows(context.machine.threads, shape.sequences * shape.length, kFloatsPerExp * shape.experts);
}

void choose(const float* logits, int64_t experts, int64_t top_k, int32_t* choices) {
  std::array<int32_t, kMostExperts> order;
  std::iota(order.data(), order.data() + experts, 0);
  std::partial_sort_copy(order.data(), order.data() + experts, choices, choices + top_k, [&](int32_t a, int32_t b) {
    if (std::isnan(logits[a]) != std::isnan(logits[b])) return std::isnan(logits[a]);
    return logits[a] > logits[b] || (!(logits[a] < logits[b]) && a < b);
  });
}

void softmax(const float* logits, int64_t experts, float largest, float* probabilities) {
  std::transform(logits, logits + experts, probabilities, [&](float logit) { return std::exp(logit - largest); });
  const double sum = std::accumulate(probabilities, probabilities + experts, 0.0);
  for (int64_t expert = 0; expert < experts; ++expert) {
    probabilities[expert] = static_cast<float>(probabilities[expert] / sum);
  }
}

// What a token's probabilities are divided by to give its scales.
double divisor_of(const RoutingShape& shape, const float* probabilities, const int32_t* choices) {
  if (!shape.renormalizes) return 1;
  return std::accumulate(choices, choices + shape.top_k, 0.0,
                         [&](double sum, int32_t expert) { return sum + probabilities[expert]; });
}

void sort_by_expert(const op::Route<float>& args) {
  const RoutingShape& shape = args.shape;
  const int64_t tokens = shape.sequences * shape.length;
  std::array<int32_t, kMostExperts + 1> next{};
  for (int64_t pair = 0; pair < tokens * shape.top_k; ++pair) ++next[args.choices[pair] + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  std::copy_n(next.begin(), shape.experts + 1, args.offsets);

  for (int64_t token = 0; token < tokens; ++token) {
    const float* probabilities = args.probabilities + token * shape.experts;
    const int32_t* choices = args.choices + token * shape.top_k;
    const double divisor = divisor_of(shape, probabilities, choices);
    for (int64_t choice = 0; choice < shape.top_k; ++choice) {
      const int32_t row = next[choices[choice]]++;
      args.places[token * shape.top_k + choice] = row;
      args.sources[row] = static_cast<int32_t>(token);
      args.scales[row] = static_cast<float>(probabilities[choices[choice]] / divisor);
    }
  }
}

// Renormalized scales are a softmax over the chosen logits alone, so their gradient reaches no other logit.
void route_token_backward(const op::RouteBackward<float>& args, int64_t token) {
  const RoutingShape& shape = args.shape;
  const float* probabilities = args.probabilities + token * shape.experts;
  const int32_t* choices = args.choices + token * shape.top_k;
  const int32_t* places = args.places + token * shape.top_k;
  const double divisor = divisor_of(shape, probabilities, choices);
  double mean_d_scale = 0;
  for (int64_t choice = 0; choice < shape.top_k; ++choice) {
    mean_d_scale += probabilities[choices[choice]] / divisor * args.d_scales[places[choice]];
  }

  const int64_t sequence = token / shape.length;
  const float* d_balance = args.d_balance + sequence * shape.experts;
  const bool is_padding = token % shape.length >= args.lengths[sequence];
  double mean_pressure = 0;
  for (int64_t expert = 0; expert < shape.experts; ++expert) {
    mean_pressure += double{probabilities[expert]} * d_balance[expert];
  }

  std::array<double, kMostExperts> slopes;  // d_logits / probabilities
  for (int64_t expert = 0; expert < shape.experts; ++expert) {
    slopes[expert] = (is_padding ? 0 : d_balance[expert] - mean_pressure) - (shape.renormalizes ? 0 : mean_d_scale);
  }
  for (int64_t choice = 0; choice < shape.top_k; ++choice) {
    slopes[choices[choice]] += (args.d_scales[places[choice]] - (shape.renormalizes ? mean_d_scale : 0)) / divisor;
  }
  std::transform(probabilities, probabilities + shape.experts, slopes.begin(), args.d_logits + token * shape.experts,
                 [](float probability, double slope) { return static_cast<float>(probability * slope); });
}

}  // namespace

template <>
int64_t scratch_bytes(const Machine& /*machine*/, const op::Route<>& /*args*/) {
  return 0;
}

template <>
void run(Context& context, const op::Route<float>& args) {
  const int64_t experts = args.shape.experts;
  for_each_share(split_tokens(context, args.shape), [&](Share tokens) {
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      const float* logits = args.logits + token * experts;
      int32_t* choices = args.choices + token * args.shape.top_k;
      choose(logits, experts, args.shape.top_k, choices);
      softmax(logits, experts, logits[choices[0]], args.probabilities + token * experts);
    }
  });
  sort_by_expert(args);
}

template <>
void run(Context& context, const op::RouteBackward<float>& args) {
  for_each_share(split_tokens(context, args.shape), [&](Share tokens) {
    for (int64_t token = tokens.begin; token < tokens.end; ++token) route_token_backward(args, token);
  });
}

template <>
void run(Context& context, const op::Combine<float>& args) {
  const int64_t width = args.shape.width;
  const int64_t top_k = args.shape.top_k;
  for_each_share(split_rows(context.machine.threads, args.shape.tokens, top_k * width), [&](Share tokens) {
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      const float* so_far = args.addend != nullptr ? args.addend + token * width : nullptr;
      float* out = args.out + token * width;
      for (int64_t choice = 0; choice < top_k; ++choice) {
        add(args.rows + args.places[token * top_k + choice] * width, so_far, out, width);
        so_far = out;
      }
    }
  });
}

}  // namespace snug::cpu
