#include "tune/program.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <map>

#include "base/random.hpp"

namespace snug {
namespace {

using Content = Slot::Content;

Slot slot_for(const Storage& storage, int64_t length) {
  const DType dtype = storage.dtype;
  Slot slot{.content = Content::noise, .dtype = dtype, .cpu_dtype = dtype == DType::bf16 ? DType::f32 : dtype};
  if (storage.role == Role::scalars) {
    slot.content = Content::scalars;
  } else if (dtype == DType::f64) {
    slot.content = Content::totals;
  } else if (storage.name == kFirstVisible) {
    slot.content = Content::first_visible;
    slot.bound = length;
  } else if (dtype == DType::i32) {
    slot.content = storage.name == kTokens ? Content::tokens : Content::targets;
    slot.bound = 1;
  } else if (dtype == DType::bytes) {
    slot.content = Content::codes;
  } else if (dtype == DType::f32 && storage.role != Role::gradient) {
    slot.content = Content::positive;  // it may be a second moment, or a log-sum-exp
  }
  return slot;
}

// What the op asks of its inputs beyond their dtypes.
void refine_slots(const Op& op, std::vector<Slot>& slots) {
  const auto of_embedding = [&](const auto& o) { slots[o.tokens.buffer].bound = o.shape.vocab; };
  const auto of_vocab = [&](const auto& o) {
    slots[o.targets.buffer].bound = o.shape.vocab;
    slots[o.weight.buffer].bound = o.shape.vocab * o.shape.width;
    slots[o.weight.buffer].spread = 1 / std::sqrt(static_cast<float>(o.shape.width));
    slots[o.logits.buffer].is_compared = false;
    slots[o.targets.buffer].target_share = slots[o.logits.buffer].target_share = o.shape.target_share;
  };
  if (const auto* o = std::get_if<op::Embedding<>>(&op)) of_embedding(*o);
  if (const auto* o = std::get_if<op::EmbeddingBackward<>>(&op)) of_embedding(*o);
  if (const auto* o = std::get_if<op::VocabStatistics<>>(&op)) of_vocab(*o);
  if (const auto* o = std::get_if<op::VocabGradients<>>(&op)) of_vocab(*o);
  if (const auto* o = std::get_if<op::DpoLoss<>>(&op)) {
    slots[o->replies.buffer].bound = 2 * o->shape.pairs;
    slots[o->references.buffer].content = Content::tokens;
    slots[o->references.buffer].bound = std::bit_cast<int32_t>(8.0f);  // the bits of every float from 0 up to that
  }
  // With a slow decay, a fault in the state that passes between chunks shows in many tokens.
  const auto of_delta_rule = [&](const auto& o) { slots[o.a_log.buffer].mean = -4; };
  if (const auto* o = std::get_if<op::DeltaRule<>>(&op)) of_delta_rule(*o);
  if (const auto* o = std::get_if<op::DeltaRuleBackward<>>(&op)) of_delta_rule(*o);
  const auto after_earlier_tokens = [&](const Span& first_visible, const Span& cache) {
    if (cache) slots[first_visible.buffer].content = Content::generated;
  };
  if (const auto* o = std::get_if<op::CachedAttention<>>(&op)) after_earlier_tokens(o->first_visible, o->cache);
  if (const auto* o = std::get_if<op::CausalConv<>>(&op)) after_earlier_tokens(o->first_visible, o->history);
  if (const auto* o = std::get_if<op::DeltaRule<>>(&op)) after_earlier_tokens(o->first_visible, o->state);
  if (const auto* o = std::get_if<op::SliceIds<>>(&op)) slots[o->ids.buffer].bound = 2 * (int64_t{o->first} + o->count);
  const auto of_nf4 = [&](const auto& o) {
    slots[o.packed.buffer].content = Content::nf4;
    slots[o.packed.buffer].layout = o.layout;
  };
  if (const auto* o = std::get_if<op::Dequantize<>>(&op)) of_nf4(*o);
  if (const auto* o = std::get_if<op::Nf4MatVec<>>(&op)) of_nf4(*o);
}

double starting_value(const Slot& slot, uint64_t bits, int64_t index) {
  const float unit = static_cast<float>(bits >> 40) * 0x1p-24f;
  switch (slot.content) {
    case Content::noise:
      return to_float(to_bf16(slot.mean + (unit - 0.5f) * std::sqrt(12.0f) * slot.spread));
    case Content::positive:
      return to_float(to_bf16(4 + 4 * unit));
    case Content::targets:
      if (slot.target_share < 1 ? unit >= slot.target_share : index % 7 == 3) return kNoTarget;
      [[fallthrough]];
    case Content::tokens:
      return static_cast<double>(bits % slot.bound);
    case Content::first_visible: {
      const int64_t position = index % slot.bound, document = slot.bound * 2 / 5 + 1;
      return static_cast<double>(position - position % document);
    }
    case Content::generated:  // after 600 tokens, and with padding at the end
      return static_cast<double>(index <= slot.bound * 19 / 20 ? -600 : index);
    case Content::codes:
      return static_cast<double>(bits % 256);
    case Content::totals:
      return index == offsetof(StepTotals, arrivals) / sizeof(double) ? 0 : 0.5;
    default:
      return 0.5;  // a plausible rate, scale or correction
  }
}

template <class T>
void pieces_of(const Slot& slot, uint64_t key, const std::function<void(int64_t, std::span<const std::byte>)>& use) {
  // A large tensor repeats its numbers. The period is prime, so that no two rows are alike.
  constexpr int64_t kPeriod = 1'000'003;
  std::vector<T> piece(slot.dtype == DType::i32 ? slot.elements : std::min(slot.elements, kPeriod));
  for (int64_t index = 0; index < std::ssize(piece); ++index) {
    const double value = starting_value(slot, random_bits(key, index), index);
    if constexpr (std::is_same_v<T, Bf16>) {
      piece[index] = to_bf16(static_cast<float>(value));
    } else if constexpr (Fp8<T>) {
      piece[index] = to_fp8<T>(static_cast<float>(value));
    } else {
      piece[index] = static_cast<T>(value);
    }
  }
  const int64_t zeros_from = slot.content == Content::noise && slot.bound > 0 ? slot.bound : slot.elements;
  for (int64_t first = 0; first < slot.elements; first += std::ssize(piece)) {
    const int64_t count = std::min(std::ssize(piece), slot.elements - first);
    std::fill(piece.begin() + std::clamp<int64_t>(zeros_from - first, 0, count), piece.begin() + count, T{});
    use(first, std::as_bytes(std::span(piece).first(count)));
  }
}

// Random codes, and scales near 1.
std::vector<std::byte> random_nf4(const Slot& slot, uint64_t key) {
  const Nf4Layout& layout = slot.layout;
  std::vector<std::byte> packed(slot.elements);
  for (size_t at = 0; at < packed.size(); ++at) packed[at] = static_cast<std::byte>(random_bits(key, at));
  Nf4Header header = usual_nf4_header();
  header.offset = 1;
  for (std::byte* matrix = packed.data(); matrix < packed.data() + packed.size(); matrix += layout.bytes()) {
    std::memcpy(matrix, &header, sizeof header);
    auto* scales = reinterpret_cast<float*>(matrix + (layout.is_nested ? layout.group_scales() : layout.scales()));
    for (int64_t at = 0; at < (layout.is_nested ? layout.groups() : layout.blocks()); ++at)
      scales[at] = 0.5f + static_cast<float>(random_bits(key, at) >> 40) * 0x1p-24f;
  }
  return packed;
}

}  // namespace

Program isolate(const Graph& graph, int64_t length, std::vector<Op> preparation, std::vector<Op> ops) {
  Program program{{}, std::move(preparation), std::move(ops)};
  std::map<std::pair<int32_t, int64_t>, int32_t> slot_at;
  for (std::vector<Op>* list : {&program.preparation, &program.ops}) {
    for (Op& op : *list) {
      for (const auto& operand : operands(op)) {
        Span& span = operand.span();
        const auto [place, is_new] = slot_at.try_emplace({span.buffer, span.offset}, std::ssize(program.slots));
        if (is_new) program.slots.push_back(slot_for(graph.storages[span.buffer], length));
        Slot& slot = program.slots[place->second];
        slot.elements = std::max(slot.elements, span.elements());
        if (operand.takes(slot.dtype, DType::f32)) slot.cpu_dtype = slot.dtype;
        span = {.buffer = place->second, .dtype = span.dtype, .bytes = span.bytes};
      }
      refine_slots(op, program.slots);
    }
  }
  return program;
}

void for_each_piece(const Program& program, size_t slot, DType dtype,
                    const std::function<void(int64_t first, std::span<const std::byte> piece)>& use) {
  const uint64_t key = random_key(slot, "kernel check");
  if (program.slots[slot].content == Content::nf4) return use(0, random_nf4(program.slots[slot], key));
  if (dtype == DType::bytes) return pieces_of<uint8_t>(program.slots[slot], key, use);
  if (dtype == DType::bf16) return pieces_of<Bf16>(program.slots[slot], key, use);
  if (is_fp8(dtype)) return with_fp8_type(dtype, [&]<class T>(T) { pieces_of<T>(program.slots[slot], key, use); });
  if (dtype == DType::f32) return pieces_of<float>(program.slots[slot], key, use);
  if (dtype == DType::f64) return pieces_of<double>(program.slots[slot], key, use);
  pieces_of<int32_t>(program.slots[slot], key, use);
}

}  // namespace snug
