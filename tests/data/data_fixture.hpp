#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

#include "data/dataset.hpp"
#include "tests/support/temp_folder.hpp"

namespace snug::test {

using Ids = std::vector<int32_t>;

struct Served {
  Ids tokens, targets, first_visible;
  bool operator==(const Served&) const = default;
};

// Loads files from a folder of its own, in order and with the byte tokenizer.
class DataFixture : public testing::Test {
 protected:
  DataFixture() {
    setenv("SNUG_CACHE", cache_.path().c_str(), 1);
    config_.data.seq_len = 1;
    config_.data.shuffle = false;
  }

  Dataset load(const std::vector<fs::path>& names, Parts which = Parts::both) {
    config_.data.train.clear();
    for (const fs::path& name : names) config_.data.train.push_back(folder_ / name);
    return load_dataset(config_, tokenizer_.get(), vocab_, 2, which);
  }

  Batches open(const std::vector<fs::path>& names) { return load(names).train.value(); }
  Batches open(const fs::path& name, std::string_view content) { return open({folder_.write(name, content)}); }

  static Served serve(const Batches& batches, int64_t first, int64_t count) {
    Batch batch = batches.batch({first, count});
    return {batch[kTokens], batch[kTargets], batch[kFirstVisible]};
  }
  Served epoch_of(const Batches& batches) const { return serve(batches, 0, batches.sequences()); }

  // All tokens of a text that was loaded with a seq_len of 1.
  Ids all_of(const Batches& batches) const {
    Served served = epoch_of(batches);
    served.tokens.push_back(served.targets.back());
    return served.tokens;
  }

  Ids read(const fs::path& name, std::string_view content) { return all_of(open(name, content)); }

  TempFolder folder_, cache_;
  Config config_;
  std::unique_ptr<Tokenizer> tokenizer_ = byte_tokenizer();
  int64_t vocab_ = 50257;
};

}  // namespace snug::test
