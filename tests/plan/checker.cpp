#include "tests/plan/checker.hpp"

#include <fmt/format.h>

#include <map>
#include <optional>
#include <set>
#include <span>
#include <stdexcept>
#include <utility>

#include "tests/plan/replay.hpp"

namespace snug::test {
namespace {

constexpr int kOptimizerSteps = 3;
constexpr int64_t kNone = -1;
constexpr int64_t kPage = 4096;  // direct I/O moves whole ones

struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

int64_t size_of_slots(const Buffer& buffer) {
  const int64_t slot = buffer.rows * buffer.columns * size_of(buffer.dtype);
  const int64_t alignment = buffer.space == Space::disk ? kPage : kBufferAlignment;
  return (buffer.slots - 1) * ((slot + alignment - 1) / alignment * alignment) + slot;
}

bool is_memory(Space space) { return space != Space::disk && space != Space::files; }

int64_t end_of(const Buffer& buffer) { return buffer.offset + size_of_slots(buffer) + buffer.gap; }

void check_placement(const Plan& plan) {
  std::multimap<std::pair<Space, int64_t>, const Buffer*> by_address;
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.offset < 0 || end_of(buffer) > plan.arena_bytes[static_cast<size_t>(buffer.space)]) {
      throw Fault(buffer.name + " is outside its arena");
    }
    if (buffer.offset % kBufferAlignment != 0) throw Fault(buffer.name + " is not aligned");
    by_address.insert({{buffer.space, buffer.offset}, &buffer});
  }
  for (auto lower = by_address.begin(); lower != by_address.end(); ++lower) {
    const Buffer& a = *lower->second;
    const auto past = by_address.lower_bound({a.space, end_of(a)});
    for (auto upper = std::next(lower); upper != past; ++upper) {
      const Buffer& b = *upper->second;
      if (a.persistent || b.persistent || (a.first_use <= b.last_use && b.first_use <= a.last_use)) {
        throw Fault(a.name + " overlaps " + b.name + " while both are alive");
      }
    }
  }
}

// A thread of the host copies between a disk and memory. The model's files are only read, and a buffer at a time.
void check_disk_copy(const Plan& plan, const Instruction& instruction) {
  const auto* copy = std::get_if<op::Copy<>>(&instruction.op);
  const auto buffer_of = [&](const Span& span) -> const Buffer& { return plan.buffers[span.buffer]; };
  if (copy == nullptr || (is_memory(buffer_of(copy->from).space) && is_memory(buffer_of(copy->to).space))) {
    if (instruction.stream != Stream::disk && instruction.stream != Stream::disk_update) return;
    throw Fault(fmt::format("{} holds up a thread of the disk", name_of(instruction.op)));
  }
  const Buffer &from = buffer_of(copy->from), &to = buffer_of(copy->to);
  if (to.space == Space::files) throw Fault(to.name + " is in the model's files, and is written");
  if (!is_memory(from.space) && !is_memory(to.space)) throw Fault(from.name + " is copied from disk to disk");
  if (copy->from.bytes != copy->to.bytes) throw Fault(from.name + " is copied into a span of another size");
  if (from.space == Space::files) {
    if (copy->from.bytes != size_of_slots(from)) throw Fault(from.name + " is read from the files in part");
    return;
  }
  for (const Span& span : {Span(copy->from), Span(copy->to)}) {
    if (buffer_of(span).offset % kPage != 0 || span.strides[0] % kPage != 0 || span.strides[1] % kPage != 0)
      throw Fault(buffer_of(span).name + " is not aligned for the disk");
  }
}

