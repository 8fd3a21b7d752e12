#include "plan/summary.hpp"

#include <fmt/format.h>

#include <functional>
#include <numeric>

#include "plan/passes/lifetimes.hpp"

namespace snug {

Peak peak_of(const Plan& plan, Tier tier) {
  std::vector<int64_t> live(plan.instructions.size());
  for (const Space space : {Space::device, Space::pinned, Space::pageable, Space::disk}) {
    if (tier_of(space) != tier) continue;
    const std::vector<int64_t> bytes = live_bytes(plan, space);
    std::transform(live.begin(), live.end(), bytes.begin(), live.begin(), std::plus());
  }
  Peak peak{.instruction = static_cast<int>(std::max_element(live.begin(), live.end()) - live.begin()), .bytes = {}};
  for (int32_t id = 0; id < std::ssize(plan.buffers); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (tier_of(buffer.space) != tier) continue;
    if (peak.instruction < buffer.first_use || peak.instruction > buffer.last_use) continue;
    peak.bytes[static_cast<size_t>(buffer.kind)] += buffer.footprint();
    peak.buffers.push_back(id);
  }
  std::stable_sort(peak.buffers.begin(), peak.buffers.end(),
                   [&](int32_t a, int32_t b) { return plan.buffers[a].bytes() > plan.buffers[b].bytes(); });
  return peak;
}

int64_t total(const BytesByKind& bytes) { return std::accumulate(bytes.begin(), bytes.end(), int64_t{0}); }

Traffic traffic_of(const Plan& plan) {
  Traffic traffic;
  for_each_instruction(plan, plan.main_loops(), [&](const Instruction& instruction, int64_t runs) {
    if (is_collective(instruction.op)) {
      const Kind kind = plan.buffers[operands(instruction.op).begin()->span().buffer].kind;
      traffic.to_other_ranks[static_cast<size_t>(kind)] += runs * wire_bytes(instruction.op, plan.rank.count);
    }
    if (const std::optional<DiskCopy> disk = disk_copy(plan, instruction.op)) {
      const Kind kind = plan.buffers[disk->copy->to.buffer].kind;
      (disk->writes ? traffic.to_disk : traffic.from_disk)[static_cast<size_t>(kind)] += runs * disk->bytes;
    }
    const op::Copy<>* copy = copy_over_the_bus(plan, instruction.op);
    if (copy == nullptr) return;
    const Buffer& to = plan.buffers[copy->to.buffer];
    BytesByKind& moved = to.space == Space::device ? traffic.to_device : traffic.to_host;
    moved[static_cast<size_t>(to.kind)] += runs * copy->to.bytes;
  });
  return traffic;
}

const op::Copy<>* copy_over_the_bus(const Plan& plan, const Op& op) {
  const auto is_on_device = [&](const Span& span) { return plan.buffers[span.buffer].space == Space::device; };
  const auto* copy = std::get_if<op::Copy<>>(&op);
  return copy != nullptr && is_on_device(copy->from) != is_on_device(copy->to) && !disk_copy(plan, op) ? copy : nullptr;
}

std::optional<DiskCopy> disk_copy(const Plan& plan, const Op& op) {
  const auto* copy = std::get_if<op::Copy<>>(&op);
  if (copy == nullptr) return std::nullopt;
  const Space from = plan.buffers[copy->from.buffer].space, to = plan.buffers[copy->to.buffer].space;
  if (from == Space::files) return DiskCopy{copy, false, copy->from.elements() * size_of(plan.file_dtype)};
  if (from != Space::disk && to != Space::disk) return std::nullopt;
  return DiskCopy{copy, to == Space::disk, copy->from.bytes};
}

int64_t wire_bytes(const Op& op, int ranks) {
  if (const auto* sum = std::get_if<op::AllReduce<>>(&op)) return 2 * sum->data.bytes * (ranks - 1) / ranks;
  if (const auto* scatter = std::get_if<op::ReduceScatter<>>(&op)) return scatter->part.bytes * (ranks - 1);
  if (const auto* gather = std::get_if<op::AllGather<>>(&op)) return gather->part.bytes * (ranks - 1);
  return 0;
}

std::string describe_instruction(const Plan& plan, int instruction) {
  return fmt::format("{} in {}", name_of(plan.instructions[instruction].op),
                     plan.parts[plan.instructions[instruction].part]);
}

std::string describe_shape(const Buffer& buffer) {
  return fmt::format("{}{} [{}{}]", buffer.slots > 1 ? fmt::format("{} x ", buffer.slots) : "", name_of(buffer.dtype),
                     buffer.rows > 1 ? fmt::format("{}, ", buffer.rows) : "", buffer.columns);
}

}  // namespace snug
