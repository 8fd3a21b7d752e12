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

  // Whether the plan needs `first_visible`. Both parts can be served with it, and without it only if this is false.
  bool is_packed() const { return (train && train->is_packed()) || (val && val->is_packed()); }
};

// Tokenizes what the cache lacks, and refuses whatever a model with `vocab` ids could not train on. Token files need no
// tokenizer, so it may be null. A config without held-out data gives no `val`, which is bad input for Parts::val.
// Parts::val reads data.train only to cut data.val_fraction from it.
Dataset load_dataset(const Config& config, const Tokenizer* tokenizer, int64_t vocab, int threads, Parts which);

}  // namespace snug
