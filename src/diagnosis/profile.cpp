#include "diagnosis/profile.hpp"

#include <algorithm>
#include <map>

#include "plan/summary.hpp"
#include "tune/timing.hpp"

namespace snug {
namespace {

double best_matmul_rate(Device& device) {
  const Target& target = device.info().target;
  const int64_t side = device.info().is_cuda ? 4096 : 1536;
  const Span matrix{.buffer = 0, .dtype = target.dtype, .bytes = side * side * size_of(target.dtype)};
  op::Matmul<> matmul{.shape = {side, side, side, false, true},
                      .a = matrix,
                      .b = matrix,
                      .out = matrix.part(matrix.bytes, matrix.bytes)};
  matmul.scratch = matrix.part(2 * matrix.bytes, target.scratch_bytes(matmul));
  const Memory memory = device.allocate(Space::device, 2 * matrix.bytes + matmul.scratch.bytes);
  device.fill(memory.get(), std::byte{0x3c}, matrix.bytes);  // about 0.01, in bf16 and in fp32
  const std::array buffers = {memory.get()};
  return matmul_flops(matmul) / best_seconds(device, [&] { device.run(Stream::compute, matmul, Addresses(buffers)); });
}

// The cost of running an instruction once.
ProfileRow profile_row(const Plan& plan, const Instruction& instruction, const Ceilings& ceilings) {
  const std::string name(name_of(instruction.op));
  if (is_collective(instruction.op)) {
    return {.name = name,
            .resource = Resource::network,
            .bytes = static_cast<double>(wire_bytes(instruction.op, plan.rank.count))};
  }
  if (const std::optional<DiskCopy> disk = disk_copy(plan, instruction.op)) {
    return {.name = disk->writes ? "write to the disk" : "read from the disk",
            .resource = Resource::disk,
            .bytes = static_cast<double>(disk->bytes)};
  }
  if (const op::Copy<>* copy = copy_over_the_bus(plan, instruction.op)) {
    const bool arrives = plan.buffers[copy->to.buffer].space == Space::device;
    const auto bytes = static_cast<double>(copy->from.bytes);
    return {.name = arrives ? "copy to the device" : "copy to the host",
            .resource = Resource::bus,
            .bytes = bytes,
            .bound_seconds = bytes / ceilings.bus_bytes};
  }
  ProfileRow row{.name = name,
                 .resource = Resource::host,
                 .flops = matmul_flops(instruction.op),
                 .bytes = moved_bytes(instruction.op)};
  if (tier_of(instruction.stream) == Tier::host) return row;
  const double computing = row.flops / ceilings.flops, moving = row.bytes / ceilings.memory_bytes;
  row.resource = computing > moving ? Resource::compute : Resource::memory;
  row.bound_seconds = std::max(computing, moving);
  return row;
}

}  // namespace

std::optional<Ceilings> measure_ceilings(Device& device) {
  const std::optional<CopyRates> copies = measure_copy_rates(device);
  if (!copies) return std::nullopt;
  return Ceilings{best_matmul_rate(device), copies->on_card, std::max(copies->to_card, copies->to_host)};
}

Resource Profile::limit() const {
  const auto [compute, memory, bus, network, host, disk] = busy_seconds;
  const double most = std::max({bus, network, host, disk});
  if (compute + memory >= most) return compute >= memory ? Resource::compute : Resource::memory;
  if (most == bus) return Resource::bus;
  if (most == disk) return Resource::disk;
  return most == network ? Resource::network : Resource::host;
}

Profile profile_of(const Plan& plan, const Rates& rates, const std::optional<Measured>& measured) {
  const Ceilings ceilings = measured ? measured->ceilings : Ceilings{rates.flops, rates.memory_bytes, rates.bus_bytes};
  std::map<std::pair<std::string, Resource>, ProfileRow> rows;
  for_each_instruction(plan, plan.main_loops(), [&](const Instruction& instruction, int64_t runs) {
    if (std::holds_alternative<op::LoadBatch<>>(instruction.op) ||
        std::holds_alternative<op::ReadTotals<>>(instruction.op))
      return;
    const ProfileRow one = profile_row(plan, instruction, ceilings);
    ProfileRow& row = rows.try_emplace({one.name, one.resource}, ProfileRow{one.name, one.resource}).first->second;
    const auto count = static_cast<double>(runs);
    row.calls += runs;
    row.flops += count * one.flops;
    row.bytes += count * one.bytes;
    if (!measured) return;
    row.seconds += measured->seconds[&instruction - plan.instructions.data()];
    row.bound_seconds += count * one.bound_seconds;
  });

  Profile profile;
  if (measured) profile.ceilings = ceilings;
  for (const auto& [key, row] : rows) {
    double& busy = profile.busy_seconds[static_cast<size_t>(row.resource)];
    busy = row.resource == Resource::bus && rates.has_own_cores ? std::max(busy, row.seconds) : busy + row.seconds;
    profile.rows.push_back(row);
  }
  std::stable_sort(profile.rows.begin(), profile.rows.end(), [](const ProfileRow& a, const ProfileRow& b) {
    return std::tie(a.seconds, a.flops, a.bytes) > std::tie(b.seconds, b.flops, b.bytes);
  });
  return profile;
}

}  // namespace snug
