// The routing ops alone, and whole layers of experts.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "graph/experts.hpp"
#include "runtime/cpu_device.hpp"
#include "tests/ops/device_run.hpp"
#include "tests/support/cuda_for_tests.hpp"

namespace snug::test {
namespace {

constexpr float kBalanceCoefficient = 64;  // so that its gradient is not lost beside that of the results

enum class Taste : uint8_t { mixed, never_the_second, always_the_last, tied };

// Exact in bf16, so that both devices choose alike. Unless tied, a token's are too far apart for a finite difference to
// change its choice.
std::vector<double> router_logits(Case& t, int64_t experts, Taste taste) {
  const auto levels = static_cast<double>(std::bit_ceil(static_cast<uint64_t>(experts)));
  std::vector<double> logits = t.random(t.recorder().tokens().rows * experts, normal(1));
  std::vector<int64_t> order(experts);
  for (auto row = logits.begin(); row != logits.end(); row += experts) {
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return row[a] < row[b]; });
    for (int64_t rank = 0; rank < experts; ++rank) row[order[rank]] = 4 * rank / levels - 2;
    if (taste == Taste::never_the_second) row[1] = -3;
    if (taste == Taste::always_the_last) row[experts - 1] = 3;
    if (taste == Taste::tied) std::transform(row, row + experts, row, [](double logit) { return std::round(logit); });
  }
  return logits;
}

// In turn, a sequence has targets up to its end, in its second quarter alone, and nowhere.
void pad_sequences(Case& t) {
  const int64_t length = t.recorder().settings().length;
  std::vector<double> targets(t.recorder().input(kTargets).rows);
  for (int64_t token = 0; token < std::ssize(targets); ++token) {
    const int64_t turn = token / length % 3;
    if (turn == 2 || (turn == 1 && token % length * 4 / length != 1)) targets[token] = kNoTarget;
  }
  t.set(t.recorder().input(kTargets), targets);
}

op::Route<> record_route(Case& t, const RoutingShape& shape, const Tensor& logits) {
  const auto make = [&](const char* name, DType dtype, int64_t rows, int64_t columns) {
    return t.recorder().tensor(name, Role::activation, dtype, rows, columns);
  };
  const op::Route<> route{shape,
                          logits,
                          make("probabilities", DType::f32, logits.rows, shape.experts),
                          make("choices", DType::i32, logits.rows, shape.top_k),
                          make("places", DType::i32, logits.rows, shape.top_k),
                          make("sources", DType::i32, logits.rows * shape.top_k, 1),
                          make("scales", DType::f32, logits.rows * shape.top_k, 1),
                          make("offsets", DType::i32, shape.experts + 1, 1)};
  t.recorder().record(route);
  return route;
}

op::Route<> record_route(Case& t, const RoutingShape& shape, std::vector<double> values) {
  const Tensor logits = t.recorder().activation("logits", shape.sequences * shape.length, shape.experts);
  t.set(logits, std::move(values));
  return record_route(t, shape, logits);
}

// Tallies the route as the second of two layers, and gives the op that would follow.
op::BalanceLoss<> record_balance(Case& t, const op::Route<>& route) {
  Recorder& r = t.recorder();
  const int64_t sequences = route.shape.sequences, experts = route.shape.experts;
  pad_sequences(t);
  std::vector<double> earlier(sequences * 2 * experts);
  for (int64_t i = 0; i < std::ssize(earlier); ++i) earlier[i] = i / (2 * experts) % 3 == 2 ? 0 : i % 5;
  const Tensor before = t.given("before", DType::f32, earlier);
  const Tensor tally = r.tensor("tally", Role::activation, DType::f32, 2 * sequences, experts);
  const Tensor lengths = r.tensor("lengths", Role::activation, DType::i32, sequences, 1);
  const Tensor d_balance = r.tensor("pressure", Role::activation, DType::f32, sequences, experts);
  const op::BalanceLoss<> balance{
      {sequences, experts, 2, kBalanceCoefficient}, tally, lengths, r.scalars(), r.totals(), d_balance};
  r.record(
      op::RouterStats<>{route.shape, route.probabilities, route.choices, r.input(kTargets), before, tally, lengths});
  r.record(
      op::ExpertLoad<>{{sequences, experts}, before, tally, t.given("load", DType::f64, t.random(experts, normal(1)))});
  return balance;
}

