#pragma once

#include <memory>
#include <optional>

#include "config/config.hpp"
#include "data/pair_batches.hpp"
#include "data/tokenizer/tokenizer.hpp"
#include "models/model.hpp"
#include "objectives/objective.hpp"
#include "plan/request.hpp"
#include "runtime/world.hpp"
#include "store/model_folder.hpp"

namespace snug {

// How much a plan can generate.
struct GenerationSizes {
  int64_t capacity;           // the most tokens of a prompt and its answer
  int64_t chunk;              // a prompt is taken in pieces of this many tokens
  bool is_from_bf16 = false;  // the model's files hold its matrices in bf16, and nothing trains them
};

// What a config asks for, checked against the model. Constructing a Job downloads a hub model into the cache, but reads
// no data and no weights, and needs no device.
struct Job {
  // Every rank constructs its Job at the same point.
  // Of a hub model, `sizes_only` (to plan or to time) fetches only config.json, and `data_only` fetches no weights.
  // `generation` fetches none either, so that its caller can refuse a job first.
  enum class Use { real, evaluation, generation, data_only, sizes_only };
  Job(Config loaded, const World& ranks, Use use = Use::real);

  Graph record(DType dtype, int64_t sequences, std::optional<int64_t> length = std::nullopt,
               Mode mode = Mode::training) const;
  // The request refers to this job, which must outlive it. `change` can ask what other settings would take.
  Request request(const Target& target, const std::function<void(RecordSettings&)>& change = {}) const;

  // The sequences of a step, over all ranks. They are as the config says, unless pairs are packed into them.
  StepShape shape() const {
    return pair_shape.value_or(StepShape{config.data.seq_len, config.train.batch_size, ascent_examples()});
  }
  int64_t tokens_per_step() const { return shape().sequences * shape().length; }
  // How many of a step's first sequences, or pairs, take the ascent of sharpness-aware minimization; 0 without it.
  int64_t ascent_examples() const;
  int64_t ascent_sequences() const { return shape().ascent_sequences; }
  bool trains() const { return purpose == Purpose::train || purpose == Purpose::train_and_evaluate; }
  // Evaluation never uses FP8, so the validation loss is that of the exported model.
  bool trains_in_fp8() const { return config.train.matmul_dtype && trains(); }
  // What config.json says of its weights, or for a hub model that goes by its sizes, what is usual.
  std::string stored_dtype() const;
  int64_t parameter_count() const { return record(DType::f32, 1).parameter_count(); }

  Config config;
  const World& world;
  // These match `world`, unless `snug plan` is planning for another number of ranks.
  Rank rank;
  int ranks_per_node;
  int threads;
  std::optional<ModelFolder> folder;
  std::unique_ptr<Tokenizer> tokenizer;  // null if there is none that snug can run
  std::unique_ptr<Model> model;
  std::unique_ptr<Objective> objective;
  std::unique_ptr<Optimizer> optimizer;
  std::optional<AdapterConfig> start_adapters;  // the adapters in model.from, if the job continues to train them
  std::optional<Nf4Settings> nf4;               // of the frozen matrices
  bool has_disk = false;                        // whether memory.disk is given, and is a disk
  // Set these before the job is planned.
  Lora lora;                             // its trainable token rows depend on the data
  bool packed = false;                   // whether a sequence may hold several rows of the data
  float target_share = 1;                // of the data's tokens; see Dataset::target_share
  std::vector<int32_t> ends_of_replies;  // the tokens with which the data teaches the model to end its turn
  std::optional<GenerationSizes> generation;
  std::optional<StepShape> pair_shape;  // under DPO
  Purpose purpose = config.data.val.empty() && !config.data.val_fraction ? Purpose::train : Purpose::train_and_evaluate;

 private:
  RecordSettings record_settings(DType dtype, int64_t sequences, Mode mode) const;
  Graph record(const RecordSettings& settings) const;
};

// The tokenizer that data.tokenizer names, or else the folder's. Null if there is none that snug can run.
std::unique_ptr<Tokenizer> find_tokenizer(const Config& config, const std::optional<ModelFolder>& folder);

}  // namespace snug
