#include "diagnosis/measured_rates.hpp"

#include "diagnosis/bench.hpp"
#include "job/fitting.hpp"
#include "job/kernel_choice.hpp"
#include "plan/summary.hpp"
#include "runtime/cpu_device.hpp"
#include "tune/timing.hpp"

namespace snug {
namespace {

constexpr int64_t kTimedSteps = 5;

// Of all the ops of one kind, in a step.
struct Work {
  double runs = 0, flops = 0, bytes = 0, seconds = 0;
};

Rates rates_from(Rates rates, const Plan& plan, const std::vector<double>& seconds) {
  Work matmuls, attention, others;
  rates.op_seconds = std::numeric_limits<double>::infinity();
  for_each_instruction(plan, plan.main_loops(), [&](const Instruction& instruction, int64_t count) {
    const Op& op = instruction.op;
    if (instruction.stream != Stream::compute || copy_over_the_bus(plan, op) != nullptr) return;
    Work& work = kind_of(op) == OpKind::attention ? attention : matmul_flops(op) > 0 ? matmuls : others;
    const auto runs = static_cast<double>(count);
    const double taken = seconds[&instruction - plan.instructions.data()];
    work = {work.runs + runs, work.flops + runs * matmul_flops(op), work.bytes + runs * moved_bytes(op),
            work.seconds + taken};
    rates.op_seconds = std::min(rates.op_seconds, taken / runs);
  });
  // What is left of the time once the other terms of the estimate are taken off. Noise must not bring it near zero.
  const auto rest = [&](const Work& work, double for_bytes) {
    return std::max(work.seconds - work.runs * rates.op_seconds - for_bytes, work.seconds / 4);
  };
  rates.memory_bytes = others.bytes / rest(others, 0);
  rates.attention_flops = attention.flops / rest(attention, attention.bytes / rates.memory_bytes);
  const double flops = matmuls.flops / rest(matmuls, matmuls.bytes / rates.memory_bytes);
  rates.fp8_flops *= flops / rates.flops;
  rates.flops = flops;
  return rates;
}

}  // namespace

std::optional<PerTier<Rates>> measure_rates(const Job& job, Device& device) {
  const std::optional<CopyRates> copies = measure_copy_rates(device);
  if (!copies) return std::nullopt;
  Plan plan = fit_job(job, device.info()).choice.plan;
  choose_kernels(job, device.info(), plan, {});
  Rates rates = rates_from(device.info().target.rates, plan, time_instructions(job, plan, device, kTimedSteps));
  rates.bus_bytes = std::min(copies->to_card, copies->to_host);
  if (!device.info().is_cuda) return PerTier<Rates>{rates, rates};

  // Cards without a link of their own reach each other through the host, and so cross the bus twice.
  rates.network_bytes = rates.bus_bytes / 2;
  // A card's host only passes over large buffers, as a copy does.
  Rates host = kCpuRates;
  host.memory_bytes = measure_copy_rates(*open_cpu(job.threads)).value().on_card;
  return PerTier<Rates>{rates, host};
}

}  // namespace snug
