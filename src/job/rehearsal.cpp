#include "job/rehearsal.hpp"

#include <set>

#include "base/units.hpp"
#include "tune/candidates.hpp"

namespace snug {
namespace {

// More than all the kernels of cuBLASLt and cuDNN that one job could load.
constexpr int64_t kAmpleBytes = 4 * kGiB;

bool is_kernel_on_card(const Plan& plan, const Step& step) {
  const auto all = operands(step.op);
  return !is_on_host(step.lane) && !is_collective(step.op) && std::all_of(all.begin(), all.end(), [&](const auto& one) {
    return plan.buffers[one.span().buffer].space == Space::device;
  });
}

// Ops with the same one load the same kernels.
std::string kind_of(const Op& op) {
  std::string kind = choice_key(op) + describe_shape(op);
  for (const auto& operand : operands(op)) kind += " " + std::to_string(operand.span().bytes);
  return kind;
}

void run_each_kind_of_op(const Plan& plan, Device& card, std::byte* arena) {
  std::vector<std::byte*> buffers;
  buffers.reserve(plan.buffers.size());
  for (const Buffer& buffer : plan.buffers)
    buffers.push_back(buffer.space == Space::device ? arena + buffer.offset : nullptr);
  const Addresses at(buffers);
  std::set<std::string> seen;
  for (const Step& step : plan.steps) {
    if (!is_kernel_on_card(plan, step) || !seen.insert(kind_of(step.op)).second) continue;
    // Zero is a valid index, offset and count, which what an earlier op left there need not be.
    for (const auto& operand : operands(step.op)) {
      if (operand.reads()) card.run(Lane::compute, op::Fill{.out = operand.span()}, at);
    }
    card.run(Lane::compute, step.op, at);
  }
  card.synchronize();
}

}  // namespace

int64_t rehearse(const Plan& plan, Device& card) {
  const Memory arena = card.allocate(Space::device, plan.device_bytes());
  if (card.free_bytes_now().value() < kAmpleBytes) run_each_kind_of_op(plan, card, arena.get());
  return card.free_bytes_now().value();
}

}  // namespace snug
