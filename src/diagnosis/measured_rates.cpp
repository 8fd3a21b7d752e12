#include "diagnosis/measured_rates.hpp"

#include <limits>

#include "diagnosis/bench.hpp"
#include "job/fitting.hpp"
#include "job/kernel_choice.hpp"
#include "plan/summary.hpp"
#include "runtime/cpu_device.hpp"
#include "tune/timing.hpp"

namespace snug {
namespace {

constexpr int64_t kTimedSteps = 4;

// Of all the ops of one kind, in a step.
struct Work {
  double runs = 0, flops = 0, bytes = 0, seconds = 0;
};

// What a byte costs the matmuls beside their FLOPs, by least squares on their relative errors. On a CPU that is more
// than a copy takes, because a matmul packs its operands first.
double seconds_per_matmul_byte(const Plan& plan, const std::vector<double>& seconds) {
  double flops = 0, bytes = 0, flops_squared = 0, bytes_squared = 0, products = 0;
  for_each_instruction(plan, plan.main_loops(), [&](const Instruction& instruction, int64_t runs) {
    if (kind_of(instruction.op) == OpKind::attention || matmul_flops(instruction.op) == 0) return;
    const double taken = seconds[&instruction - plan.instructions.data()] / static_cast<double>(runs);
    const double flop_rate = matmul_flops(instruction.op) / taken, byte_rate = moved_bytes(instruction.op) / taken;
    flops += flop_rate;
    bytes += byte_rate;
    flops_squared += flop_rate * flop_rate;
    bytes_squared += byte_rate * byte_rate;
    products += flop_rate * byte_rate;
  });
  return (bytes * flops_squared - flops * products) / (flops_squared * bytes_squared - products * products);
}

Rates rates_from(Rates rates, const Plan& plan, const std::vector<double>& seconds) {
  Work matmuls, attention, copies, others;
  rates.op_seconds = std::numeric_limits<double>::infinity();
  for_each_instruction(plan, plan.main_loops(), [&](const Instruction& instruction, int64_t count) {
    const Op& op = instruction.op;
    if (rates.has_own_cores && instruction.stream != Stream::compute) return;
    if (std::holds_alternative<op::LoadBatch<>>(op)) return;  // it is done before the step
    Work& work = copy_over_the_bus(plan, op) != nullptr ? copies
                 : kind_of(op) == OpKind::attention     ? attention
                 : matmul_flops(op) > 0                 ? matmuls
                                                        : others;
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
  if (!rates.has_own_cores) {
    rates.bus_bytes = copies.bytes / 2 / rest(copies, 0);  // each byte is read and written
    const double for_matmuls = matmuls.bytes * std::max(1 / rates.memory_bytes, seconds_per_matmul_byte(plan, seconds));
    rates.memory_bytes = (others.bytes + matmuls.bytes) / (rest(others, 0) + for_matmuls);
  }
  rates.attention_flops = attention.flops / rest(attention, attention.bytes / rates.memory_bytes);
  // One rate serves the bytes of all ops, so the rate for FLOPs takes up whatever that leaves of their whole time.
  const Work both{matmuls.runs + others.runs, matmuls.flops, matmuls.bytes + others.bytes,
                  matmuls.seconds + others.seconds};
  const double flops = both.flops / rest(both, both.bytes / rates.memory_bytes);
  rates.fp8_flops *= flops / rates.flops;
  rates.flops = flops;
  return rates;
}

}  // namespace

std::optional<PerTier<Rates>> measure_rates(const Job& job, Device& device) {
  if (!gives_times(device)) return std::nullopt;
  Plan plan = fit_job(job, device.info()).choice.plan;
  choose_kernels(job, device.info(), plan, {});
  Rates rates = rates_from(device.info().target.rates, plan, time_instructions(job, plan, device, kTimedSteps));
  if (!device.info().is_cuda) return PerTier<Rates>{rates, rates};

  const CopyRates copies = measure_copy_rates(device).value();
  rates.bus_bytes = std::min(copies.to_card, copies.to_host);
  // Cards without a link of their own reach each other through the host, and so cross the bus twice.
  rates.network_bytes = rates.bus_bytes / 2;
  // A card's host only passes over large buffers, as a copy does.
  Rates host = kCpuRates;
  host.memory_bytes = measure_copy_rates(*open_cpu(job.threads)).value().on_card;
  return PerTier<Rates>{rates, host};
}

}  // namespace snug
