#include "plan/search/estimate.hpp"

#include "plan/summary.hpp"

namespace snug {
namespace {

// Work that is hidden behind the compute still takes some of its bandwidth, and leaves gaps at the edges.
constexpr double kCostOfHiddenWork = 0.05;

constexpr double kCollectiveSeconds = 30e-6;

double op_seconds(const Op& op, const Rates& rates) {
  return rates.op_seconds + matmul_flops(op) / rates.flops + moved_bytes(op) / rates.memory_bytes;
}

}  // namespace

void Estimator::add(const Plan& plan, const Op& op, Stream stream, int64_t runs) {
  const Rates& rates = request_.targets.device.rates;
  overlaps_ |= stream == Stream::upload && rates.has_own_cores;
  if (const op::Copy<>* copy = copy_over_the_bus(plan, op)) {
    (plan.buffers[copy->to.buffer].space == Space::device ? bytes_up_ : bytes_down_) += runs * copy->to.bytes;
    return;
  }
  if (is_collective(op)) {
    const double wire = static_cast<double>(wire_bytes(op, plan.rank.count)) / rates.network_bytes;
    busy_.network += static_cast<double>(runs) * (kCollectiveSeconds + wire);
    return;
  }
  const bool on_host = tier_of(stream) == Tier::host;
  const double seconds = static_cast<double>(runs) * op_seconds(op, request_.targets[tier_of(stream)].rates);
  (on_host ? busy_.host : busy_.compute) += seconds;
  if (stream == Stream::host_update) update_ += seconds;
  is_in_forward_ &= !std::holds_alternative<op::LossSum<>>(op);
  if (is_in_forward_ && !on_host) forward_ += seconds;
}

Estimate Estimator::total() const {
  const double up = static_cast<double>(bytes_up_) / request_.targets.device.rates.bus_bytes;
  const double down = static_cast<double>(bytes_down_) / request_.targets.device.rates.bus_bytes;
  Estimate estimate = busy_;
  estimate.bus = up + down;
  const double in_turn = estimate.compute + estimate.bus + estimate.host + estimate.network;
  const double busiest = std::max({estimate.compute, up, down, estimate.network, estimate.host - update_}) +
                         std::max(0.0, update_ - forward_);
  estimate.seconds = overlaps_ ? busiest + kCostOfHiddenWork * (in_turn - busiest) : in_turn;
  return estimate;
}

}  // namespace snug
