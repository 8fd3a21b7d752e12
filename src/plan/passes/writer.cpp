#include "plan/passes/writer.hpp"

#include <utility>

namespace snug {

Span PlanWriter::add_buffer(Buffer buffer) {
  plan_.buffers.push_back(std::move(buffer));
  const Buffer& added = plan_.buffers.back();
  return {.buffer = static_cast<int32_t>(plan_.buffers.size() - 1), .dtype = added.dtype, .bytes = added.slot_bytes()};
}

std::string PlanWriter::name(std::initializer_list<std::string_view> parts) const {
  std::string joined;
  if (!keeps_instructions()) return joined;
  for (const std::string_view part : parts) joined += part;
  return joined;
}

void PlanWriter::begin_mode(Mode mode) {
  mode_ = mode;
  begin_outer_loop(1);
}

void PlanWriter::begin_outer_loop(int64_t count) {
  next_outer_count_ = count;
  next_inner_count_ = 1;
  held_now_.clear();
}

void PlanWriter::begin_inner_loop(int64_t count) { next_inner_count_ = count; }

void PlanWriter::begin_part(std::string name) {
  part_ = static_cast<int>(plan_.parts.size());
  plan_.parts.push_back(mode_ == Mode::training ? std::move(name)
                                                : (mode_ == Mode::evaluation ? "evaluation: " : "generation: ") + name);
}

int64_t PlanWriter::choose_variant_and_scratch(Op& op, const Target& target) const {
  int64_t bytes = 0;
  const std::vector<KernelVariant> variants = target.variants(op);
  for (size_t index = 1; index < variants.size(); ++index) {
    const bool is_cudnn = kind_of(op) == OpKind::attention && variants[index].family == KernelVariant::Family::library;
    if (is_cudnn && !request_.has_room_for_cudnn) continue;
    bytes = std::max(bytes, target.scratch_bytes(with_variant(op, variants[index])));
  }
  if (!variants.empty()) *variant_of(op) = variants.front();
  return std::max(bytes, target.scratch_bytes(op));
}

void PlanWriter::emit(Op&& op, Stream stream) {
  const Tier tier = tier_of(stream);
  const Target& target = request_.targets[tier];
  if (keeps_instructions()) check_dtypes(op, target.dtype);
  if (Span* scratch = scratch_of(op)) {
    if (const int64_t bytes = choose_variant_and_scratch(op, target); bytes > 0) {
      *scratch = add_buffer({name({name_of(op), " scratch"}), Kind::scratch, DType::bytes, 1, bytes,
                             tier == Tier::host ? Space::pageable : Space::device});
      // Otherwise the next stage could reuse these bytes, and would wait for the collectives queued ahead of this op.
      if (stream == Stream::network) hold_through_next_visit(*scratch);
    }
  }
  if (const auto* copy = std::get_if<op::Copy<>>(&op)) {
    Buffer &from = plan_.buffers[copy->from.buffer], &to = plan_.buffers[copy->to.buffer];
    from.meets_disk |= to.space == Space::disk;
    to.meets_disk |= is_on_disk(tier_of(from.space));
  }
  if (tier == Tier::device && is_collective(op)) stream = Stream::network;
  if (is_synchronous_) stream = tier == Tier::host ? Stream::caller : Stream::compute;
  if (keeps_instructions()) return append({op, stream, part_});

  notes_->lifetimes.note(op, next_instruction());
  add_to_loops();
  if (mode_ == plan_.loops.front().mode) notes_->estimator.add(plan_, op, stream);
}

void PlanWriter::append(Instruction instruction) {
  add_to_loops();
  part_ = instruction.part;
  plan_.instructions.push_back(std::move(instruction));
}

void PlanWriter::add_to_loops() {
  const int index = instructions_++;
  if (next_outer_count_ > 0) plan_.loops.push_back({.count = std::exchange(next_outer_count_, 0), .mode = mode_});
  std::vector<InnerLoop>& inner_loops = plan_.loops.back().inner_loops;
  if (next_inner_count_ > 0) inner_loops.push_back({index, index, std::exchange(next_inner_count_, 0)});
  ++inner_loops.back().end;
}

void PlanWriter::hold_at(int instruction, int32_t buffer) {
  keeps_instructions() ? plan_.instructions[instruction].holds.push_back(buffer)
                       : notes_->lifetimes.note(buffer, instruction);
}

void PlanWriter::hold_through_visit(const Span& span) {
  if (!is_synchronous_) held_now_.push_back(span.buffer);
}

void PlanWriter::hold_through_next_visit(const Span& span) {
  hold_through_visit(span);
  if (!is_synchronous_) held_next_.push_back(span.buffer);
}

void PlanWriter::end_visit() {
  for (const int32_t buffer : held_now_) hold_at(instructions_ - 1, buffer);
  held_now_ = std::exchange(held_next_, {});
}

}  // namespace snug
