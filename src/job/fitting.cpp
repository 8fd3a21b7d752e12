#include "job/fitting.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "job/disk_space.hpp"
#include "job/dry_run.hpp"
#include "job/explanation.hpp"
#include "job/fp8.hpp"
#include "job/kernel_choice.hpp"
#include "job/refusal.hpp"
#include "plan/planner.hpp"
#include "runtime/host.hpp"

namespace snug {
namespace {

// Memory left free for what is outside the arenas: code that the driver loads on first use, thread stacks, and the
// libraries' own allocations.
int64_t reserve_of(int64_t free_bytes) { return std::min(512 * kMiB, free_bytes / 8); }

Fixed fixed_by(const Config& config) {
  return {.micro_batch = config.train.micro_batch,
          .recompute = config.memory.recompute,
          .offload = config.memory.offload,
          .prefetch = config.memory.prefetch,
          .shard = config.parallel.shard,
          .mlp_tiles = config.memory.mlp_tiles};
}

int64_t spare(int64_t free_bytes) { return free_bytes - reserve_of(free_bytes); }

Request request_of_first_rank(const Job& job, const DeviceInfo& device, const std::optional<MachineRates>& known) {
  Request request = job.request(device.target);
  request.rank.index = 0;
  // The CPU's plan does not follow its measured rates: it has nothing to overlap, so they would gain little, and
  // measuring them again could change a run's bits.
  if (known && device.is_cuda) {
    request.targets.device.rates = known->rates.device;
    request.targets.host.rates = known->rates.host;
  }
  return request;
}

void require_disk_if_forced(const Job& job) {
  const Config& config = job.config;
  const bool has_frozen_weights = config.model.reads_weights() && (job.lora.rank > 0 || !job.trains());
  if (config.memory.offload != Offload::disk || job.has_disk || (has_frozen_weights && !job.nf4)) return;
  bad_input("{}: there is no disk to offload to. Name a folder on a drive as memory.disk.",
            config.blame("memory.offload"));
}

// It plans for the first rank, within what the rank with the least memory has, so that all ranks choose alike.
class Fitter {
 public:
  // `margin` is kept free on the device and on the host.
  Fitter(const Job& job, const DeviceInfo& device, const std::optional<MachineRates>& rates, int64_t margin)
      : job_(job),
        config_(job.config),
        ranks_per_node_(-job.world.least(-job.ranks_per_node)),
        margin_(margin),
        device_(device),
        finder_(request_of_first_rank(job, device, rates)),
        fixed_(fixed_by(job.config)),
        host_free_(job.world.least(host_free_bytes() / job.ranks_per_node)),
        disk_free_(job.has_disk ? job.world.least(free_bytes_at(config_.memory.disk.value()).value_or(Limits::kNone) /
                                                  job.ranks_per_node)
                                : 0),
        given_{config_.memory.budget.value_or(Limits::kNone),
               config_.memory.host_budget ? *config_.memory.host_budget / ranks_per_node_ : Limits::kNone,
               Limits::kNone,
               config_.memory.disk_budget ? *config_.memory.disk_budget / ranks_per_node_ : Limits::kNone} {
    if (device_.free_bytes) device_.free_bytes = job.world.least(*device_.free_bytes);
  }

  Fit fit(const Policy* earlier) const {
    const Limits limits = with_what_is_free();
    const Limits within{limits.device - margin_, limits.host - margin_, limits.together - margin_, limits.disk};
    std::optional<Choice> choice = earlier != nullptr ? if_it_fits(*earlier, within) : std::nullopt;
    const bool is_earlier = choice.has_value();
    if (!choice) choice = finder_.fastest_that_fits(fixed_, within);
    if (choice) {
      std::vector<std::string> lacking = shortfalls(choice->plan);
      return {std::move(*choice), std::min(limits.device, limits.together), std::min(limits.host, limits.together),
              std::move(lacking), is_earlier};
    }
    // Perhaps only this machine is too small. Then the plan is for one with a larger disk, or more host memory, or a
    // larger card too.
    std::vector<Limits> larger = {{limits.device, given_.host, Limits::kNone, given_.disk}, given_};
    if (job_.has_disk) larger.insert(larger.begin(), {limits.device, limits.host, limits.together, given_.disk});
    for (const Limits& looser : larger) {
      choice = finder_.fastest_that_fits(fixed_, looser);
      if (choice) {
        return {std::move(*choice), looser.device, looser.host, {refusal(limits)}};
      }
    }
    does_not_fit("{}", refusal(given_));
  }

 private:
  std::optional<Choice> if_it_fits(Policy policy, const Limits& limits) const {
    policy.vocab_rows = finder_.request().vocab_rows_under(policy);
    Plan plan = make_plan(finder_.request(), policy);
    const int64_t device = plan.device_bytes();
    const int64_t host = plan.host_bytes();
    const bool has_disk_enough = plan.bytes_in(Space::disk) <= (job_.has_disk ? limits.disk : 0);
    if (device <= limits.device && host <= limits.host && device + host <= limits.together && has_disk_enough)
      return Choice{std::move(policy), std::move(plan)};
    log::warn(
        "the checkpoint's placement no longer fits, so the results will differ from an unbroken run's by rounding");
    return std::nullopt;
  }

  Limits with_what_is_free() const {
    const MemoryConfig& memory = config_.memory;
    Limits limits = given_;
    if (job_.has_disk && !memory.disk_budget) limits.disk = spare(disk_free_);
    if (device_.is_cuda) {
      if (!memory.budget) limits.device = spare(*device_.free_bytes);
      if (!memory.host_budget) limits.host = spare(host_free_);
    } else if (!memory.budget || !memory.host_budget) {
      limits.together = spare(host_free_);
    }
    return limits;
  }

