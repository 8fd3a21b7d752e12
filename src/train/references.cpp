#include "train/references.hpp"

#include <bit>
#include <cmath>
#include <limits>

#include "base/build_fingerprint.hpp"
#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/log.hpp"
#include "base/progress_bar.hpp"
#include "data/token_cache.hpp"
#include "objectives/dpo.hpp"
#include "train/shared_read.hpp"

namespace snug {
namespace {

constexpr int64_t kBatchesInAnEntry = 32;  // of the cache. A run that is stopped loses no more work than that
constexpr int64_t kAnyWord = std::numeric_limits<int32_t>::max();

// The log-ratio of each pair of the batches, in their order.
std::vector<float> log_ratios_of(const Job& job, Engine& engine, const Batches& data, std::span<const Range> batches,
                                 const std::function<void(const Range&)>& after_batch) {
  std::vector<float> values;
  for (const Range& pairs : batches) {
    job.world.in_step([&] {
      Batch batch;
      read_on_all_ranks(job.world, [&] { batch = own_pairs(job, engine.plan().batch, data, pairs); });
      engine.evaluate(batch);
    });
    for (const double value : engine.metric(kLogRatios).first(pairs.count)) values.push_back(static_cast<float>(value));
    after_batch(pairs);
  }
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    run_failed(
        "the reference model's log-probabilities are not finite. Check its weights with `snug eval` on some text.");
  }
  return values;
}

// Covers the weights and all that decides how their results round, but nothing that only the updates depend on.
uint64_t key_of(const Job& job, RunRecord record) {
  std::erase_if(record.maths, [](const auto& setting) {
    const std::string& key = setting.first;
    return key.starts_with("optimizer.") || key == "train.dpo_beta" || key == "train.steps" || key == "train.epochs";
  });
  record.step = record.updates = record.sequences = record.skipped = 0;
  record.final_dtype.reset();
  return fingerprint(fmt::format("references {} {} {} {}", record.to_json(), job.shape().sequences, job.shape().length,
                                 fingerprint_of_build()));
}

class ReferenceCache {
 public:
  ReferenceCache(const Job& job, Engine& engine, uint64_t key, const std::function<void()>& load_start,
                 const std::function<bool()>& is_out_of_time)
      : job_(job), engine_(engine), key_(key), load_start_(load_start), is_out_of_time_(is_out_of_time) {}

  // Of the pairs in `count` batches. It passes over each batch whose pairs have all come before.
  bool set_references(Batches& data, int64_t count, const std::function<Range(int64_t)>& batch_at) {
    const int64_t most =
        count == 0 ? 0 : std::min(data.examples(), batch_at(count - 1).first + batch_at(count - 1).count);
    ProgressBar progress("reference log-probabilities", most, "pairs");
    std::vector<float> references(data.examples());
    std::vector<bool> has_come(data.examples());
    int64_t distinct = 0, done = 0;
    for (int64_t next = 0; next < count && distinct < data.examples();) {
      std::vector<Range> batches;
      std::vector<int64_t> examples;  // of their pairs; -1 - the example where it has come before
      for (; next < count && distinct < data.examples() && std::ssize(batches) < kBatchesInAnEntry; ++next) {
        const Range pairs = batch_at(next);
        const int64_t before = distinct;
        for (int64_t index = pairs.first; index < pairs.first + pairs.count; ++index) {
          const int64_t example = data.example_at(index);
          examples.push_back(has_come[example] ? -1 - example : example);
          distinct += has_come[example] ? 0 : 1;
          has_come[example] = true;
        }
        distinct > before ? batches.push_back(pairs) : examples.resize(examples.size() - pairs.count);
      }
      if (batches.empty()) break;
      const uint64_t key = entry_key(data, batches, examples);
      std::vector<float> values(examples.size());
      if (!find(key, values)) {
        if (has_start_ && is_out_of_time_()) return false;
        if (!std::exchange(has_start_, true)) load_start_();
        values = log_ratios_of(job_, engine_, data, batches,
                               [&](const Range& pairs) { progress.show(std::min(most, done += pairs.count)); });
        store(key, values);
      }
      done = distinct;
      for (size_t at = 0; at < examples.size(); ++at) {
        if (examples[at] >= 0) references[examples[at]] = values[at];
      }
    }
    data.set_references(std::move(references));
    return true;
  }

