#include "diagnosis/bench.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/stopwatch.hpp"
#include "base/units.hpp"
#include "job/fitting.hpp"
#include "job/setup.hpp"
#include "plan/summary.hpp"
#include "train/engine.hpp"
#include "weights/starting_weights.hpp"

namespace snug {
namespace {

constexpr int64_t kWaitingSteps = 3;

// Takes steps as training does: each batch is loaded ahead, and where possible a step starts before the previous one is
// collected.
class BenchSteps {
 public:
  BenchSteps(const Job& job, Engine& engine)
      : job_(job), engine_(engine), drawn_(static_cast<uint64_t>(job.rank.index) << 48) {}

  // Returns the time since the previous call returned. That covers each phase of a step once, though some phases may
  // belong to the step before.
  double take() {
    if (!engine_.is_loaded()) load(started_ + 1);
    engine_.start();
    collect();
    load(++started_ + 1);
    if (!engine_.can_run_ahead()) collect();
    return stopwatch_.lap();
  }

  void collect() {
    if (collected_ == started_) return;
    ++collected_;
    if (engine_.collect().is_finite()) return;
    run_failed("step {} is not finite, so its time would mean nothing. Lower optimizer.lr.", collected_);
  }

 private:
  // This rank's share of that many sequences.
  Batch random_batch(int64_t sequences) {
    const uint64_t key = random_key(job_.config.train.seed, "bench");
    const auto random_id = [&] { return static_cast<int32_t>(random_bits(key, drawn_++) % job_.model->sizes().vocab); };
    const std::vector<int32_t> zeros(job_.rank.share(sequences).count * job_.shape().length);
    Batch batch{{kTokens, zeros}, {kTargets, zeros}, {kFirstVisible, zeros}};
    for (const char* name : {kTokens, kTargets}) std::generate(batch[name].begin(), batch[name].end(), random_id);
    if (job_.pair_shape) make_pairs(batch);
    return batch;
  }

  // The halves of each sequence become a pair's rows. Neither may be longer than data.seq_len.
  void make_pairs(Batch& batch) const {
    const int64_t length = job_.shape().length, half = ceil_div(length, 2), places = std::ssize(batch[kTokens]);
    batch[kReferences].resize(places);
    for (int64_t place = 0; place < places; ++place) {
      const int64_t side = place % length / half;
      batch[kFirstVisible][place] = static_cast<int32_t>(side * half);
      batch[kReplies].push_back(static_cast<int32_t>(place / length * 2 + side));
    }
  }

  void load(int64_t step) {
    const Config& config = job_.config;
    engine_.load(step, config.optimizer.lr,
                 {random_batch(job_.shape().sequences), random_batch(job_.ascent_sequences())});
  }

  const Job& job_;
  Engine& engine_;
  uint64_t drawn_;
  int64_t started_ = 0, collected_ = 0;
  Stopwatch stopwatch_;
};

// Of each instruction, in a mean step. Nothing if the device gives no times.
std::optional<std::vector<double>> time_steps(Engine& engine, BenchSteps& stepper, int64_t steps) {
  const InstructionTimes& times = engine.time_ops();
  for (int64_t step = 0; step < steps; ++step) stepper.take();
  engine.finish();
  std::optional<std::vector<double>> seconds = times.seconds();
  if (!seconds) return std::nullopt;
  for (double& sum : *seconds) sum /= static_cast<double>(steps);
  return seconds;
}

Profile profile_steps(Engine& engine, BenchSteps& stepper, int64_t steps, const DeviceInfo& device,
                      const std::optional<Ceilings>& ceilings) {
  const std::optional<std::vector<double>> seconds = time_steps(engine, stepper, steps);
  if (!seconds || !ceilings) return profile_of(engine.plan(), device.target.rates, std::nullopt);
  return profile_of(engine.plan(), device.target.rates, Measured{*ceilings, *seconds});
}

// Random weights, except for those that each step reads from the model's files.
void set_weights(const Job& job, ModelState state) {
  if (!state.streams_from_files()) return state.set_weights(random_weights(job).source);
  const bool has_files = job.folder && has_weight_files(job.folder->path());
  if (job.world.least(has_files ? 1 : 0) == 1) return state.set_weights(starting_weights(job).source);
  log::warn("the weights of model.from are not here, so these times leave out reading them in each step");
  ModelState::Tensors in_memory = state.weights();
  std::erase_if(in_memory,
                [](const ModelState::Tensor& tensor) { return tensor.group->placement.weights.tier == Tier::files; });
  state.write(in_memory, random_weights(job).source);
}

}  // namespace

BenchResult bench(const Job& job, int64_t steps, bool profiles) {
  const std::unique_ptr<Device> device = open_device(job);
  Fit fit = fit_run(job, *device);
  Choice& choice = fit.choice;
  const std::optional<Ceilings> ceilings = profiles ? measure_ceilings(*device) : std::nullopt;
  Engine engine(job, std::move(choice.plan), *device);
  set_weights(job, engine.state());

  const Plan& plan = engine.plan();
  const Graph one_sequence = job.record(device->info().target.dtype, 1);
  BenchResult result{.device = device->info(),
                     .policy = choice.policy,
                     .kernels = variants_in(plan),
                     .device_bytes = plan.device_bytes(),
                     .host_bytes = plan.host_bytes(),
                     .parameters = one_sequence.parameter_count(),
                     .flops_per_step = one_sequence.matmul_flops() *
                                       static_cast<double>(job.shape().sequences + job.ascent_sequences())};

  // Waits can be timed only without CUDA graphs, so a card takes a few extra steps for them after the timed ones.
  const bool times_waits_apart = job.rank.has_collectives && device->info().is_cuda;
  const int64_t waiting_steps = times_waits_apart ? kWaitingSteps : steps;
  BenchSteps stepper(job, engine);
  job.world.in_step([&] {
    for (int64_t step = 0; step < kBenchWarmupSteps; ++step) stepper.take();
    if (job.rank.has_collectives && !times_waits_apart) engine.time_stalls();
    for (int64_t step = 0; step < steps; ++step) result.step_seconds.push_back(stepper.take());
    stepper.collect();
    if (times_waits_apart) {
      engine.time_stalls();
      for (int64_t step = 0; step < waiting_steps; ++step) stepper.take();
    }
    engine.finish();
  });
  const std::optional<double> stalled = engine.stalled_seconds();
  for (const std::string& seconds : job.world.all_gather(stalled ? std::to_string(*stalled) : "")) {
    if (!seconds.empty()) result.wait_seconds.push_back(std::stod(seconds) / static_cast<double>(waiting_steps));
  }
  if (profiles) {
    job.world.in_step([&] { result.profile = profile_steps(engine, stepper, steps, device->info(), ceilings); });
  }
  result.rates = fit.rates;
  if (fit.rates) result.estimated_seconds = timeline_of(plan, fit.rates->rates).seconds;
  result.wire_bytes = total(traffic_of(plan).to_other_ranks);
  if (const auto free = device->free_bytes_now()) result.driver_bytes = *result.device.free_bytes - *free;
  return result;
}

std::vector<double> time_instructions(const Job& job, const Plan& plan, Device& device, int64_t steps) {
  Engine engine(job, plan, device);
  engine.state().set_weights(random_weights(job).source);
  BenchSteps stepper(job, engine);
  for (int64_t step = 0; step < kBenchWarmupSteps; ++step) stepper.take();
  return time_steps(engine, stepper, steps).value();
}

}  // namespace snug
