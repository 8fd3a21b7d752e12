// Most update rules work on any range of a group, where its state is. Muon's Newton-Schulz iteration needs whole
// matrices and is mostly matmuls. It always runs on the device, and the ranks share the work: of N groups with the
// same layout, rank r takes the r-th. So all ranks run the same instructions, and the device holds two groups'
// directions at most, which in bf16 are no larger than the one fp32 gradient that the backward pass held.
#include "plan/passes/update.hpp"

#include "base/units.hpp"
#include "plan/placement/disk_stager.hpp"
#include "plan/placement/mover.hpp"

namespace snug {
namespace {

// For the update of a group on disk.
constexpr int64_t kLeastParts = 8, kMostParts = 64, kLargePart = int64_t{1} << 24;

class UpdateWriter {
 public:
  UpdateWriter(PlanWriter& writer, const PerTier<Span>& scalars, const PerTier<Span>& totals)
      : writer_(writer),
        optimizer_(*writer.request().optimizer),
        rank_(writer.request().rank),
        scalars_(scalars),
        totals_(totals) {}

  // In the order of the forward pass, so that the next step can start while the host is still updating later groups.
  void write(const std::vector<GroupBuffers>& groups) {
    std::vector<UpdateSet> sets = assign_to_ranks(groups);
    for (size_t index = 0; index < sets.size(); ++index) {
      if (!needs_whole_matrices(sets[index])) {
        finish(*sets[index].front().kept, {});
        continue;
      }
      // The host computes the next set's directions early, so that it is busy while the device runs Newton-Schulz.
      start_on_host(sets[index]);
      if (index + 1 < sets.size() && needs_whole_matrices(sets[index + 1])) start_on_host(sets[index + 1]);
      write_set(sets[index]);
    }
  }

 private:
  struct Update {
    const GroupBuffers* kept;
    Span on_host;  // its direction, if its state is there
  };
  // Groups on which the ranks run Newton-Schulz at the same time, one each, or one group that does not need it.
  using UpdateSet = std::vector<Update>;

  static Tier update_tier(const GroupBuffers& kept) { return kept.placement.update_tier(); }
  static bool is_on_disk(const GroupBuffers& kept) { return kept.placement.state.tier == Tier::disk; }
  bool needs_whole_matrices(const UpdateSet& set) const {
    return optimizer_.needs_whole_matrices(set.front().kept->group);
  }

  std::vector<UpdateSet> assign_to_ranks(const std::vector<GroupBuffers>& groups) const {
    std::vector<UpdateSet> sets;
    for (const GroupBuffers& kept : groups) {
      if (!kept.master) continue;
      const auto has_room = [&](const UpdateSet& set) {
        return std::ssize(set) < rank_.count && needs_whole_matrices(set) &&
               have_same_layout(set.front().kept->group, kept.group);
      };
      const bool is_shared = rank_.count > 1 && optimizer_.needs_whole_matrices(kept.group);
      const auto set = is_shared ? std::find_if(sets.begin(), sets.end(), has_room) : sets.end();
      (set == sets.end() ? sets.emplace_back() : *set).push_back({&kept});
    }
    return sets;
  }

  // A buffer for as much of a group's direction as this rank has state for.
  Span add_direction(const GroupBuffers& kept, Tier tier) {
    const Home home{tier, kept.placement.state.is_sharded, writer_.request().targets.device.dtype};
    return writer_.add_buffer(buffer_for(writer_, kept.group, "direction", Kind::optimizer, home));
  }

  void start_on_host(UpdateSet& set) {
    for (auto& [kept, on_host] : set) {
      if (on_host || update_tier(*kept) != Tier::host) continue;
      on_host = add_direction(*kept, Tier::host);
      emit(*kept, optimizer_.direction(kept->group, operands_of(*kept, on_host)));
    }
  }

  void write_set(const UpdateSet& set) {
    const ParameterGroup& layout = set.front().kept->group;
    // One buffer for the group that this rank orthogonalizes and for the others, so all ranks need the same memory.
    const Span both =
        writer_.add_buffer({writer_.name({layout.name, " whole direction"}), Kind::optimizer,
                            writer_.request().targets.device.dtype, rank_.has_collectives ? 2 : 1, layout.elements});
    const Span own = both.slice(0, layout.elements);
    const Span others = both.slice(both.elements() - layout.elements, layout.elements);

    // A rank that is left over repeats another's work, and its result is not used.
    const int count = static_cast<int>(set.size());
    for (int index = 0; index < count; ++index) gather(set[index], index == rank_.index % count ? own : others);
    for (const Op& op : optimizer_.orthogonalize(layout, own)) writer_.emit(Op(op));
    for (int index = 0; index < count; ++index) {
      // A sum to which all ranks but one give zeros is a broadcast, or a scatter.
      if (rank_.has_collectives) writer_.emit(op::Fill<>{std::byte{0}, others});
      scatter_and_finish(set[index], index == rank_.index ? own : others);
    }
  }