void check_loops_and_waits(const Plan& plan) {
  int next = 0;
  for (const OuterLoop& outer_loop : plan.loops) {
    for (const InnerLoop& inner_loop : outer_loop.inner_loops) {
      if (inner_loop.begin != next || inner_loop.end <= next || inner_loop.count < 1 || outer_loop.count < 1) {
        throw Fault(fmt::format("the loops skip or repeat step {}", next));
      }
      next = inner_loop.end;
    }
  }
  if (next != std::ssize(plan.instructions)) throw Fault("the loops leave out the last steps");
  for (const Instruction& instruction : plan.instructions) {
    for (const int other : instruction.waits) {
      if (!plan.instructions[other].awaited)
        throw Fault(fmt::format("step {} is waited for, but gives no signal", other));
    }
  }
}

// Follows every byte through the events.
class Tracker {
 public:
  explicit Tracker(const Plan& plan)
      : plan_(plan),
        events_(unroll(plan, kOptimizerSteps)),
        is_for_a_card_(std::any_of(plan.buffers.begin(), plan.buffers.end(), [](const Buffer& buffer) {
          return buffer.kind == Kind::activations && buffer.dtype == DType::bf16;
        })) {
    for (const Event& event : events_) {
      for (const auto& operand : operands(event.instruction->op)) {
        check_bounds(event, operand.span());
        const Address begin = address_of(event, operand.span());
        edges_.insert(edges_.end(), {begin, {begin.first, begin.second + operand.span().bytes}});
      }
    }
    std::sort(edges_.begin(), edges_.end());
    edges_.erase(std::unique(edges_.begin(), edges_.end()), edges_.end());
    cells_.resize(edges_.size());
    for (const GroupBuffers& home : plan.groups) {
      if (!home.group.is_frozen) continue;
      if (home.gradient || !home.state.empty() || home.master) {
        throw Fault(home.group.name + " is frozen, but keeps more than its weights");
      }
      frozen_.insert(home.weights.buffer);
    }
  }

  void follow() {
    for (const Event& event : events_) {
      if (is_collective(event.instruction->op)) check_collective(event);
      int64_t micro_batch = note_ids(event);
      const Version version = follow_weights(event);
      for (const auto& operand : operands(event.instruction->op)) {
        if (!operand.reads()) continue;
        for (Cell& cell : cells_of(event, operand.span())) read(event, operand.span(), cell, micro_batch);
      }
      for (const auto& operand : operands(event.instruction->op)) {
        if (!operand.writes()) continue;
        for (Cell& cell : cells_of(event, operand.span())) write(event, operand.span(), cell, micro_batch, version);
      }
    }
    check_ids();
  }

 private:
  using Address = std::pair<Space, int64_t>;
  using Interval = std::pair<int64_t, int64_t>;

  // Of weights. What is made of several has the last of theirs.
  enum class Version { frozen, current, ascended };

  // Bytes that no span divides.
  struct Cell {
    int32_t owner = -1;
    int64_t writer = kNone;
    int64_t micro_batch = kNone;  // of an activation
    Version version = Version::current;
    std::vector<int64_t> readers;
  };

  [[noreturn]] void fail(const Event& event, const Span& span, const std::string& what) const {
    throw Fault(fmt::format("{}: {} {}", describe(event), plan_.buffers[span.buffer].name, what));
  }

  std::string describe(const Event& event) const {
    return fmt::format("{} ({}; step {}, turns {}/{}/{})", name_of(event.instruction->op),
                       plan_.parts[event.instruction->part], event.instruction_index, event.optimizer_step, event.outer,
                       event.inner);
  }

  static int64_t offset_of(const Event& event, const Span& span) {
    return span.offset + event.outer * span.strides[0] + event.inner * span.strides[1];
  }

  Address address_of(const Event& event, const Span& span) const {
    const Buffer& buffer = plan_.buffers[span.buffer];
    return {buffer.space, buffer.offset + offset_of(event, span)};
  }

  std::span<Cell> cells_of(const Event& event, const Span& span) {
    const auto [space, begin] = address_of(event, span);
    const auto cell_at = [&](const Address& address) {
      return cells_.data() + (std::lower_bound(edges_.begin(), edges_.end(), address) - edges_.begin());
    };
    return {cell_at({space, begin}), cell_at({space, begin + span.bytes})};
  }

