// From the [data] section of a config to batches.
#pragma once

#include <cstdint>
#include <optional>

#include "config/config.hpp"
#include "data/batches.hpp"
#include "data/data_files.hpp"
#include "data/tokenizer/tokenizer.hpp"

namespace snug {

enum class Parts { train, val, both };

struct Dataset {
  DataFiles files;
  std::optional<Batches> train;
  std::optional<Batches> val;  // never shuffled

  // Whether the objective is DPO. Then all files hold pairs.
  bool has_pairs() const { return (train && train->has_pairs()) || (val && val->has_pairs()); }
  // Whether the plan needs `first_visible`. A plan that has it can run both splits, packed or not.
  bool is_packed() const { return (train && train->is_packed()) || (val && val->is_packed()); }
  // The share of a batch's tokens that have a target, in training if there is data for that. It is rounded to eighths,
  // so that similar data shares its tuned kernels.
  float target_share() const;
};

// Tokenizes whatever is not cached, and rejects data that a model with `vocab` ids could not train on. `tokenizer` may
// be null, since token files need none. Without held-out data in the config, `val` is empty, which is bad input for
// Parts::val. Parts::val reads data.train only to split off data.val_fraction.
Dataset load_dataset(const Config& config, const Tokenizer* tokenizer, int64_t vocab, int threads, Parts which);

}  // namespace snug