// Nothing here is rounded to bf16, so a card must be as exact as the CPU.
OpCase route_case(const std::string& name, const RoutingShape& shape, Taste taste = Taste::mixed) {
  return {"route_" + name,
          {.sequences = shape.sequences, .length = shape.length},
          [=](Case& t) {
            t.recorder().record(record_balance(t, record_route(t, shape, router_logits(t, shape.experts, taste))));
          },
          1e-6,
          1e-6};
}

OpCase route_backward_case(const std::string& name, const RoutingShape& shape) {
  return {"route_backward_" + name, {.sequences = shape.sequences, .length = shape.length}, [=](Case& t) {
            Recorder& r = t.recorder();
            const Tensor logits = t.input(shape.experts);
            t.set(logits, router_logits(t, shape.experts, Taste::mixed));
            const op::Route<> route = record_route(t, shape, logits);
            const Tensor d_scales = t.given("scales.grad", DType::f32, t.random(logits.rows * shape.top_k, normal(1)));
            t.output(route.scales, d_scales);
            const op::BalanceLoss<> balance = record_balance(t, route);
            r.on_backward([=, &r] {
              r.record(balance);
              r.record(op::RouteBackward<>{shape, route.probabilities, route.choices, route.places, d_scales,
                                           balance.lengths, balance.d_balance, r.first_gradient(logits)});
            });
          }};
}

OpCase combine_case(const std::string& name, const CombineShape& shape, bool has_addend) {
  return {"combine_" + name, {.length = shape.tokens}, [=](Case& t) {
            const auto random_rows = [&](const char* tensor_name, int64_t rows) {
              return t.random_matrix(tensor_name, t.recorder().settings().dtype, rows, shape.width);
            };
            const RoutingShape routing{1, shape.tokens, shape.top_k + 2, shape.top_k, true};
            const op::Route<> route = record_route(t, routing, router_logits(t, routing.experts, Taste::mixed));
            t.recorder().record(op::Combine<>{shape, random_rows("rows", shape.tokens * shape.top_k), route.places,
                                              has_addend ? random_rows("addend", shape.tokens) : Tensor{},
                                              t.recorder().activation("out", shape.tokens, shape.width)});
          }};
}

// Two layers, which share the balancing loss. Each router passes on the first columns of its input as the logits.
OpCase experts_case(const std::string& name, const RoutingShape& shape, int64_t width, int64_t inner, Taste taste) {
  const auto record = [=](Case& t) {
    pad_sequences(t);
    const Init init = normal(1 / std::sqrt(static_cast<float>(width)));
    ExpertLayers layers(t.recorder(),
                        {2, shape.experts, shape.top_k, inner, shape.renormalizes, kBalanceCoefficient, init});
    Tensor stream;
    for (const char* layer : {"first", "second"}) {
      const Tensor x = t.input(width);
      std::vector<double> values = t.random(x.elements(), normal(1));
      const std::vector<double> logits = router_logits(t, shape.experts, taste);
      for (int64_t row = 0; row < x.rows; ++row) {
        std::copy_n(&logits[row * shape.experts], shape.experts, &values[row * width]);
      }
      t.set(x, values);
      std::vector<double> router(shape.experts * width);
      for (int64_t expert = 0; expert < shape.experts; ++expert) router[expert * width + expert] = 1;
      t.set_weight((t.scope(layer) / "gate").name("weight"), router);
      stream = layers(t.scope(layer), x, stream);
    }
    layers.balancing_loss(t.scope());
    t.output(stream);
  };
  // The input's gradient has been rounded to bf16 six times on its way.
  return {"experts_" + name, {.sequences = shape.sequences, .length = shape.length}, record, 1e-5, 1e-2};
}