  static bool is_gap(const Event& event, const Span& span) {
    const auto* check = std::get_if<op::GuardCheck<>>(&event.instruction->op);
    return check != nullptr && &span == &check->gap;
  }

  void check_bounds(const Event& event, const Span& span) const {
    const Buffer& buffer = plan_.buffers[span.buffer];
    const int64_t lowest = is_gap(event, span) ? size_of_slots(buffer) : 0;
    const int64_t highest = size_of_slots(buffer) + (is_gap(event, span) ? buffer.gap : 0);
    const int64_t offset = offset_of(event, span);
    if (offset < lowest || offset + span.bytes > highest) fail(event, span, "is overrun");
    if (event.instruction_index < buffer.first_use || event.instruction_index > buffer.last_use) {
      fail(event, span, "is used outside its lifetime");
    }
    if (!can_reach(*event.instruction, buffer.space)) fail(event, span, "is out of this stream's reach");
  }

  bool can_reach(const Instruction& instruction, Space space) const {
    const auto* copy = std::get_if<op::Copy<>>(&instruction.op);
    const bool is_on_host = tier_of(instruction.stream) == Tier::host;
    if (!is_memory(space)) return copy != nullptr && is_on_host;
    const auto is_on_disk = [&](const Span& span) { return !is_memory(plan_.buffers[span.buffer].space); };
    if (copy != nullptr && (is_on_disk(copy->from) || is_on_disk(copy->to)) && !is_for_a_card_) return true;
    if (is_on_host) return space != Space::device;
    if (copy == nullptr) return space == Space::device;
    return space != Space::pageable || !is_for_a_card_;  // a card's copy of pageable memory would block the caller
  }

  void read(const Event& event, const Span& span, Cell& cell, int64_t& micro_batch) const {
    const Buffer& buffer = plan_.buffers[span.buffer];
    cell.readers.push_back(event.index);
    if (cell.writer == kNone) {
      const bool starts_as_zeros = buffer.persistent && (buffer.space != Space::pinned || buffer.kind == Kind::weights);
      const bool has_no_step_before = event.mode == Mode::training && event.optimizer_step == 0 &&
                                      std::holds_alternative<op::ReadTotals<>>(event.instruction->op);
      if (has_no_step_before) return;
      if (!starts_as_zeros && !is_gap(event, span)) fail(event, span, "is read before it is written");
      return;
    }
    const Event& writer = events_[cell.writer];
    if (!event.is_after(writer)) fail(event, span, "is read without a wait for " + describe(writer));
    if (is_gap(event, span)) {
      const auto* fill = std::get_if<op::Fill<>>(&writer.instruction->op);
      if (fill == nullptr || fill->value != kPoison) fail(event, span, "has a gap that holds no poison");
      return;
    }
    if (cell.owner != span.buffer) fail(event, span, "was overwritten by " + describe(writer));
    if (!buffer.persistent && writer.optimizer_step != event.optimizer_step) fail(event, span, "is stale");
    if (cell.micro_batch == kNone) return;
    if (micro_batch != kNone && micro_batch != cell.micro_batch) fail(event, span, "is another micro-batch's");
    micro_batch = cell.micro_batch;
  }

  void write(const Event& event, const Span& span, Cell& cell, int64_t micro_batch, Version version) const {
    const Buffer& buffer = plan_.buffers[span.buffer];
    // The one op that may change a frozen table, in any pass: it overwrites the rows that LoRA trains before each use.
    const bool puts_rows = std::holds_alternative<op::PutRows<>>(event.instruction->op);
    if (!puts_rows && frozen_.contains(span.buffer)) fail(event, span, "is frozen, and is written");
    if (!puts_rows && event.mode == Mode::evaluation && buffer.kind != Kind::scratch &&
        (buffer.persistent || buffer.kind == Kind::gradients)) {
      fail(event, span, "is written by an evaluation");
    }
    if (cell.writer != kNone) cell.readers.push_back(cell.writer);
    for (const int64_t user : cell.readers) {
      if (user == event.index || event.is_after(events_[user])) continue;
      fail(event, span, "is written without a wait for " + describe(events_[user]));
    }
    cell = {span.buffer, event.index, buffer.kind == Kind::activations ? micro_batch : kNone, version};
  }

