#include "train/engine.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/experts.hpp"
#include "objectives/dpo.hpp"
#include "train/shared_read.hpp"

namespace snug {

bool StepResult::is_finite() const { return std::isfinite(loss) && std::isfinite(grad_norm); }

Engine::Engine(const Job& job, Plan plan, Device& device)
    : job_(job),
      plan_(std::move(plan)),
      executor_(plan_, device, job.threads, job.world, job.config.memory.disk.value_or("")),
      wants_graphs_(device.info().is_cuda && job.config.train.cuda_graphs) {}

// Sets the scales that turn each rank's sums into means over all ranks.
Engine::Divisors Engine::load_pass(const BatchLayout& layout, const Batch& batch, StepScalars scalars) {
  const auto over_ranks = [&](int64_t own) { return static_cast<double>(std::max<int64_t>(1, executor_.sum(own))); };
  Divisors divisors{over_ranks(job_.objective->count_terms(batch)), 1};
  if (plan_.named.contains(kExpertLoad)) divisors.sequences = over_ranks(sequences_with_a_target(batch, layout.length));
  scalars.loss_scale = static_cast<float>(1 / divisors.terms);
  scalars.sequence_scale = static_cast<float>(1 / divisors.sequences);
  executor_.load(layout, batch, scalars);
  return divisors;
}

void Engine::load(int64_t step, double lr, const StepBatch& batch) {
  const StepScalars scalars = job_.optimizer->scalars(step, lr);
  loaded_ = load_pass(plan_.batch, batch.main, scalars);
  if (plan_.ascent_batch) loaded_ = load_pass(*plan_.ascent_batch, batch.ascent, scalars);
}

void Engine::start() {
  started_.push_back(std::exchange(loaded_, std::nullopt).value());
  if (std::exchange(has_stepped_, true) && std::exchange(wants_graphs_, false)) executor_.capture();
  executor_.start();
}

StepResult Engine::collect() {
  const StepTotals totals = executor_.collect();
  const Divisors divisors = started_.front();
  started_.pop_front();
  StepResult result{totals.loss / divisors.terms, std::sqrt(totals.grad_squares)};
  if (const auto load = plan_.named.find(kExpertLoad); load != plan_.named.end()) {
    result.experts.emplace(totals.balance / divisors.sequences, executor_.metric(load->second), load->second.columns);
  }
  if (const std::optional<Rewards> sums = summed_rewards()) result.rewards = *sums / divisors.terms;
  return result;
}

std::optional<Rewards> Engine::summed_rewards() const {
  if (!plan_.named.contains(kRewards)) return std::nullopt;
  return Rewards{metric(kRewards)[0], metric(kRewards)[1]};
}

void Engine::recover() {
  while (is_running()) collect();
  loaded_.reset();
  executor_.clear_failure();
}

void Engine::require_readable_weights() {
  read_on_all_ranks(job_.world, [&] { executor_.require_readable_files(); });
}

SummedLoss Engine::evaluate(const Batch& batch) {
  loaded_.reset();
  const int64_t terms = job_.world.sum(job_.objective->count_terms(batch));
  const double loss = executor_.infer(Mode::evaluation, batch).loss;
  if (!std::isfinite(loss)) require_readable_weights();
  return {loss, terms, summed_rewards()};
}

}  // namespace snug