// Not a row of the table, which compares no NaN.
void expect_valid_routes_from_any_logits(Device& device) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN(), kInf = std::numeric_limits<double>::infinity();
  const std::vector<double> logits = {1,     kNan,  3,    kNan, kNan, kNan, -kInf, -kInf, -kInf,
                                      -kInf, -kNan, kInf, -0.0, -1,   0.0,  -300,  200,   -kInf};
  Case t({.dtype = device.info().target.dtype, .length = 6});
  const op::Route<> route = record_route(t, {1, 6, 3, 2, true}, logits);
  const Case::Recorded recorded = t.finish();
  const Values values = run_on_device(device, recorded.graph, recorded.start, Allocations::guarded);
  using List = std::vector<double>;
  EXPECT_EQ(values.at(route.choices.buffer), (List{1, 2, 0, 1, 0, 1, 1, 2, 0, 2, 1, 0}));
  EXPECT_EQ(values.at(route.offsets.buffer), (List{0, 4, 9, 12}));
  EXPECT_EQ(values.at(route.sources.buffer), (List{1, 2, 4, 5, 0, 1, 2, 3, 5, 0, 3, 4}));
  EXPECT_EQ(values.at(route.places.buffer), (List{4, 9, 0, 5, 1, 6, 7, 10, 2, 11, 8, 3}));
  const List& scales = values.at(route.scales.buffer);
  EXPECT_TRUE(std::isnan(scales[4])) << "a NaN must reach the loss";
  EXPECT_EQ((List{scales[2], scales[11], scales[8], scales[3]}), (List{0.5, 0.5, 1, 0}));
}

TEST(CpuRoute, TakesLogitsThatAreNotFinite) { expect_valid_routes_from_any_logits(*open_cpu(1)); }

TEST(CudaRoute, TakesLogitsThatAreNotFinite) {
  SNUG_NEEDS_CUDA();
  expect_valid_routes_from_any_logits(*cuda_for_tests().device);
}

}  // namespace

std::vector<OpCase> routing_cases() {
  return {
      route_case("one_token_one_expert", {1, 1, 1, 1, false}),
      route_case("mixtral", {3, 67, 8, 2, true}),
      route_case("odd_sizes", {4, 37, 5, 3, false}),
      route_case("every_expert", {2, 9, 3, 3, true}),
      route_case("one_expert_past_a_warp", {3, 21, 33, 5, true}),
      route_case("qwen3", {2, 35, 128, 8, false}),
      route_case("most_experts", {2, 17, kMostExperts, kMostExpertsPerToken, true}),
      route_case("ties", {3, 45, 12, 4, true}, Taste::tied),
      route_case("ties_within_a_lane", {1, 9, 130, 7, false}, Taste::tied),
      route_case("empty_expert", {2, 50, 4, 3, true}, Taste::never_the_second),
      route_case("all_on_one_expert", {2, 50, 4, 1, false}, Taste::always_the_last),
      route_case("many_sequences", {70, 3, 6, 2, true}),
      // More tokens than the most parts take at 32 each.
      route_case("long_parts", {3, 5501, 2, 1, false}),

      route_backward_case("one_token", {1, 1, 2, 1, false}),
      route_backward_case("renormalized", {3, 67, 8, 2, true}),
      route_backward_case("plain", {4, 37, 5, 3, false}),
      route_backward_case("one_choice_renormalized", {3, 12, 4, 1, true}),
      route_backward_case("one_expert_past_a_warp", {3, 7, 33, 5, false}),
      route_backward_case("most_experts", {2, 5, kMostExperts, kMostExpertsPerToken, true}),

      combine_case("one_pack", {1, 8, 1}, false),
      combine_case("two_blocks_a_row", {5, 1032, 2}, true),
      combine_case("five_rows", {37, 72, 5}, false),
      combine_case("most_rows", {3, 264, kMostExpertsPerToken}, true),

      experts_case("renormalized", {3, 23, 4, 2, true}, 24, 40, Taste::mixed),
      experts_case("plain_with_an_empty_expert", {3, 13, 5, 3, false}, 40, 24, Taste::never_the_second),
      experts_case("all_on_one", {2, 67, 3, 1, false}, 16, 16, Taste::always_the_last),
  };
}

}  // namespace snug::test
