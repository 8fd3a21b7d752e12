#include "job/job.hpp"

#include <cmath>

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "job/disk_space.hpp"
#include "job/kernel_choice.hpp"
#include "job/lora.hpp"
#include "job/nf4.hpp"
#include "job/ranks.hpp"
#include "job/tokenizer_match.hpp"
#include "models/family.hpp"
#include "models/hf_config.hpp"
#include "objectives/next_token.hpp"
#include "optim/optimizers.hpp"
#include "runtime/cpu_device.hpp"
#include "runtime/watchdog.hpp"
#include "store/hub.hpp"

namespace snug {
namespace {

ModelSizes given_sizes(const Config& config, const Tokenizer* tokenizer) {
  const ModelConfig& model = config.model;
  if (!model.vocab && tokenizer == nullptr) {
    bad_input("{} is missing. Give it, or a data.tokenizer (such as \"bytes\") to take it from.",
              config.blame("model.vocab"));
  }
  return {*model.layers, *model.width, *model.heads, model.vocab ? *model.vocab : tokenizer->vocab(),
          model.context.value_or(config.data.seq_len)};
}

// Sizes may stand beside model.from, so that the config of a run from scratch can evaluate its result.
void require_given_settings(const Config& config, const Model& model) {
  const auto require_known = [&](const char* key, bool applies) {
    if (applies || !config.settings->is_given(key)) return;
    bad_input("{}: this {} model has no such setting ({}). Remove it, as with --unset {}.", config.blame(key),
              model.family(), config.blame(config.model.from ? "model.from" : "model.family"), key);
  };
  const auto require = [&]<class T>(const char* key, const std::optional<T>& given,
                                    std::type_identity_t<std::optional<T>> actual) {
    require_known(key, actual.has_value());
    if (!given || given == actual) return;
    bad_input("{}: the model that you start from has {} ({}). Remove one of the two, as with --unset {}.",
              config.blame(key), *actual, config.blame("model.from"), key);
  };
  const ModelConfig& given = config.model;
  const ModelSizes& sizes = model.sizes();
  const ModelDetails details = model.details();
  require("model.family", given.family, std::string(model.family()));
  require("model.layers", given.layers, sizes.layers);
  require("model.width", given.width, sizes.width);
  require("model.heads", given.heads, sizes.heads);
  require("model.vocab", given.vocab, sizes.vocab);
  require("model.context", given.context, sizes.context);
  require("model.kv_heads", given.kv_heads, details.kv_heads);
  require("model.inner", given.inner, details.inner);
  require("model.tied_head", given.tied_head, details.tied_head);
  require("model.experts", given.experts, details.experts);
  require("model.experts_per_token", given.experts_per_token, details.experts_per_token);
  require_known("model.router_aux_loss_coef", details.experts.has_value());
}

// Whether the config gives all sizes of a hub model. Then the model can be planned and timed without the network, and
// before its licence is accepted.
bool spells_out_hub_model(const ModelConfig& model, const Family& family) {
  if (family.needs_config_json) return false;
  std::error_code unreadable;
  return model.from && !fs::exists(model.from->path, unreadable) && model.family && model.layers && model.width &&
         model.heads && model.vocab && model.kv_heads && model.inner && model.tied_head &&
         (!family.has_experts || (model.experts && model.experts_per_token));
}

// A prompt has at most a token for each byte. So a plan needs no tokenizer, and is the same with one.
GenerationSizes sizes_for_samples(const Config& config, const ModelSizes& sizes) {
  constexpr int64_t kTemplateTokens = 512, kChunk = 128;
  const int64_t longest = std::ssize(std::ranges::max(config.train.sample_prompts, {}, &std::string::size));
  return {std::min(sizes.context, longest + kTemplateTokens + config.train.sample_tokens),
          std::min(kChunk, config.data.seq_len)};
}

}  // namespace

std::unique_ptr<Tokenizer> find_tokenizer(const Config& config, const std::optional<ModelFolder>& folder) {
  if (const auto& named = config.data.tokenizer) {
    if (named->name == "bytes") return byte_tokenizer();
    auto tokenizer = load_tokenizer(resolve_location(named->name, named->path, Wanted::tokenizer));
    if (!tokenizer) bad_input("{}: there is no tokenizer.json there.", config.blame("data.tokenizer"));
    return tokenizer;
  }
  try {
    return folder ? load_tokenizer(folder->tokenizer_folder()) : nullptr;
  } catch (const Error& refusal) {
    log::warn("{} So only token files can be read.", refusal.what());
    return nullptr;
  }
}

Job::Job(Config loaded, const World& ranks, Use use)
    : config(std::move(loaded)),
      world(ranks),
      rank{world.rank(), world.size(), world.size() > 1 || config.debug.collectives},
      ranks_per_node(world.local_size()),
      objective(std::make_unique<NextToken>()),
      optimizer(make_optimizer(config.optimizer, config.train.seed)) {
  if (Watchdog* watchdog = world.watchdog()) watchdog->set_timeout(config.parallel.timeout_s);
  require_same_settings(world, config);
  threads = config.train.threads ? static_cast<int>(*config.train.threads) : share_threads(world);

  const Family& family = given_family(config);  // refuses a misspelt name before any download
  if (use == Use::sizes_only && spells_out_hub_model(config.model, family)) {
    log::info("going by the config's sizes, which `snug train` checks against {}", config.model.from->name);
  } else if (const auto& from = config.model.from) {
    const Wanted wanted = use == Use::sizes_only                                  ? Wanted::config
                          : config.model.reads_weights() && use < Use::generation ? Wanted::model
                                                                                  : Wanted::without_weights;
    folder = open_model(from->name, from->path, wanted);
  }
  if (use != Use::sizes_only || (!folder && !config.model.vocab)) tokenizer = find_tokenizer(config, folder);
  if (use != Use::sizes_only && config.data.tokenizer && config.model.reads_weights()) {
    require_same_tokens(config, *tokenizer, *folder);
  }
  model =
      folder ? model_from_json(folder->config_text(), folder->config_path().string(), config.model.router_aux_loss_coef)
             : model_from_sizes(config, given_sizes(config, tokenizer.get()));
  require_given_settings(config, *model);
  require_same(world,
               {{"the model's config.json", format_fingerprint(fingerprint(model->config_json(DType::f32, {})))}});
  if (use != Use::data_only) {
    choose_adapters(*this, use == Use::generation ? Use::evaluation : use);
    choose_nf4(*this, use == Use::generation ? Use::evaluation : use);
    has_disk = is_disk_usable(*this);
  }
  if (config.data.seq_len > model->sizes().context) {
    bad_input("{}: the model has a context of {} positions. Set seq_len to that or less.", config.blame("data.seq_len"),
              model->sizes().context);
  }
  if (!config.train.sample_prompts.empty()) generation = sizes_for_samples(config, model->sizes());
  if (const double lr = config.optimizer.lr;
      config.optimizer.name == OptimizerName::adafactor && lr > 0 && lr <= 1e-3) {
    log::warn(
        "{}: that is the size of an AdamW rate. Adafactor's is relative to the size of each tensor, so a weight "
        "near 0.02 moves 50 times less. Its default is 0.01.",
        config.blame("optimizer.lr"));
  }
}

RecordSettings Job::record_settings(DType dtype, int64_t sequences, Mode mode) const {
  if (is_generation(mode)) {
    return {.dtype = dtype,
            .sequences = sequences,
            .length = mode == Mode::prefill ? generation.value().chunk : 1,
            .lora = lora,
            .mode = mode,
            .cache_length = generation.value().capacity,
            .nf4 = nf4,
            .bf16_matrices = dtype == DType::f32 && generation.value().is_from_bf16};
  }
  return {.dtype = dtype,
          .sequences = sequences,
          .length = shape().length,
          .vocab_rows = config.kernels.vocab_rows.value_or(kUsualVocabRows),
          .packed = packed,
          .target_share = target_share,
          .lora = lora,
          .mode = mode,
          .fp8 = mode == Mode::training && trains_in_fp8(),
          .nf4 = nf4};
}

Graph Job::record(const RecordSettings& settings) const {
  Recorder recorder(settings);
  const ModelOutput output = model->record(recorder);
  // Prefill only fills the caches. A prompt's last token is decoded, like the tokens after it.
  if (settings.mode == Mode::decode) record_logits(output);
  if (!recorder.generates()) objective->record(output);
  return recorder.finish();
}

Graph Job::record(DType dtype, int64_t sequences, std::optional<int64_t> length, Mode mode) const {
  RecordSettings settings = record_settings(dtype, sequences, mode);
  settings.length = length.value_or(settings.length);
  return record(settings);
}

std::string Job::stored_dtype() const {
  if (!folder) return "bfloat16";
  const HfConfig file(Json::parse(folder->config_text()), folder->config_path().string());
  return file.text("dtype", file.text("torch_dtype", ""));
}

int64_t Job::ascent_examples() const {
  if (config.optimizer.sam_rho == 0) return 0;
  constexpr double kBelowRounding = 1 - 1e-12;  // 0.07 * 100 is a little over 7
  const double share = config.optimizer.sam_fraction * static_cast<double>(config.train.batch_size);
  return static_cast<int64_t>(std::ceil(share * kBelowRounding));
}

Request Job::request(const Target& target, const std::function<void(RecordSettings&)>& change) const {
  std::optional<Ascent> ascent;
  if (ascent_sequences() > 0) ascent = {config.optimizer.sam_rho, ceil_div(ascent_sequences(), rank.count)};
  const auto record_for_target = [this, change, dtype = target.dtype](Mode mode, int64_t sequences,
                                                                      int64_t vocab_rows) {
    RecordSettings settings = record_settings(dtype, sequences, mode);
    settings.vocab_rows = vocab_rows;
    if (change) change(settings);
    return record(settings);
  };
  // fp16 takes as many bytes to read as bf16.
  const DType file_dtype = stored_dtype().ends_with("float16") ? DType::bf16 : DType::f32;
  return {.targets = {with_allowed_kernels(target, config), cpu_target(threads)},
          .record = record_for_target,
          .optimizer = optimizer.get(),
          // A rank with one sequence fewer pads with a sequence without targets: it would wait for the others anyway.
          .batch_size = ceil_div(shape().sequences, rank.count),
          .length = shape().length,
          .keep_gradients = config.debug.gradients,
          .poison = config.debug.poison,
          .rank = rank,
          .split_vocab = config.parallel.vocab,
          .purpose = purpose,
          .ascent = ascent,
          .vocab_rows = config.kernels.vocab_rows,
          .has_disk = has_disk,
          .file_dtype = config.model.reads_weights() ? std::optional(file_dtype) : std::nullopt,
          .prefill_length = generation && purpose != Purpose::evaluate ? generation->chunk : 0};
}

}  // namespace snug