  // The model takes ascended weights from the ascent to the update, and at no other time. Returns the version of what
  // the op writes; an update may be skipped, and so passes on what it finds.
  Version follow_weights(const Event& event) {
    const auto spans = operands(event.instruction->op);
    const auto kind_of = [&](const auto& operand) { return plan_.buffers[operand.span().buffer].kind; };
    const bool is_of_the_model =
        std::any_of(spans.begin(), spans.end(), [&](const auto& one) { return kind_of(one) == Kind::activations; });
    const bool follows_the_ascent = plan_.ascent_batch && event.mode == Mode::training &&
                                    !plan_.parts[event.instruction->part].starts_with("ascent");
    Version result = std::holds_alternative<op::Ascend<>>(event.instruction->op) ? Version::ascended : Version::frozen;
    for (const auto& operand : spans) {
      if (!operand.reads() || kind_of(operand) != Kind::weights || frozen_.contains(operand.span().buffer)) continue;
      for (const Cell& cell : cells_of(event, operand.span())) {
        result = std::max(result, cell.version);
        if (!is_of_the_model || cell.version == Version::frozen) continue;
        if ((cell.version == Version::ascended) == follows_the_ascent) continue;
        fail(event, operand.span(), follows_the_ascent ? "has not ascended" : "has not come back from the ascent");
      }
    }
    return result;
  }

  // The host and the device have a communicator each, which runs one collective at a time.
  void check_collective(const Event& event) {
    const Event* before = std::exchange(last_collectives_[tier_of(event.instruction->stream) == Tier::host], &event);
    if (before != nullptr && !event.is_after(*before)) {
      throw Fault(describe(event) + " may overtake " + describe(*before));
    }
    std::visit(
        [&](const auto& one) {
          if constexpr (requires { one.whole, one.part; }) {
            if (one.whole.bytes != plan_.rank.count * one.part.bytes) fail(event, one.whole, "is not a part a rank");
          }
        },
        event.instruction->op);
  }

  // Where in the batch these ids are, or came from.
  std::optional<Interval> origin_of(const Event& event, const Span& ids) const {
    const int64_t offset = offset_of(event, ids);
    if (plan_.buffers[ids.buffer].name == "batch") return Interval{offset, offset + ids.bytes};
    const auto found = origins_.find({ids.buffer, offset});
    return found == origins_.end() ? std::nullopt : std::optional(found->second);
  }

  // With a split vocab, ids are gathered, sliced and perhaps offloaded before they are used.
  void pass_on_ids(const Event& event) {
    const auto pass = [&](const Span& from, const Span& to) {
      if (const auto origin = origin_of(event, from)) origins_[{to.buffer, offset_of(event, to)}] = *origin;
    };
    if (const auto* gather = std::get_if<op::AllGather<>>(&event.instruction->op)) pass(gather->part, gather->whole);
    if (const auto* slice = std::get_if<op::SliceIds<>>(&event.instruction->op)) pass(slice->ids, slice->out);
    if (const auto* copy = std::get_if<op::Copy<>>(&event.instruction->op)) pass(copy->from, copy->to);
  }

  // Notes the tokens or targets that an op takes from the batch, and returns a number for their micro-batch.
  int64_t note_ids(const Event& event) {
    pass_on_ids(event);
    const Span* ids = nullptr;
    std::visit(
        [&](const auto& one) {
          if constexpr (requires { one.tokens; }) ids = &one.tokens;
          if constexpr (requires { one.targets; }) ids = &one.targets;
        },
        event.instruction->op);
    const std::optional<Interval> origin = ids == nullptr ? std::nullopt : origin_of(event, *ids);
    if (!origin) return kNone;
    taken_[{event.optimizer_step, name_of(event.instruction->op)}].push_back(*origin);
    const bool is_of_the_ascent = origin->first >= plan_.batch.end();
    const BatchLayout& layout = is_of_the_ascent ? plan_.ascent_batch.value() : plan_.batch;
    return 2 * ((origin->first - layout.offset_of(kTokens, 0)) / layout.stride()) + (is_of_the_ascent ? 1 : 0);
  }

