#include "tests/plan/workload.hpp"

#include "objectives/next_token.hpp"
#include "optim/optimizers.hpp"
#include "runtime/cpu_device.hpp"
#include "runtime/cuda_device.hpp"
#include "tests/support/dice.hpp"

namespace snug::test {
namespace {

Lora lora_of(const Workload& workload) {
  if (!workload.varies_lora) return {workload.lora_rank};
  const std::vector<int32_t> ids = {static_cast<int32_t>(workload.sizes.vocab - 1), 0};
  return {.rank = workload.lora_rank,
          .layers = {"model.layers.0.self_attn.q_proj", "model.layers.0.self_attn.v_proj", "transformer.h.0.mlp.c_fc"},
          .tokens = {{"model.embed_tokens", ids}, {"transformer.wte", ids}, {"lm_head", ids}}};
}

std::unique_ptr<Model> gpt2_of(const Workload& workload) {
  Config config;
  config.model.tied_head = workload.tied_head;
  return model_from_sizes(config, workload.sizes);
}

}  // namespace

DecoderSpec llama_of(const ModelSizes& sizes, int64_t kv_heads, int64_t inner) {
  const int64_t head_size = sizes.width / sizes.heads;
  const LayerSpec layer{kv_heads, head_size, inner};
  return {.sizes = sizes,
          .epsilon = 1e-5f,
          .init_spread = 0.02f,
          .tied_head = false,
          .layers = std::vector(sizes.layers, layer),
          .ropes = {.full = {.frequencies = std::vector(head_size / 2, 1.0f)}}};
}

Request Workload::request() const {
  Config config;
  config.optimizer.name = optimizer;
  if (compact) config.optimizer.state = OptimizerState::compact;
  const std::shared_ptr<Optimizer> rule = make_optimizer(config.optimizer, 1);
  Target host = cpu_target(4);
  Target target = on_cuda ? cuda_target(card != nullptr ? card->architecture : 80) : host;
  if (on_cuda && card != nullptr) std::tie(target.rates, host.rates) = std::pair(card->rates.device, card->rates.host);
  // This keeps the optimizer alive for as long as the request.
  const auto record = [*this, rule, dtype = target.dtype](Mode mode, int64_t sequences, int64_t rows) {
    Recorder recorder({.dtype = dtype,
                       .sequences = sequences,
                       .length = sizes.context,
                       .vocab_rows = rows,
                       .packed = packed,
                       .lora = lora_of(*this),
                       .mode = mode,
                       .fp8 = fp8 && mode == Mode::training,
                       .nf4 = nf4 ? std::optional(Nf4Settings{}) : std::nullopt});
    NextToken().record(llama ? record_decoder(recorder, *llama) : gpt2_of(*this)->record(recorder));
    return recorder.finish();
  };
  return {.targets = {target, host},
          .record = record,
          .optimizer = rule.get(),
          .batch_size = batch_size,
          .length = sizes.context,
          .keep_gradients = keep_gradients,
          .poison = poison,
          .rank = rank,
          .split_vocab = split_vocab,
          .purpose = purpose,
          .ascent = ascent,
          .vocab_rows = vocab_rows,
          .has_disk = has_disk,
          .file_dtype = file_dtype};
}

Policy Workload::policy(int64_t micro_batch, Recompute recompute, Offload offload) const {
  const auto groups = static_cast<size_t>(most_groups(sizes.layers));
  return {micro_batch, std::vector(groups, recompute), std::vector(groups, offload)};
}

}  // namespace snug::test
