#include "job/dry_run.hpp"

#include <set>

#include "base/units.hpp"
#include "tune/candidates.hpp"

namespace snug {
namespace {

// More than all the kernels of cuBLASLt and cuDNN that one job could load.
constexpr int64_t kAmpleBytes = 4 * kGiB;

bool is_kernel_on_card(const Plan& plan, const Instruction& instruction) {
  const auto all = operands(instruction.op);
  return tier_of(instruction.stream) == Tier::device && !is_collective(instruction.op) &&
         std::all_of(all.begin(), all.end(),
                     [&](const auto& one) { return plan.buffers[one.span().buffer].space == Space::device; });
}

// With zeros for first_visible a sequence is one row, and one that holds pairs may be longer than the table.
bool looks_up_positions(const Op& op) {
  const auto* forward = std::get_if<op::Embedding<>>(&op);
  const auto* backward = std::get_if<op::EmbeddingBackward<>>(&op);
  return (forward != nullptr && forward->first_visible && forward->position_table) ||
         (backward != nullptr && backward->first_visible && backward->d_position_table);
}

void run_each_kind_of_op(const Plan& plan, Device& card, std::byte* arena) {
  std::vector<std::byte*> buffers;
  buffers.reserve(plan.buffers.size());
  for (const Buffer& buffer : plan.buffers)
    buffers.push_back(buffer.space == Space::device ? arena + buffer.offset : nullptr);
  const Addresses at(buffers);
  std::set<std::string> seen;
  for (const Instruction& instruction : plan.instructions) {
    if (looks_up_positions(instruction.op)) continue;
    if (!is_kernel_on_card(plan, instruction) || !seen.insert(signature_of(instruction.op)).second) continue;
    // Zero is a valid index, offset and count. What an earlier op left in the buffer may not be.
    for (const auto& operand : operands(instruction.op)) {
      if (operand.reads()) card.run(Stream::compute, op::Fill<>{.out = operand.span()}, at);
    }
    card.run(Stream::compute, instruction.op, at);
  }
  card.synchronize();
}

}  // namespace

int64_t dry_run(const Plan& plan, Device& card) {
  const Memory arena = card.allocate(Space::device, plan.device_bytes());
  if (card.free_bytes_now().value() < kAmpleBytes) run_each_kind_of_op(plan, card, arena.get());
  return card.free_bytes_now().value();
}

}  // namespace snug
