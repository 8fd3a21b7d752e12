// One function a command. Each prints its result on standard output, from the first rank, or throws an Error.
#pragma once

#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "config/config.hpp"
#include "generation/sample.hpp"
#include "runtime/world.hpp"

namespace snug {

// Fails if anything that was printed so far is lost.
inline void flush_results() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) run_failed("could not write to standard output.");
}

struct ConfigArguments {
  std::string file;
  std::vector<Assignment> overrides;  // each --set and --unset, in their order

  Config load() const { return load_config(file, overrides); }
};

ExitStatus train_command(const World& world, const ConfigArguments& config, bool allows_changes);

struct BenchArguments {
  int64_t steps = 10;
  bool profile = false;
  bool json = false;
};
void bench_command(const World& world, const ConfigArguments& config, const BenchArguments& arguments);

struct PlanArguments {
  bool json = false;
  std::optional<std::string> html, gpu;
  std::optional<int> ranks, ranks_per_node;
};
void plan_command(const World& world, const ConfigArguments& config, const PlanArguments& arguments);

struct DataArguments {
  int64_t rows = 3;
  bool json = false;
};
void data_command(const World& world, const ConfigArguments& config, const DataArguments& arguments);

void eval_command(const World& world, const ConfigArguments& config, bool json);

// The config's file may be empty.
void doctor_command(const World& world, const ConfigArguments& config, bool json);

void sample_command(const World& world, const SampleRequest& request);

struct TokenizeArguments {
  std::string tokenizer, out, column;
  std::vector<std::string> inputs;
  int64_t shard_tokens = INT32_MAX;  // the most that a shard's header can count
};
void tokenize_command(const World& world, const TokenizeArguments& arguments);

}  // namespace snug
