// Every option of snug. One declaration gives its field, key, type, range, default and help.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.hpp"
#include "base/files.hpp"
#include "base/limits.hpp"
#include "base/memory_levels.hpp"
#include "config/kinds.hpp"
#include "config/settings.hpp"

namespace snug {

enum class ModelInit { pretrained, random };
enum class FrozenDType { nf4 };
enum class LongRows { cut, drop };
enum class ObjectiveName { next_token, dpo };
enum class DeviceChoice { cuda, cpu };
enum class MatmulDType { fp8 };
enum class OptimizerName { adamw, adafactor, muon };
enum class OptimizerState { full, compact };
enum class KernelChoice : uint8_t { fused, library };  // one of snug's own kernels, or a library's
enum class ScheduleName { constant, linear, cosine, wsd };

// Far above any real model or batch, and low enough that the product of two sizes cannot overflow.
inline constexpr int64_t kLargestSize = 1 << 24;

// An empty std::optional below means "not given", or "auto" where the option takes that word.

struct ModelConfig : Section {
  std::optional<Location> from = optional(
      "from", kind::Place{"a folder or a hub id"},
      "The Hugging Face model, checkpoint or `peft` adapters to start from. Or leave it out and give the sizes.");
  std::optional<ModelInit> init = optional(
      "init", kind::Choice<ModelInit>{{"pretrained", ModelInit::pretrained}, {"random", ModelInit::random}},
      "Whether the weights of `from` are read, as they are by default, or drawn as `transformers` draws them.");
  // src/models knows the families, and checks the name.
  std::optional<std::string> family =
      optional("family", kind::Name{R"(a `model_type` that snug trains, such as "llama")"},
               "The architecture of a model given by its sizes. By default, `gpt2`.");
  std::optional<int64_t> layers = optional("layers", kind::Integer{1, 4096}, "Transformer blocks.");
  std::optional<int64_t> width = optional("width", kind::Integer{1, 1 << 18}, "The size of the hidden state.");
  std::optional<int64_t> heads = optional("heads", kind::Integer{1, 4096}, "Attention heads. They divide the width.");
  std::optional<int64_t> vocab =
      optional("vocab", kind::Integer{1, kLargestSize}, "Token ids. By default, as many as the tokenizer has.");
  std::optional<int64_t> context =
      optional("context", kind::Integer{1, kLargestSize}, "Positions that the model has. By default, `data.seq_len`.");
  std::optional<int64_t> kv_heads =
      optional("kv_heads", kind::Integer{1, 4096},
               "Key and value heads, which divide `heads`. By default, as many. Not for `gpt2`.");
  std::optional<int64_t> inner = optional("inner", kind::Integer{1, kLargestSize},
                                          "The width of the MLP, or of each expert. By default 4 times `width` for "
                                          "`gpt2`, and else 8/3 times, rounded up to a multiple of 64.");
  std::optional<bool> tied_head = optional(
      "tied_head", kind::Boolean{}, "Whether the vocab projection is the embedding. By default, only for `gpt2`.");
  std::optional<int64_t> experts = optional("experts", kind::Integer{1, kMostExperts},
                                            "The experts in each block, in a family that has them. By default, 8.");
  std::optional<int64_t> experts_per_token = optional("experts_per_token", kind::Integer{1, kMostExpertsPerToken},
                                                      "How many of them a token takes. By default, 2.");
  std::optional<double> router_aux_loss_coef =
      optional("router_aux_loss_coef", kind::Real{0},
               "The weight of the experts' balancing loss. By default the model's own, or 0.001.");
  int64_t lora_rank =
      option("lora_rank", kind::Integer{0, 4096}, 0,
             "Above 0: freezes the model, and trains LoRA adapters of this rank on its linear layers. If "
             "`from` holds adapters, the default is their rank, and 0 merges them and trains in full.");
  std::optional<double> lora_alpha =
      optional("lora_alpha", kind::Real{.min = 0, .excludes_min = true},
               "An adapter's result is scaled by `lora_alpha` / `lora_rank`. By default, it is the rank.");
  std::vector<std::string> lora_targets =
      option("lora_targets", kind::Names{}, {},
             "The layers that get an adapter, by the ends of their names, such as `q_proj`. By default, all that can.");
  bool lora_tokens =
      option("lora_tokens", kind::Boolean{}, true,
             "Whether LoRA also trains the rows of added tokens that the data has and the model never learned.");
  std::optional<FrozenDType> frozen_dtype =
      automatic("frozen_dtype", kind::Choice<FrozenDType>{{"nf4", FrozenDType::nf4}},
                "How LoRA keeps the frozen matrices of the blocks. `auto` is the device's own dtype, unless `from` is "
                "in NF4 or was trained on it.");