  // Brings the group's whole direction to `whole`, on the device.
  void gather(const Update& update, const Span& whole) {
    const GroupBuffers& kept = *update.kept;
    const bool is_sharded = kept.placement.state.is_sharded;
    const Span part = is_sharded ? add_direction(kept, Tier::device) : whole;
    if (update.on_host) {
      writer_.emit(op::Copy<>{update.on_host, part}, Stream::upload);
    } else {
      emit(kept, optimizer_.direction(kept.group, operands_of(kept, part)));
    }
    if (is_sharded) writer_.emit(op::AllGather<>{part, whole});
  }

  void scatter_and_finish(const Update& update, const Span& whole) {
    const GroupBuffers& kept = *update.kept;
    Span part = whole;
    if (kept.placement.state.is_sharded) {
      part = add_direction(kept, Tier::device);
      writer_.emit(op::ReduceScatter<>{whole, part});
    } else if (rank_.has_collectives) {
      writer_.emit(op::AllReduce<>{whole});
    }
    if (update.on_host) writer_.emit(op::Copy<>{part, update.on_host}, Stream::download);
    finish(kept, update.on_host ? update.on_host : part);
  }

  void finish(const GroupBuffers& kept, const Span& direction) {
    const Optimizer::Operands whole = operands_of(kept, direction);
    if (!is_on_disk(kept) || !optimizer_.is_elementwise(kept.group))
      return emit(kept, optimizer_.update(kept.group, whole));
    // In parts, which keeps the host's buffers small, and the disk busy while the host computes.
    const int64_t parts = std::clamp(ceil_div(kept.range.count, kLargePart), kLeastParts, kMostParts);
    const int64_t size = round_up(ceil_div(kept.range.count, parts), kDiskAlignment);
    std::vector<Op> ops;
    for (int64_t first = 0; first < kept.range.count; first += size) {
      Optimizer::Operands part = whole;
      part.range = {kept.range.first + first, std::min(size, kept.range.count - first)};
      for (Span* span : {&part.gradient, &part.master}) *span = span->slice(first, part.range.count);
      for (Span& span : part.state) span = span.slice(first, part.range.count);
      for (const Op& op : optimizer_.update(kept.group, part)) ops.push_back(op);
    }
    emit(kept, ops);
  }

  Optimizer::Operands operands_of(const GroupBuffers& kept, const Span& direction) {
    const auto temporary = [this, &kept](const char* name, int64_t elements) {
      return writer_.add_buffer({kept.group.name + " " + name, Kind::scratch, DType::f32, 1, elements,
                                 update_tier(kept) == Tier::host ? Space::pageable : Space::device});
    };
    return {.range = kept.range,
            .is_shared = !kept.bounds.empty(),
            .scalars = scalars_[update_tier(kept)],
            .totals = totals_[update_tier(kept)],
            .gradient = kept.gradient,
            .master = kept.master,
            .rounded = is_on_disk(kept) ? Span{} : kept.weight_copy(),
            .direction = direction,
            .state = kept.state,
            .temporary = temporary};
  }

  // Where the group's state is.
  void emit(const GroupBuffers& kept, const std::vector<Op>& ops) {
    if (is_on_disk(kept)) return write_through_host(writer_, kept, ops);
    for (const Op& op : ops)
      writer_.emit(Op(op), update_tier(kept) == Tier::host ? Stream::host_update : Stream::compute);
  }

  PlanWriter& writer_;
  const Optimizer& optimizer_;
  const Rank& rank_;
  const PerTier<Span>&scalars_, &totals_;
};

}  // namespace

void write_update(PlanWriter& writer, const std::vector<GroupBuffers>& groups, const PerTier<Span>& scalars,
                  const PerTier<Span>& totals) {
  UpdateWriter(writer, scalars, totals).write(groups);
}

}  // namespace snug
