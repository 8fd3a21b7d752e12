#include "plan/passes/update.hpp"

namespace snug {

void write_update(PlanWriter& writer, const std::vector<GroupBuffers>& groups, const PerTier<Span>& scalars,
                  const PerTier<Span>& totals) {
  // In the order of the forward pass, so that the next step can start while the host is still updating later groups.
  for (const GroupBuffers& kept : groups) {
    if (!kept.master) continue;
    const Tier tier = kept.placement.state.tier;
    const auto temporary = [&](const char* name, int64_t elements) {
      return writer.add_buffer(
          {kept.group.name + " " + name, Kind::scratch, DType::f32, 1, elements, writer.buffer(kept.master).space});
    };
    const Optimizer::Operands spans{.range = kept.range,
                                    .is_shared = !kept.bounds.empty(),
                                    .scalars = scalars[tier],
                                    .totals = totals[tier],
                                    .gradient = kept.gradient,
                                    .master = kept.master,
                                    .rounded = kept.weight_copy(),
                                    .state = kept.state,
                                    .temporary = temporary};
    for (Op& op : writer.request().optimizer->update(kept.group, spans)) {
      writer.emit(std::move(op), tier == Tier::host ? Stream::host_update : Stream::compute);
    }
  }
}

}  // namespace snug