  bool reads_weights() const { return from && init != ModelInit::random; }
};

struct DataConfig : Section {
  std::vector<fs::path> train =
      option("train", kind::Paths{}, {},
             "What to train on: text, rows (JSON, CSV, Parquet or Arrow), or token files "
             "whose names end in `.bin`. `hf://datasets/OWNER/NAME/...` names them on the Hub.");
  std::vector<fs::path> val =
      option("val", kind::Paths{}, {}, "Held-out data, of the same kinds. Give this or `val_fraction`.");
  kind::Table::Type columns =
      option("columns", kind::Table{}, {}, "The column that holds each of snug's fields, where it has another name.");
  std::vector<double> mix =
      option("mix", kind::Reals{{.min = 0, .excludes_min = true}}, {},
             "The share of the sequences that each entry of `train` gets. By default, that of its size.");
  std::optional<LongRows> long_rows =
      automatic("long_rows", kind::Choice<LongRows>{{"cut", LongRows::cut}, {"drop", LongRows::drop}},
                "What becomes of a row that is longer than a sequence. `auto` cuts it, but refuses to lose over 5% of "
                "the tokens with loss.");
  std::optional<double> val_fraction =
      optional("val_fraction", kind::Real{.min = 0, .max = 1, .excludes_min = true, .excludes_max = true},
               "The part of `train` that is held out, from its end.");
  std::optional<Location> tokenizer =
      optional("tokenizer", kind::Place{"\"bytes\", a folder, a tokenizer.json or a hub id"},
               "How text becomes tokens. By default, the model's way.");
  std::optional<Location> chat_template =
      optional("chat_template", kind::Place{R"("chatml", "llama3" or the path of a Jinja file)"},
               "The form of chat rows, in place of the model's own template.");
  int64_t seq_len = option("seq_len", kind::Integer{1, kLargestSize}, 1024,
                           "Tokens in a sequence. Under DPO, the most in a prompt with one of its replies.");
  bool shuffle = option("shuffle", kind::Boolean{}, true, "Whether each epoch takes the sequences in a new order.");
};

struct TrainConfig : Section {
  std::optional<ObjectiveName> objective = automatic(
      "objective", kind::Choice<ObjectiveName>{{"next_token", ObjectiveName::next_token}, {"dpo", ObjectiveName::dpo}},
      "The loss. `auto` is DPO for rows of `chosen` and `rejected` replies, and refuses rows that could be either.");
  double dpo_beta = option("dpo_beta", kind::Real{.min = 0, .max = 1e3, .excludes_min = true}, 0.1,
                           "Under DPO, the higher it is, the closer the model stays to the one that it started from.");
  std::optional<int64_t> steps =
      optional("steps", kind::Integer{1, 1'000'000'000}, "Optimizer steps to take. Give this or `epochs`.");
  std::optional<double> epochs = optional("epochs", kind::Real{.min = 0, .max = 1e6, .excludes_min = true},
                                          "Passes over the data. Give this or `steps`. Under DPO the default is 1.");
  int64_t batch_size =
      option("batch_size", kind::Integer{1, kLargestSize}, 32,
             "Sequences in one optimizer step, over all ranks. It need not divide by them. DPO counts pairs.");
  std::optional<int64_t> micro_batch = automatic("micro_batch", kind::Integer{1, kLargestSize},
                                                 "Sequences computed at once. It need not divide `batch_size`.");
  int64_t seed = option("seed", kind::Integer{0}, 1, "Decides the random weights and the order of the data.");
  std::optional<DeviceChoice> device =
      automatic("device", kind::Choice<DeviceChoice>{{"cuda", DeviceChoice::cuda}, {"cpu", DeviceChoice::cpu}},
                "Where to compute. `auto` takes the GPU if the machine has one.");
  std::optional<MatmulDType> matmul_dtype =
      automatic("matmul_dtype", kind::Choice<MatmulDType>{{"fp8", MatmulDType::fp8}},
                "What the blocks' matmuls round their inputs to in training. `auto` is the device's own dtype.");
  int64_t eval_every =
      option("eval_every", kind::Integer{1}, 100,
             "Steps between validations. There is also one before the first step and one after the last.");
  int64_t eval_tokens = option("eval_tokens", kind::Integer{1}, 1048576,
                               "The most tokens in a validation; always the first of the held-out data.");
  std::vector<std::string> sample_prompts = option(
      "sample_prompts", kind::Texts{}, {},
      "Prompts that the model answers greedily before the first step, every `eval_every` steps and after the last.");
  int64_t sample_tokens =
      option("sample_tokens", kind::Integer{1, kLargestSize}, 128, "The most tokens in such an answer.");
  std::optional<int64_t> time_limit =
      optional("time_limit", kind::Duration{},
               "After this long, counted from the command's start, the run saves and exits with status 75.");
  int64_t skip_non_finite =
      option("skip_non_finite", kind::Integer{0}, 0,
             "How many batches in a row may be skipped because their loss or gradient is not finite. One more ends "
             "the run.");
  bool cuda_graphs = option("cuda_graphs", kind::Boolean{}, true,
                            "Whether steps after the first are launched as CUDA graphs. It changes no bit.");
  std::optional<int64_t> threads =
      automatic("threads", kind::Integer{1, 4096},
                "CPU threads of each rank. `auto` shares the cores out between the ranks of a node.");
};

struct OptimizerConfig : Section {
  OptimizerName name = option(
      "name",
      kind::Choice<OptimizerName>{
          {"adamw", OptimizerName::adamw}, {"adafactor", OptimizerName::adafactor}, {"muon", OptimizerName::muon}},
      OptimizerName::adamw,
      "The update rule, as in `torch.optim`. `muon` is for the matrices of the blocks, with AdamW for the rest.");
  OptimizerState state = option(
      "state", kind::Choice<OptimizerState>{{"full", OptimizerState::full}, {"compact", OptimizerState::compact}},
      OptimizerState::full,
      "`compact` keeps bf16 weights, bf16 gradients and 8-bit moments: 6 bytes a parameter for 18. For `adamw`.");
  double lr = option("lr", kind::Real{0}, name == OptimizerName::adafactor ? 0.01 : 3e-4,
                     "The peak learning rate. Adafactor's is relative to the size of each tensor, and 0.01 by default. "
                     "DPO has [lower defaults](preferences.md#settings).");
  std::array<double, 2> betas = option("betas", kind::RealPair{{.min = 0, .max = 1, .excludes_max = true}}, {0.9, 0.95},
                                       "AdamW's decay rates of the first and second moments.");
  double eps = option("eps", kind::Real{1e-30}, 1e-8, "What AdamW adds to the root of the second moment.");
  double weight_decay = option("weight_decay", kind::Real{0}, 0.1, "Decoupled decay, on matrices alone.");
  double clip = option("clip", kind::Real{0}, 1.0, "The largest global gradient norm. 0 turns clipping off.");
  ScheduleName schedule = option("schedule",
                                 kind::Choice<ScheduleName>{{"constant", ScheduleName::constant},
                                                            {"linear", ScheduleName::linear},
                                                            {"cosine", ScheduleName::cosine},
                                                            {"wsd", ScheduleName::wsd}},
                                 ScheduleName::cosine, "How the rate falls after the warm-up, as in `transformers`.");
  int64_t warmup_steps = option("warmup_steps", kind::Integer{0}, 0, "Steps over which the rate rises from 0 to `lr`.");
  std::optional<double> warmup_fraction =
      optional("warmup_fraction", kind::Real{.min = 0, .max = 1, .excludes_max = true},
               "The warm-up as a part of the run's steps, rounded up. Give this or `warmup_steps`.");
  double decay_fraction = option("decay_fraction", kind::Real{0, 1}, 0.2,
                                 "The last part of the run's steps, rounded up, over which `wsd` lowers the rate.");
  double final_lr_fraction =
      option("final_lr_fraction", kind::Real{0, 1}, 0.0, "The part of `lr` at which the schedule ends.");
  double sam_rho =
      option("sam_rho", kind::Real{0}, 0.0, "Above 0: sharpness-aware minimization, with an ascent of this length.");
  double sam_fraction = option("sam_fraction", kind::Real{.min = 0, .max = 1, .excludes_min = true}, 1.0,
                               "The part of the batch on which the ascent is taken: its first sequences, rounded up.");
};

struct MemoryConfig : Section {
  std::optional<int64_t> budget = automatic(
      "budget", kind::Bytes{}, "The most that snug allocates on the device. `auto` is what is free, less a reserve.");
  std::optional<int64_t> host_budget =
      automatic("host_budget", kind::Bytes{}, "The same for host memory, over all the ranks of a node.");
  std::optional<fs::path> disk =
      optional("disk", kind::Path{},
               "A folder for the state, gradients and activations that the host has no room for. Without it, snug only "
               "reads frozen weights from their own files.");
  std::optional<int64_t> disk_budget = automatic(
      "disk_budget", kind::Bytes{}, "The most that the ranks of a node keep in `disk`. `auto` is what is free.");
  std::optional<Recompute> recompute = automatic(
      "recompute",
      kind::Choice<Recompute>{
          {"none", Recompute::none}, {"all_but_attention", Recompute::all_but_attention}, {"all", Recompute::all}},
      "Whether the backward pass computes activations again instead of keeping them. `auto` chooses stage by stage.");
  std::optional<Offload> offload = automatic(
      "offload",
      kind::Choice<Offload>{
          {"none", Offload::none}, {"optimizer", Offload::optimizer}, {"all", Offload::all}, {"disk", Offload::disk}},
      "What lives on the host: master weights and optimizer state, or weights and gradients too. `disk` keeps all "
      "those on disk. `auto` chooses stage by stage.");
  std::optional<int64_t> mlp_tiles = automatic("mlp_tiles", kind::Integer{1, 64},
                                               "How many parts of a micro-batch's rows go through each MLP in turn.");
  int64_t prefetch = option("prefetch", kind::Integer{0, 64}, 1,
                            "Stages fetched ahead of the one that runs. With 0, nothing overlaps the compute.");
};

struct ParallelConfig : Section {
  std::optional<Shard> shard = automatic(
      "shard", kind::Choice<Shard>{{"none", Shard::none}, {"optimizer", Shard::optimizer}, {"all", Shard::all}},
      "What the ranks divide between them: nothing, master weights and optimizer state, or weights and "
      "gradients too. `auto` takes the cheapest that fits.");
  bool vocab = option("vocab", kind::Boolean{}, false, "Whether each rank owns a slice of the vocab projection.");
  double timeout_s = option("timeout_s", kind::Real{.min = 1, .max = 1e7}, 600.0,
                            "Seconds that a step may stall, or a rank stay silent, before all ranks end. Waiting for "
                            "data or the disk is no stall.");
};

struct KernelsConfig : Section {
  std::optional<KernelChoice> attention = automatic(
      "attention", kind::Choice<KernelChoice>{{"fused", KernelChoice::fused}, {"library", KernelChoice::library}},
      "The GPU's attention: snug's own kernels, or cuDNN.");
  std::optional<KernelChoice> vocab =
      automatic("vocab", kind::Choice<KernelChoice>{{"fused", KernelChoice::fused}, {"library", KernelChoice::library}},
                "The GPU's vocab projection: snug's own kernel, or cuBLASLt and a loss kernel.");
  std::optional<KernelChoice> matmul = automatic(
      "matmul", kind::Choice<KernelChoice>{{"fused", KernelChoice::fused}, {"library", KernelChoice::library}},
      "The GPU's matmuls with SwiGLU or a LoRA adapter: snug's own kernels where they take the shape, or cuBLASLt.");
  std::optional<int64_t> vocab_rows =
      automatic("vocab_rows", kind::Integer{.min = 8, .max = kLargestSize, .multiple = 8},
                "Rows in a chunk of the loss. Only one chunk's logits are in memory at a time.");
  bool tune =
      option("tune", kind::Boolean{}, true,
             "Whether the kernels are checked and timed on the first use of a card and shape. Without that, "
             "`auto` means `library` for `matmul`, and `fused` for attention and the vocab projection's logits.");
  double tune_timeout_s = option("tune_timeout_s", kind::Real{.min = 1, .max = 1e7}, 60.0,
                                 "Seconds that one kernel's check may take before it counts as hung.");
};

struct OutputConfig : Section {
  fs::path dir = option("dir", kind::Path{}, fs::path("runs") / config_name(),
                        "Where the run writes. The default is under the working directory, named after the config.");
  Interval save_every = option("save_every", kind::StepsOrDuration{}, {.seconds = 1800},
                               "How often a checkpoint is saved. The last step always is.");
  int64_t keep = option("keep", kind::Integer{1, 1'000'000}, 2, "How many checkpoints are kept, the newest ones.");
  std::optional<DType> dtype =
      automatic("dtype", kind::Choice<DType>{{"fp32", DType::f32}, {"bf16", DType::bf16}},
                "The type of the weights in `final/`. `auto` is the starting model's, and fp32 from scratch.");
};

struct DebugConfig : Section {
  bool poison =
      option("poison", kind::Boolean{}, false, "Puts checked gaps between buffers, and NaN into unused memory.");
  bool gradients = option("gradients", kind::Boolean{}, false,
                          "Writes the first step's gradients to `gradients.safetensors` in `output.dir`.");
  bool collectives =
      option("collectives", kind::Boolean{}, false, "Runs the collectives even on one rank, to try NCCL on one GPU.");
};

// `Config{}` holds the defaults.
struct Config {
  std::shared_ptr<Settings> settings = std::make_shared<Settings>();

  ModelConfig model{{settings, "model"}};
  DataConfig data{{settings, "data"}};
  TrainConfig train{{settings, "train"}};
  OptimizerConfig optimizer{{settings, "optimizer"}};
  MemoryConfig memory{{settings, "memory"}};
  ParallelConfig parallel{{settings, "parallel"}};
  KernelsConfig kernels{{settings, "kernels"}};
  OutputConfig output{{settings, "output"}};
  DebugConfig debug{{settings, "debug"}};

  // An option, its value and where that came from, to open an error message with:
  // "run.toml:7: model.heads = 5", "--set model.heads=5" or "run.toml: data.seq_len = 1024 (the default)".
  std::string blame(std::string_view key) const { return settings->blame(key); }
  // Every option in the order above, with the value that it was loaded with.
  const std::vector<Option>& options() const { return settings->options(); }
};

// Reads a TOML file and applies `overrides`, any mix of --set and --unset in the order of the command line. It reports
// as bad input every error that can be found without reading the model or the data.
Config load_config(const fs::path& path, const std::vector<Assignment>& overrides);
// The same without a file. Messages call the defaults those of `name`.
Config config_of(std::vector<Assignment> assignments, const fs::path& name);

}  // namespace snug
