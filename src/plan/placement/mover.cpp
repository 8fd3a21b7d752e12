#include "plan/placement/mover.hpp"

#include <utility>

namespace snug {

Buffer buffer_for(const PlanWriter& writer, const ParameterGroup& group, const char* what, Kind kind,
                  const Home& home) {
  return {.name = writer.name({group.name, " ", what, home.is_sharded ? " (shard)" : ""}),
          .kind = kind,
          .dtype = home.dtype,
          .rows = 1,
          .columns = group.elements / (home.is_sharded ? writer.request().rank.count : 1),
          .space = std::array{Space::device, Space::pinned, Space::disk, Space::files}[static_cast<size_t>(home.tier)],
          .is_shard = home.is_sharded};
}

// The hops come in the order that sends the fewest bytes over the bus: convert and shard first, and gather last.
Span move_to(PlanWriter& writer, const ParameterGroup& group, Span from, const Home& to, const Span& into) {
  const Kind kind = writer.buffer(from).kind;
  const char* what = kind == Kind::weights ? "weights" : "gradient";
  Home at = writer.buffer(from).home();
  const auto next = [&] {
    return into && at == to ? into : writer.add_buffer(buffer_for(writer, group, what, kind, at));
  };
  // A hop's source stays alive through the next visit. Otherwise the next stage could reuse its bytes, and would wait
  // for the hop.
  const auto hop = [&](const Op& op, Stream stream, const Span& result) {
    writer.emit(Op(op), stream);
    // What was read from disk makes room sooner: the host is short, and the next visit waits for this upload anyway.
    if (const Buffer& source = writer.buffer(from); !source.persistent && stream != Stream::compute)
      source.meets_disk&& stream == Stream::upload ? writer.hold_through_visit(from)
                                                   : writer.hold_through_next_visit(from);
    from = result;
  };

  const bool needs_staging = !writer.request().disk_reaches_device();
  if (is_on_disk(at.tier) && at != to) {
    at.tier = needs_staging || to.tier != Tier::device ? Tier::host : Tier::device;
    const Span read = next();
    hop(op::Copy<>{from, read}, Stream::disk, read);
  }
  // A gradient's shard holds the sum so far. It is copied into its own range of a zeroed whole gradient, so that the
  // next reduce-scatter includes it.
  if (kind == Kind::gradients && at.is_sharded && !to.is_sharded) {
    const Stream stream = std::exchange(at, to).tier == Tier::host ? Stream::upload : Stream::network;
    const Span whole = next();
    writer.emit(op::Fill<>{std::byte{0}, whole}, stream);
    hop(op::Copy<>{from, own_part(whole, writer.request().rank)}, stream, whole);
  }
  if (std::exchange(at.dtype, to.dtype) != to.dtype) {
    const Span converted = next();
    const bool is_rounded_sum = kind == Kind::gradients && to.dtype == DType::bf16;
    hop(is_rounded_sum ? Op(op::RoundGradient<>{from.elements(), from, converted})
                       : op::Convert<>{from.elements(), from, converted},
        at.tier == Tier::host ? Stream::host_staging : Stream::compute, converted);
  }
  if (to.is_sharded && !std::exchange(at.is_sharded, true)) {
    const Span part = next();
    hop(op::ReduceScatter<>{from, part}, Stream::network, part);
  }
  if (to.tier == Tier::disk && at.tier == Tier::device && needs_staging) {
    at.tier = Tier::host;
    const Span staged = next();
    hop(op::Copy<>{from, staged}, Stream::download, staged);
  }
  if (std::exchange(at.tier, to.tier) != to.tier) {
    const Span copy = next();
    hop(op::Copy<>{from, copy},
        std::array{Stream::upload, Stream::download, Stream::disk}.at(static_cast<size_t>(to.tier)), copy);
  }
  if (std::exchange(at.is_sharded, to.is_sharded) != to.is_sharded) {
    const Span whole = next();
    hop(op::AllGather<>{from, whole}, Stream::network, whole);
  }
  return from;
}

}  // namespace snug
