#include "train/engine.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

namespace snug {
namespace {

// Over all ranks, and at least 1.
double sequences_with_a_target(const std::byte* batch, const BatchLayout& layout, const World& world) {
  int64_t count = 0;
  for (int64_t index = 0; index < layout.micro_batches(); ++index) {
    const auto* targets = reinterpret_cast<const int32_t*>(batch + layout.targets_offset(index));
    for (int64_t sequence = 0; sequence < layout.sequences_in(index); ++sequence, targets += layout.length) {
      count += std::any_of(targets, targets + layout.length, [](int32_t id) { return id != kNoTarget; }) ? 1 : 0;
    }
  }
  return static_cast<double>(std::max<int64_t>(1, world.sum(count)));
}

}  // namespace

bool StepResult::is_finite() const { return std::isfinite(loss) && std::isfinite(grad_norm); }

Engine::Engine(const Job& job, Plan plan, Device& device)
    : job_(job),
      plan_(std::move(plan)),
      executor_(plan_, device, job.threads, job.world),
      wants_graphs_(device.info().is_cuda && job.config.train.cuda_graphs) {}

// Writes this rank's share of `count` sequences, and returns the number of its targets.
int64_t Engine::feed(std::byte* batch, const BatchLayout& layout, int64_t first, int64_t count,
                     const BatchSource& source) {
  const Rank& rank = plan_.rank;
  int64_t next = first + rank.share_start(count, rank.index);
  const int64_t end = first + rank.share_start(count, rank.index + 1);
  int64_t target_count = 0;
  for (int64_t index = 0; index < layout.micro_batches(); ++index) {
    auto* tokens = reinterpret_cast<int32_t*>(batch + layout.tokens_offset(index));
    auto* targets = reinterpret_cast<int32_t*>(batch + layout.targets_offset(index));
    auto* first_visible = reinterpret_cast<int32_t*>(batch + layout.first_visible_offset(index));
    const int64_t rows = layout.sequences_in(index) * layout.length;
    std::fill_n(first_visible, rows, 0);
    const int64_t sequences = std::min(layout.sequences_in(index), end - next);
    try {
      if (sequences > 0 && source_failure_.empty()) source(next, sequences, tokens, targets, first_visible);
    } catch (const Error& error) {
      // The other ranks are on their way into a collective, so this one goes along, with an empty batch.
      source_failure_ = error.what();
      std::fill_n(first_visible, rows, 0);
    }
    next += sequences;
    const int64_t filled = source_failure_.empty() ? sequences * layout.length : 0;
    std::fill(tokens + filled, tokens + rows, 0);
    std::fill(targets + filled, targets + rows, kNoTarget);
    target_count += rows - std::count(targets, targets + rows, kNoTarget);
  }
  return target_count;
}

// Writes this rank's share of a step's first `count` sequences, with the scalars that make means of their losses.
Engine::Divisors Engine::feed_sweep(std::byte* batch, const BatchLayout& layout, int64_t count, StepScalars scalars,
                                    const BatchSource& source) {
  const int64_t targets = job_.world.sum(feed(batch, layout, 0, count, source));
  const Divisors divisors{static_cast<double>(std::max<int64_t>(1, targets)),
                          plan_.counts.columns > 0 ? sequences_with_a_target(batch, layout, job_.world) : 1};
  scalars.loss_scale = static_cast<float>(1 / divisors.targets);
  scalars.sequence_scale = static_cast<float>(1 / divisors.sequences);
  std::memcpy(batch + layout.start, &scalars, sizeof scalars);
  return divisors;
}

void Engine::throw_if_any_source_failed() {
  const World& world = job_.world;
  const int64_t failures = world.sum(source_failure_.empty() ? 0 : 1);
  if (failures == 0) return;
  loaded_.reset();
  const std::vector<std::string> messages = world.all_gather(std::exchange(source_failure_, ""));
  int rank = 0;
  while (messages[rank].empty()) ++rank;
  throw UnreadableBatch(ExitStatus::failed,
                        (failures < world.size() ? world.name_of(rank) + ": " : "") + messages[rank]);
}

StepResult Engine::step(int64_t step, double lr, const BatchSource& source) {
  load(step, lr, source);
  start();
  return collect();
}

void Engine::load(int64_t step, double lr, const BatchSource& source) {
  executor_.load([&](std::byte* batch) {
    const StepScalars scalars = job_.optimizer->scalars(step, lr);
    loaded_ = feed_sweep(batch, plan_.batch, job_.config.train.batch_size, scalars, source);
    if (plan_.ascent_batch) loaded_ = feed_sweep(batch, *plan_.ascent_batch, job_.ascent_sequences(), scalars, source);
  });
  throw_if_any_source_failed();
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
  StepResult result{totals.loss / divisors.targets, std::sqrt(totals.grad_squares)};
  if (const int64_t experts = plan_.counts.columns; experts > 0) {
    result.experts.emplace(totals.balance / divisors.sequences, executor_.counts(), experts);
  }
  return result;
}

void Engine::recover() {
  while (is_running()) collect();
  loaded_.reset();
  executor_.clear_failure();
}

SummedLoss Engine::evaluate(int64_t sequences, const BatchSource& source) {
  const int64_t batch_size = plan_.batch.sequences * plan_.rank.count;
  loaded_.reset();
  double loss = 0;
  int64_t own_targets = 0;
  for (int64_t first = 0; first < sequences; first += batch_size) {
    const int64_t count = std::min(batch_size, sequences - first);
    loss += executor_.evaluate([&](std::byte* batch) { own_targets += feed(batch, plan_.batch, first, count, source); })
                .loss;
    throw_if_any_source_failed();
  }
  return {loss, job_.world.sum(own_targets)};
}

}  // namespace snug