  // Where the tokens or the targets of each micro-batch lie, in the order in which a pass takes them.
  std::vector<Interval> list_ids(Mode mode, bool of_targets) const {
    std::vector<BatchLayout> layouts = {plan_.batch};
    if (plan_.ascent_batch && mode == Mode::training) layouts.insert(layouts.begin(), *plan_.ascent_batch);
    std::vector<Interval> all;
    for (const BatchLayout& layout : layouts) {
      for (int64_t index = 0, left = layout.sequences; left > 0; ++index, left -= layout.micro_batch) {
        const int64_t at = layout.offset_of(of_targets ? kTargets : kTokens, index);
        all.emplace_back(at, at + std::min(left, layout.micro_batch) * layout.length * size_of(DType::i32));
      }
    }
    return all;
  }

  // Each of these ops goes through the whole batch once, in order.
  void check_ids() {
    const std::pair<std::string_view, bool> users[] = {{op::Embedding<>::kInfo.name, false},
                                                       {op::EmbeddingBackward<>::kInfo.name, false},
                                                       {op::LossSum<>::kInfo.name, true},
                                                       {op::VocabGradients<>::kInfo.name, true}};
    const std::vector<Mode> modes = list_replays(plan_, kOptimizerSteps);
    for (int instruction = 0; instruction < std::ssize(modes); ++instruction) {
      for (const auto& [name, takes_targets] : users) {
        if (modes[instruction] == Mode::evaluation && name != op::Embedding<>::kInfo.name &&
            name != op::LossSum<>::kInfo.name)
          continue;
        if (name == op::EmbeddingBackward<>::kInfo.name && !plan_.parameters.front().is_trained()) continue;
        const auto& taken = taken_[{instruction, name}];
        auto piece = taken.begin();
        bool is_whole = true;
        for (auto [at, end] : list_ids(modes[instruction], takes_targets)) {
          for (; at < end && piece != taken.end() && piece->first == at; ++piece) at = piece->second;
          is_whole &= at == end;
        }
        if (!is_whole || piece != taken.end()) throw Fault(fmt::format("{} does not take each token once", name));
      }
    }
  }

  const Plan& plan_;
  std::vector<Event> events_;
  bool is_for_a_card_;
  std::set<int32_t> frozen_;  // buffers
  std::vector<Address> edges_;
  std::vector<Cell> cells_;  // each from its edge to the next
  std::map<std::pair<int, std::string_view>, std::vector<Interval>> taken_;
  std::map<std::pair<int32_t, int64_t>, Interval> origins_;  // by buffer and offset
  std::array<const Event*, 2> last_collectives_{};
};

}  // namespace

std::string find_fault(const Plan& plan) {
  try {
    check_loops_and_waits(plan);
    check_placement(plan);
    for (const Instruction& instruction : plan.instructions) check_disk_copy(plan, instruction);
    Tracker(plan).follow();
  } catch (const Fault& fault) {
    return fault.what();
  }
  return "";
}

std::vector<std::string> list_collectives(const Plan& plan) {
  std::vector<std::string> collectives;
  for (const Event& event : unroll(plan, 1)) {
    const Op& op = event.instruction->op;
    if (!is_collective(op)) continue;
    const Span& first = operands(op).begin()->span();
    collectives.push_back(fmt::format("{} of {} bytes of {} on {}", name_of(op), first.bytes,
                                      name_of(plan.buffers[first.buffer].dtype), name_of(event.instruction->stream)));
  }
  return collectives;
}

}  // namespace snug::test
