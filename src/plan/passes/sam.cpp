#include "plan/passes/sam.hpp"

#include "plan/placement/mover.hpp"

namespace snug {
namespace {

bool ascends_into_copy(const GroupBuffers& kept) {
  return kept.master && kept.weight_copy() && kept.placement.state.tier != Tier::disk;
}

Span ascend(PlanWriter& writer, const GroupBuffers& kept, const Span& gradient, const PerTier<Span>& totals) {
  const Request& request = writer.request();
  Home home = kept.placement.state;
  home.tier = kept.placement.update_tier();
  const Span slope = move_to(writer, kept.group, gradient, home),
             master = move_to(writer, kept.group, kept.master, home);
  home.dtype = request.targets.device.dtype;
  Span ascended = ascends_into_copy(kept) ? kept.weights : Span{};
  if (!ascended) ascended = writer.add_buffer(buffer_for(writer, kept.group, "ascended weights", Kind::weights, home));
  writer.emit(
      op::Ascend<>{kept.master.elements(), request.ascent.value().rho, totals[home.tier], slope, master, ascended},
      home.tier == Tier::host ? Stream::host_staging : Stream::compute);
  return ascended;
}

}  // namespace

PassBuffers sam_first_pass(PlanWriter& writer, const std::vector<GroupBuffers>& groups) {
  PassBuffers buffers = buffers_at_home(groups);
  for (size_t group = 0; group < groups.size(); ++group) {
    // One buffer for both gradients would hold its bytes through the forward pass between them.
    Span& gradient = buffers.gradients[group];
    if (!gradient || writer.buffer(gradient).persistent) continue;
    const GroupBuffers& kept = groups[group];
    gradient =
        writer.add_buffer(buffer_for(writer, kept.group, "ascent gradient", Kind::gradients, kept.placement.gradient));
  }
  return buffers;
}

PassBuffers sam_second_pass(PlanWriter& writer, const std::vector<GroupBuffers>& groups, std::vector<Span> gradients,
                            const PerTier<Span>& totals) {
  // Groups updated on the device get their ascended weights at once, which frees the first gradients. Groups updated on
  // the host get theirs when the pass first asks, so that only a few groups' ascended weights exist at a time.
  std::vector<Span> ready(groups.size());
  for (size_t group = 0; group < groups.size(); ++group) {
    const GroupBuffers& kept = groups[group];
    if (!kept.master) {
      ready[group] = kept.weights;
    } else if (kept.placement.state.tier == Tier::device) {
      ready[group] = ascend(writer, kept, gradients[group], totals);
    }
  }
  PassBuffers buffers = buffers_at_home(groups);
  buffers.weights = [&writer, &groups, ready, first_gradients = std::move(gradients), totals](size_t group) {
    return ready[group] ? ready[group] : ascend(writer, groups[group], first_gradients[group], totals);
  };
  return buffers;
}

void restore_weight_copies(PlanWriter& writer, const std::vector<GroupBuffers>& groups) {
  for (const GroupBuffers& kept : groups) {
    if (ascends_into_copy(kept)) move_to(writer, kept.group, kept.master, kept.placement.weights, kept.weights);
  }
}

}  // namespace snug
