#include "generation/generator.hpp"

#include <cmath>

#include "base/error.hpp"
#include "plan/planner.hpp"
#include "plan/summary.hpp"
#include "runtime/cpu_device.hpp"

namespace snug {
namespace {

constexpr const char* kLogits = "logits";

void record_logits(const ModelOutput& output) {
  Recorder& r = output.scope.recorder();
  const MatmulShape shape{.m = 1, .n = output.head.vocab, .k = output.hidden.columns, .b_transposed = true};
  const Tensor logits = r.tensor(kLogits, Role::persistent, output.hidden.dtype, 1, shape.n);
  r.record(op::Matmul<>{.shape = shape, .a = output.hidden, .b = output.head.weight.value, .out = logits});
}

float soft_cap_of(const Model& model) {
  Recorder recorder({.mode = Mode::evaluation});
  return model.record(recorder).head.soft_cap;
}

Plan plan_generation(const Model& model, const Generator::Settings& settings, const Target& target) {
  // Prefill only fills the cache. A prompt's last token is decoded, like the tokens after it.
  const auto record = [&](Mode mode, int64_t /*sequences*/, int64_t /*vocab_rows*/) {
    Recorder recorder({.dtype = target.dtype,
                       .length = mode == Mode::decode ? 1 : settings.chunk,
                       .mode = mode,
                       .cache_length = settings.capacity});
    const ModelOutput output = model.record(recorder);
    if (mode == Mode::decode) record_logits(output);
    return recorder.finish();
  };
  return make_plan({.targets = {target, target},
                    .record = record,
                    .batch_size = 1,
                    .length = settings.chunk,
                    .purpose = Purpose::generate},
                   {.micro_batch = 1});
}

}  // namespace

Generator::Generator(const Model& model, const Settings& settings)
    : settings_(settings),
      device_(open_cpu(settings.threads)),
      plan_(plan_generation(model, settings, device_->info().target)),
      logits_(model.sizes().vocab),
      soft_cap_(soft_cap_of(model)) {}

int64_t Generator::weight_bytes() const {
  return peak_of(plan_, Tier::device).bytes[static_cast<size_t>(Kind::weights)];
}

void Generator::load(const WeightSource& source) {
  ModelState(plan_, executor_.emplace(plan_, *device_, settings_.threads, world_), world_).set_weights(source);
}

std::span<const float> Generator::append(std::span<const int32_t> tokens) {
  ensure(!tokens.empty() && position_ + std::ssize(tokens) <= settings_.capacity,
         "a generator needs a token, and room for it");
  Executor& executor = executor_.value();
  while (!tokens.empty()) {
    const bool prefills = std::ssize(tokens) > settings_.chunk;
    const int64_t count = prefills ? settings_.chunk : 1;
    executor.infer(prefills ? Mode::prefill : Mode::decode,
                   {{kTokens, {tokens.begin(), tokens.begin() + count}},
                    {kFirstVisible, std::vector(count, static_cast<int32_t>(-position_))}});
    position_ += count;
    tokens = tokens.subspan(count);
  }
  executor.read(logits_.data(), plan_.named.at(kLogits));
  if (soft_cap_ > 0) {
    for (float& logit : logits_) logit = soft_cap_ * std::tanh(logit / soft_cap_);
  }
  return logits_;
}

}  // namespace snug
