#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/json.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "cli/profile_report.hpp"
#include "diagnosis/bench.hpp"
#include "job/explanation.hpp"
#include "job/preferences.hpp"
#include "runtime/host.hpp"

namespace snug {
namespace {

struct Speed {
  double step_seconds;  // the mean, so that slow steps count in full
  double tokens_per_s, slowest, fastest;
  double flops_per_s;
  std::optional<double> mfu;
  std::optional<double> wait_seconds;  // the mean over the ranks
};

Speed speed_of(const Job& job, const BenchResult& result) {
  const std::vector<double>& seconds = result.step_seconds;
  const auto tokens = static_cast<double>(job.tokens_per_step());
  const double mean = std::accumulate(seconds.begin(), seconds.end(), 0.0) / static_cast<double>(seconds.size());
  const auto [shortest, longest] = std::minmax_element(seconds.begin(), seconds.end());
  Speed speed{mean, tokens / mean, tokens / *longest, tokens / *shortest, result.flops_per_step / mean};
  if (result.device.peak_flops) speed.mfu = speed.flops_per_s / (*result.device.peak_flops * job.rank.count);
  if (const std::vector<double>& waits = result.wait_seconds; !waits.empty()) {
    speed.wait_seconds = std::accumulate(waits.begin(), waits.end(), 0.0) / static_cast<double>(waits.size());
  }
  return speed;
}

// All that decides the speed, with every "auto" resolved.
Fields settings_of(const Job& job, const BenchResult& result) {
  const Config& config = job.config;
  const ModelSizes& sizes = job.model->sizes();
  Fields settings = {
      {"family", job.model->family()},
      {"layers", sizes.layers},
      {"width", sizes.width},
      {"heads", sizes.heads},
      {"vocab", sizes.vocab},
      {"context", sizes.context},
      {"seq_len", config.data.seq_len},
      {"batch_size", config.train.batch_size},
      {"micro_batch", result.policy.micro_batch},
      {"device", result.device.is_cuda ? "cuda" : "cpu"},
      {"dtype", name_of(result.device.target.dtype)},
      {"threads", job.threads},
      {"recompute", describe_recompute(result.policy)},
      {"offload", describe_offload(result.policy)},
      {"wave", result.policy.wave},
      {"prefetch", result.policy.prefetch},
      {"optimizer", std::array{"adamw", "adafactor", "muon"}.at(static_cast<size_t>(config.optimizer.name))},
      {"clip", config.optimizer.clip},
      {"vocab_rows", result.policy.vocab_rows}};
  const ModelDetails details = job.model->details();
  settings["head_size"] = details.head_size;
  settings["inner"] = details.inner;
  settings["tied_head"] = details.tied_head;
  if (details.kv_heads) settings["kv_heads"] = *details.kv_heads;
  if (details.experts) {
    settings["experts"] = *details.experts;
    settings["experts_per_token"] = *details.experts_per_token;
  }
  if (config.model.lora_rank > 0) settings["lora_rank"] = config.model.lora_rank;
  if (job.trains_in_fp8()) settings["matmul_dtype"] = "fp8";
  if (job.nf4) settings["frozen_dtype"] = "nf4";
  if (config.optimizer.state == OptimizerState::compact) settings["state"] = "compact";
  if (result.policy.mlp_tiles > 1) settings["mlp_tiles"] = result.policy.mlp_tiles;
  if (!config.model.lora_targets.empty()) settings["lora_targets"] = config.model.lora_targets;
  if (config.optimizer.sam_rho > 0) settings["sam_fraction"] = config.optimizer.sam_fraction;
  if (result.device.is_cuda) settings["kernels"] = result.kernels;
  if (job.rank.has_collectives) {
    settings["shard"] = name_of(result.policy.shard);
    settings["split_vocab"] = config.parallel.vocab;
  }
  if (result.policy.keeps_rounded_weights) settings["host_bf16_weights"] = true;
  if (config.debug.poison) settings["poison"] = true;
  return settings;
}

void print_json(const Job& job, const BenchResult& result) {
  const Speed speed = speed_of(job, result);
  const std::optional<double> estimate = result.estimated_seconds;
  const auto tokens = static_cast<double>(job.tokens_per_step());
  Fields object = {{"tokens_per_s", speed.tokens_per_s},
                   {"tokens_per_s_min", speed.slowest},
                   {"tokens_per_s_max", speed.fastest},
                   {"step_ms", 1000 * speed.step_seconds},
                   {"estimated_step_s", estimate ? Fields(*estimate) : Fields()},
                   {"estimated_tokens_per_s", estimate ? Fields(tokens / *estimate) : Fields()},
                   {"steps", result.step_seconds.size()},
                   {"flops_per_s", speed.flops_per_s},
                   {"mfu", speed.mfu ? Fields(*speed.mfu) : Fields()},
                   {"device", result.device.name},
                   {"ranks", job.rank.count},
                   {"tokens_per_s_per_rank", speed.tokens_per_s / job.rank.count},
                   {"collective_wait_ms", speed.wait_seconds ? Fields(1000 * *speed.wait_seconds) : Fields()},
                   {"wire_bytes", result.wire_bytes},
                   {"parameters", result.parameters},
                   {"device_bytes", result.device_bytes},
                   {"host_bytes", result.host_bytes},
                   {"driver_bytes", result.driver_bytes ? Fields(*result.driver_bytes) : Fields()},
                   {"peak_resident_bytes", peak_resident_bytes()},
                   {"settings", settings_of(job, result)}};
  if (result.profile) object["profile"] = profile_json(*result.profile);
  fmt::print("{}\n", object.dump());
}

void print_ranks(const Job& job, const BenchResult& result, const Speed& speed) {
  fmt::print("ranks      {}, each at {} tokens/s and sending {} a step\n", job.rank.count,
             format_count(std::llround(speed.tokens_per_s / job.rank.count)), format_bytes(result.wire_bytes));
  if (!speed.wait_seconds) return fmt::print("waiting    not measured: this device gives no times\n");
  // The rank that waits the least is the one that the others wait for.
  const std::vector<double>& waits = result.wait_seconds;
  const auto [least, most] = std::minmax_element(waits.begin(), waits.end());
  fmt::print(
      "waiting    {:.1f} ms a step on collectives ({:.1f}%); from {:.1f} ms on rank {} to {:.1f} ms on rank {}\n",
      1000 * *speed.wait_seconds, 100 * *speed.wait_seconds / speed.step_seconds, 1000 * *least, least - waits.begin(),
      1000 * *most, most - waits.begin());
}

void print_table(const Job& job, const BenchResult& result) {
  const Speed speed = speed_of(job, result);
  const auto whole = [](double value) { return format_count(std::llround(value)); };
  fmt::print("tokens/s   {}  (from {} to {} over {} steps, after {} to warm up)\n", whole(speed.tokens_per_s),
             whole(speed.slowest), whole(speed.fastest), result.step_seconds.size(), kBenchWarmupSteps);
  if (job.rank.has_collectives) print_ranks(job, result, speed);
  fmt::print("step       {:.1f} ms: forward, backward, clipping and update\n", 1000 * speed.step_seconds);
  const std::string rates = describe_rates(result.device, result.rates);
  if (const std::optional<double> estimate = result.estimated_seconds) {
    fmt::print("estimate   {:.1f} ms {}: {:.2f} times the measured step\n", 1000 * *estimate, rates,
               *estimate / speed.step_seconds);
  } else {
    fmt::print("estimate   none: {}\n", rates);
  }
  fmt::print("MFU        {}  ({:.3g} TFLOP/s in the model's matmuls)\n",
             speed.mfu ? fmt::format("{:.1f}%", 100 * *speed.mfu) : "unknown peak", speed.flops_per_s / 1e12);
  fmt::print("memory     {} on the device, {} on the host; the process peaked at {} resident\n",
             format_bytes(result.device_bytes), format_bytes(result.host_bytes), format_bytes(peak_resident_bytes()));
  if (result.driver_bytes)
    fmt::print("           the driver counts {} on the card\n", format_bytes(*result.driver_bytes));
  fmt::print("device     {} ({})\nsettings  ", result.device.name, result.device.details);
  const Fields settings = settings_of(job, result);
  for (const auto& [key, value] : settings.items()) {
    fmt::print(" {}={}", key, value.dump());
  }
  fmt::print("\n");
  if (result.profile) print_profile(*result.profile);
}

}  // namespace

void bench_command(const World& world, const ConfigArguments& config, const BenchArguments& arguments) {
  Job job(config.load(), world, Job::Use::sizes_only);
  size_for_pairs(job);
  const BenchResult result = bench(job, arguments.steps, arguments.profile);
  if (!world.is_first()) return;
  arguments.json ? print_json(job, result) : print_table(job, result);
}

}  // namespace snug
