// expert_layer cpu|cuda [SEQUENCES [LENGTH [WIDTH]]]: a layer of 8 experts with top 2, forward and backward, beside a
// dense SwiGLU layer with the same active FLOPs. An expert is twice as wide as the model.
#include <fmt/format.h>

#include <map>
#include <string>

#include "base/error.hpp"
#include "graph/experts.hpp"
#include "graph/layers.hpp"
#include "tests/benchmarks/loaded_layer.hpp"
#include "tests/benchmarks/program.hpp"
#include "tests/benchmarks/race.hpp"

namespace snug {
namespace {

constexpr int64_t kExperts = 8;
constexpr int64_t kTopK = 2;
constexpr Init kWeights = normal(0.02F);

Tensor dense_layer(const Scope& scope, const Tensor& x, const Tensor& residual) {
  const int64_t inner = kTopK * 2 * x.columns;
  const Tensor wide = joined_linear(scope, x, {{"gate_proj", inner}, {"up_proj", inner}}, {kWeights, false});
  return linear(scope / "down_proj", swiglu(scope / "act", wide), x.columns, {kWeights, false, false, residual});
}

Tensor expert_layer(const Scope& scope, const Tensor& x, const Tensor& residual) {
  ExpertLayers layers(scope.recorder(), {1, kExperts, kTopK, 2 * x.columns, true, 0.01F, kWeights});
  const Tensor out = layers(scope, x, residual);
  layers.balancing_loss(scope);
  return out;
}

LoadedLayer load(Device& device, const RecordSettings& settings, int64_t width, decltype(&dense_layer) layer) {
  return {device, settings, [=](Recorder& recorder) {
            const Tensor x = recorder.activation("x", recorder.tokens().rows, width);
            const Tensor residual = recorder.activation("residual", x.rows, width);
            return std::vector{x, residual, recorder.first_gradient(layer(Scope(recorder, "layer"), x, residual))};
          }};
}

void run_passes(Device& device, LoadedLayer& layer, int passes) {
  for (int pass = 0; pass < passes; ++pass) {
    for (const Op& op : layer.ops()) layer.enqueue(op);
  }
  device.synchronize();
}

// Each op is timed alone, so on a card its launch counts too.
void print_ops(Device& device, LoadedLayer& layer, const char* title) {
  std::map<std::string_view, double> seconds;
  for (const Op& op : layer.ops()) {
    seconds[name_of(op)] += seconds_of([&] {
      layer.enqueue(op);
      device.synchronize();
    });
  }
  fmt::print("\n{}, one pass\n", title);
  for (const auto& [name, took] : seconds) fmt::print("  {:<20} {:>10.3f} ms\n", name, took * 1e3);
}

void run(const std::vector<std::string>& words) {
  const std::unique_ptr<Device> device = open_named_device(words.empty() ? "" : words[0]);
  const bool is_cuda = device->info().is_cuda;
  const auto size = [&](size_t index, int64_t usual) {
    return index < words.size() ? std::stoll(words[index]) : usual;
  };
  const RecordSettings settings{is_cuda ? DType::bf16 : DType::f32, size(1, is_cuda ? 16 : 2), size(2, 1024)};
  const int64_t width = size(3, 1024);
  if (settings.sequences < 1 || settings.length < 1 || width < 8 || width % 8 != 0) {
    bad_input("SEQUENCES and LENGTH must be 1 or more, and WIDTH a multiple of 8");
  }

  LoadedLayer dense = load(*device, settings, width, dense_layer);
  LoadedLayer experts = load(*device, settings, width, expert_layer);
  const int passes = is_cuda ? 10 : 1;  // on a card, one is over in milliseconds
  // Three matrices an expert, each in one matmul forward and two backward.
  const auto active_weights = static_cast<double>(kTopK * 3 * 2 * width * width);
  const double flops = 6 * active_weights * static_cast<double>(passes * settings.sequences * settings.length);
  std::vector<Contender> contenders{{"dense", flops, [&] { run_passes(*device, dense, passes); }},
                                    {"experts", flops, [&] { run_passes(*device, experts, passes); }}};
  fmt::print("{} x {} tokens, width {}, {} experts of width {}, top {}; {}, {}\n", settings.sequences, settings.length,
             width, kExperts, 2 * width, kTopK, device->info().name, device->info().details);
  race(contenders);

  for (const Contender& contender : contenders) {
    const auto [least, most] = std::minmax_element(contender.rates.begin(), contender.rates.end());
    fmt::print("{:<8} {:>10.1f} GFLOP/s ({:.1f} to {:.1f})\n", contender.name, median(contender.rates) / 1e9,
               *least / 1e9, *most / 1e9);
  }
  const std::vector<double> ratios = contenders[1].ratios_to(contenders[0]);
  const auto [least, most] = std::minmax_element(ratios.begin(), ratios.end());
  fmt::print(
      "The experts reach {:.0f}% of the dense layer ({:.0f} to {:.0f}). Medians of {} rounds; the target is 85%.\n",
      100 * median(ratios), 100 * *least, 100 * *most, kRounds);
  print_ops(*device, dense, "dense");
  print_ops(*device, experts, "experts");
}

}  // namespace
}  // namespace snug

int main(int argc, char** argv) {
  return snug::run_program("expert_layer", "cpu|cuda [SEQUENCES [LENGTH [WIDTH]]]", argc, argv, snug::run);
}
