#include "plan/placement/disk_stager.hpp"

#include <optional>

namespace snug {
namespace {

// An op whose inputs are on their way to the host.
struct Staged {
  Op op;
  std::vector<op::Copy<>> results;  // to the disk
};

Span add_staging(PlanWriter& writer, const Span& on_disk) {
  const Buffer& buffer = writer.buffer(on_disk);
  return writer.add_buffer(
      {writer.name({buffer.name, " (a part)"}), buffer.kind, on_disk.dtype, 1, on_disk.elements(), Space::pageable});
}

Staged read_inputs(PlanWriter& writer, const Op& op) {
  Staged staged{op};
  for (const auto& operand : operands(staged.op)) {
    const Span on_disk = operand.span();
    if (writer.buffer(on_disk).space != Space::disk) continue;
    operand.span() = add_staging(writer, on_disk);
    if (operand.reads()) writer.emit(op::Copy<>{on_disk, operand.span()}, Stream::disk_update);
    if (operand.writes()) staged.results.push_back({operand.span(), on_disk});
  }
  return staged;
}

void finish(PlanWriter& writer, const GroupBuffers& kept, const Staged& staged) {
  writer.emit(Op(staged.op), Stream::host_update);
  for (const op::Copy<>& result : staged.results) {
    writer.emit(result, Stream::disk_update);
    if (result.to.buffer != kept.master.buffer || !kept.weight_copy()) continue;
    const Span copy = kept.weights.slice(result.to.offset / size_of(result.to.dtype), result.to.elements());
    const Span rounded = add_staging(writer, copy);
    writer.emit(op::Convert<>{copy.elements(), Span(result.from), rounded}, Stream::host_update);
    writer.emit(op::Copy<>{rounded, copy}, Stream::disk_update);
  }
}

bool uses_result_of(const Op& op, const Staged& earlier) {
  const auto all = operands(op);
  return std::any_of(all.begin(), all.end(), [&](const auto& operand) {
    const Span& span = operand.span();
    return std::any_of(earlier.results.begin(), earlier.results.end(), [&](const op::Copy<>& result) {
      return span.buffer == result.to.buffer && span.offset < result.to.offset + result.to.bytes &&
             result.to.offset < span.offset + span.bytes;
    });
  });
}

}  // namespace

void write_through_host(PlanWriter& writer, const GroupBuffers& kept, const std::vector<Op>& ops) {
  std::optional<Staged> pending;
  for (const Op& op : ops) {
    if (pending && (writer.is_synchronous() || uses_result_of(op, *pending))) {
      finish(writer, kept, *pending);
      pending.reset();
    }
    Staged next = read_inputs(writer, op);
    if (pending) finish(writer, kept, *pending);
    pending = std::move(next);
  }
  if (pending) finish(writer, kept, *pending);
}

}  // namespace snug