  // A budget that was given may eat into the reserve, but not all of it.
  std::vector<std::string> shortfalls(const Plan& plan) const {
    std::vector<std::string> found;
    const auto check = [&](int64_t needed, int64_t free, std::string_view where, const char* key) {
      const int64_t most = free - reserve_of(free) / 2;
      if (needed <= most) return;
      found.push_back(fmt::format("the plan needs {} {}, and there is room for {}. Lower {}, or use \"auto\".",
                                  format_bytes(needed), where, format_bytes(most), key));
    };
    if (job_.has_disk) check(plan.bytes_in(Space::disk), disk_free_, "in memory.disk", "memory.disk_budget");
    if (!device_.is_cuda) {
      check(plan.device_bytes() + plan.host_bytes(), host_free_, "of this machine's memory",
            "memory.budget and memory.host_budget");
      return found;
    }
    if (device_.free_bytes) check(plan.device_bytes(), *device_.free_bytes, "on " + device_.name, "memory.budget");
    check(plan.host_bytes(), host_free_, "of host memory", "memory.host_budget");
    return found;
  }

  std::string refusal(const Limits& limits) const {
    return why_nothing_fits({job_, device_, finder_, fixed_, given_, spare(host_free_), ranks_per_node_}, limits);
  }

  const Job& job_;
  const Config& config_;
  int64_t ranks_per_node_, margin_;
  DeviceInfo device_;
  mutable PolicyFinder finder_;  // only its cache changes
  Fixed fixed_;
  int64_t host_free_, disk_free_;  // for each rank
  Limits given_;
};

// cuDNN's attention becomes a candidate if its workspace still fits under the policy that was chosen without it.
void offer_room_to_cudnn(const Job& job, const DeviceInfo& device, Fit& fit) {
  Request request = job.request(device.target);
  request.has_room_for_cudnn = true;
  const Target& target = request.targets.device;
  Plan& plan = fit.choice.plan;
  bool lacks_scratch = false;
  for (const Instruction& instruction : plan.instructions) {
    for (const KernelVariant variant : target.variants(instruction.op))
      lacks_scratch |= target.scratch_bytes(with_variant(instruction.op, variant)) > scratch_of(instruction.op)->bytes;
  }
  if (job.world.least(lacks_scratch ? 1 : 0) == 0) return;
  Plan roomy = make_plan(request, fit.choice.policy);
  const int64_t most = std::min(fit.device_budget, device.free_bytes ? spare(*device.free_bytes) : Limits::kNone);
  if (job.world.least(most - roomy.device_bytes()) >= 0) plan = std::move(roomy);
}

constexpr int kMostDryRuns = 5;

// Libraries that lack memory for their kernels give all kinds of errors, so any error that leaves the card working is
// taken for a lack of memory.
bool passes_dry_run(const Job& job, Device& card, const Fit& fit, bool is_last_try) {
  try {
    const int64_t left = dry_run(fit.choice.plan, card);
    // CUDA graphs and the driver will need a little more. That is no reason to override a given budget, or to change a
    // checkpoint's policy and with it the bits.
    const bool is_settled = job.config.memory.budget || fit.is_earlier || is_last_try;
    if (is_settled || left >= reserve_of(*card.info().free_bytes) / 4) return true;
    log::warn("the plan is too large for this card: with the kernels loaded, only {} is left.", format_bytes(left));
  } catch (const Error& error) {
    card.synchronize();  // which throws if it is the card that has failed
    if (is_last_try) throw;
    log::warn("the plan may be too large for this card: {}", error.what());
  }
  return false;
}

}  // namespace

Fit fit_job(const Job& job, const DeviceInfo& device, const Policy* earlier) {
  require_usable_fp8(job, device);
  require_disk_if_forced(job);
  const std::optional<MachineRates> rates = find_rates(job, device);
  // The policy is chosen for the first rank. Another rank's shards may need a little more scratch, and then the search
  // runs again with a margin.
  for (int64_t margin = 0;;) {
    Fit fit = Fitter(job, device, rates, margin).fit(earlier);
    fit.rates = rates;
    Plan& plan = fit.choice.plan;
    if (job.rank.index != 0) plan = make_plan(job.request(device.target), fit.choice.policy);
    const int64_t room =
        job.world.least(std::min(fit.device_budget - plan.device_bytes(), fit.host_budget - plan.host_bytes()));
    if (room >= 0) offer_room_to_cudnn(job, device, fit);
    if (room >= 0 || !fit.shortfalls.empty()) return fit;
    margin = 2 * margin - room;
  }
}

Fit fit_run(const Job& job, Device& device, const Policy* earlier, const KernelChoices& earlier_kernels) {
  DeviceInfo info = device.info();
  for (int retries = 0;; ++retries) {
    Fit fit = fit_job(job, info, earlier);
    if (!fit.shortfalls.empty()) does_not_fit("{}", fit.shortfalls.front());
    for (const std::string& line : explain_fit(job, info, fit)) log::info("{}", line);
    fit.kernels = choose_kernels(job, info, fit.choice.plan, fit.is_earlier ? earlier_kernels : KernelChoices());
    if (!info.free_bytes) return fit;

    bool has_room = false;
    job.world.guard([&] { has_room = passes_dry_run(job, device, fit, retries + 1 == kMostDryRuns); });
    if (job.world.least(has_room ? 1 : 0) == 1) return fit;
    // How much was missing cannot be known, so each retry gives up twice as much memory as the one before.
    const int64_t less = *info.free_bytes - (reserve_of(*device.info().free_bytes) << retries);
    info.free_bytes = job.world.least(std::clamp<int64_t>(less, 0, device.free_bytes_now().value()));
    log::info("planning again, as if {} of the card's memory were free", format_bytes(*info.free_bytes));
  }
}

}  // namespace snug
