#pragma once

#include "plan/passes/lifetimes.hpp"
#include "plan/request.hpp"
#include "plan/timeline.hpp"

namespace snug {

// All that the search needs of a plan's instructions. A writer that fills these in keeps no instructions.
struct InstructionNotes {
  Estimator estimator;
  Lifetimes lifetimes;
};

// Appends buffers, instructions and loops to a plan.
class PlanWriter {
 public:
  // A synchronous writer puts copies and collectives on the compute stream and the host's work on the caller's.
  PlanWriter(Plan& plan, const Request& request, bool is_synchronous = false, InstructionNotes* notes = nullptr)
      : plan_(plan), request_(request), is_synchronous_(is_synchronous), notes_(notes) {}

  const Request& request() const { return request_; }
  bool is_synchronous() const { return is_synchronous_; }
  bool keeps_instructions() const { return notes_ == nullptr; }

  // Returns the span of the buffer's first slot.
  Span add_buffer(Buffer buffer);
  // Concatenates the parts. Empty in a plan that keeps no instructions, because nobody reads its names.
  std::string name(std::initializer_list<std::string_view> parts) const;
  const Buffer& buffer(const Span& span) const { return plan_.buffers[span.buffer]; }

  void begin_mode(Mode mode);
  // What follows runs `count` times, up to the next call. A new outer loop ends the inner one too.
  void begin_outer_loop(int64_t count);
  void begin_inner_loop(int64_t count);
  void begin_part(std::string name);

  // Checks the op's dtypes, sets its default kernel variant, allocates its scratch and appends it. The device's
  // collectives all go on the network stream, which keeps them in one order.
  void emit(Op&& op, Stream stream = Stream::compute);
  void append(Instruction instruction);
  int next_instruction() const { return instructions_; }

  // A copy overlaps the compute only if they share no bytes. These extend a buffer's lifetime, so that no other buffer
  // reuses its bytes: back to an earlier instruction, or to the end of this or the next visit in this outer loop.
  void hold_from(int instruction, const Span& span) { hold_at(instruction, span.buffer); }
  void hold_through_visit(const Span& span);
  void hold_through_next_visit(const Span& span);
  void end_visit();

 private:
  int64_t choose_variant_and_scratch(Op& op, const Target& target) const;
  void add_to_loops();
  void hold_at(int instruction, int32_t buffer);

  Plan& plan_;
  const Request& request_;
  bool is_synchronous_;
  InstructionNotes* notes_;
  int instructions_ = 0;
  // A loop opens with its first instruction, so that none is empty. These are 0 once it has opened.
  int64_t next_outer_count_ = 1;
  int64_t next_inner_count_ = 1;
  Mode mode_ = Mode::training;
  int part_ = 0;
  std::vector<int32_t> held_now_, held_next_;
};

}  // namespace snug