  bool has_computed() const { return has_start_; }

 private:
  uint64_t entry_key(const Batches& data, std::span<const Range> batches, std::span<const int64_t> examples) const {
    const uint64_t of_batches =
        fingerprint(batches.data(), std::ssize(std::as_bytes(batches)), key_ ^ data.fingerprint());
    return fingerprint(examples.data(), std::ssize(std::as_bytes(examples)), of_batches);
  }

  // Only the first rank's cache counts, as other nodes may have other ones.
  bool find(uint64_t key, std::vector<float>& values) const {
    const std::optional<TokenArray> entry = job_.world.is_first() ? find_cached_tokens(key, kAnyWord) : std::nullopt;
    const bool is_found = entry && entry->count == std::ssize(values);
    if (job_.world.sum(is_found ? 1 : 0) == 0) return false;
    std::vector<int32_t> words(values.size());
    if (is_found) entry->read(0, words);
    std::ranges::transform(words, values.begin(), [](int32_t word) { return std::bit_cast<float>(word); });
    job_.world.broadcast(values);
    return true;
  }

  void store(uint64_t key, const std::vector<float>& values) const {
    if (!job_.world.is_first()) return;
    std::vector<int32_t> words(values.size());
    std::ranges::transform(values, words.begin(), [](float value) { return std::bit_cast<int32_t>(value); });
    cached_tokens(key, kAnyWord, [&](const TokenSink& sink) { sink(words); });
  }

  const Job& job_;
  Engine& engine_;
  uint64_t key_;
  const std::function<void()>& load_start_;
  const std::function<bool()>& is_out_of_time_;
  bool has_start_ = false;  // whether the engine holds the starting weights
};

}  // namespace

Batch own_pairs(const Job& job, const BatchLayout& layout, const Batches& data, const Range& pairs) {
  return pair_batch(data, pairs, {layout.length, job.rank.index, job.rank.count, layout.sequences});
}

int64_t pairs_to_evaluate(const Config& config, const Batches& val) {
  int64_t pairs = 0;
  for (int64_t room = config.train.eval_tokens; pairs < val.examples() && (room -= places_of(val, {pairs, 1})) >= 0;)
    ++pairs;
  return std::max<int64_t>(pairs, 1);
}

std::vector<Range> validation_batches(const Job& job, const Batches& val) {
  return batches_that_fit(val, pairs_to_evaluate(job.config, val), job.config.train.batch_size, job.shape());
}

void set_references(const Job& job, Engine& engine, Batches& val) {
  ProgressBar progress("reference log-probabilities", pairs_to_evaluate(job.config, val), "pairs");
  const std::vector<float> values =
      log_ratios_of(job, engine, val, validation_batches(job, val),
                    [&](const Range& pairs) { progress.show(pairs.first + pairs.count); });
  std::vector<float> references(val.examples());
  for (int64_t index = 0; index < std::ssize(values); ++index) references[val.example_at(index)] = values[index];
  val.set_references(std::move(references));
}

bool set_references(const Job& job, Engine& engine, Dataset& data, const PairSteps& steps, const RunRecord& record,
                    const std::function<void()>& load_start, const std::function<bool()>& is_out_of_time) {
  const Stopwatch stopwatch;
  ReferenceCache cache(job, engine, key_of(job, record), load_start, is_out_of_time);
  if (!cache.set_references(data.train.value(), steps.count(), [&](int64_t step) { return steps[step]; })) return false;
  if (data.val) {
    const std::vector<Range> batches = validation_batches(job, *data.val);
    if (!cache.set_references(*data.val, std::ssize(batches), [&](int64_t at) { return batches[at]; })) return false;
  }
  log::info("DPO: the reference's log-probabilities {}",
            cache.has_computed() ? "took " + format_duration(stopwatch.seconds()) : "are from the cache");
  return true;
}

}  // namespace snug
