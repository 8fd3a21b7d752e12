#include "plan/passes/packing.hpp"

#include <cmath>
#include <span>
#include <utility>

#include "base/units.hpp"
#include "plan/passes/lifetimes.hpp"

namespace snug {
namespace {

struct Box {
  int32_t buffer;
  int first, last;
  int64_t bytes, alignment;
  int64_t offset = 0;
  double priority = 0;

  int64_t end() const { return offset + bytes; }
  int64_t instructions() const { return last - first + 1; }
};

// The placed boxes that are alive during one range of instructions. Most boxes live briefly, so placing one means
// checking only a few windows.
struct Window {
  static constexpr int kInstructions = 128;
  std::vector<Box> placed;  // by offset
  size_t passed = 0;        // how many of them the box being placed has been checked against

  // Raises the box past those in its way. Returns whether it moved.
  bool raise(Box& box) {
    const int64_t before = box.offset;
    for (; passed < placed.size() && placed[passed].offset < box.end(); ++passed) {
      const Box& other = placed[passed];
      if (other.first <= box.last && box.first <= other.last)
        box.offset = std::max(box.offset, round_up(other.end(), box.alignment));
    }
    return box.offset != before;
  }

  void add(const Box& box) {
    const auto is_lower = [](const Box& a, const Box& b) { return a.offset < b.offset; };
    placed.insert(std::upper_bound(placed.begin(), placed.end(), box, is_lower), box);
    passed = 0;
  }
};

// Puts each box, in the given order, at the lowest offset that is free for all its life. Returns the height.
int64_t place_lowest(std::vector<Box>& boxes, size_t instructions) {
  std::vector<Window> windows(instructions / Window::kInstructions + 1);
  int64_t height = 0;
  for (Box& box : boxes) {
    const std::span life(&windows[box.first / Window::kInstructions], &windows[box.last / Window::kInstructions] + 1);
    box.offset = 0;
    for (bool has_moved = true; std::exchange(has_moved, false);) {
      for (Window& window : life) has_moved |= window.raise(box);
    }
    for (Window& window : life) window.add(box);
    height = std::max(height, box.end());
  }
  return height;
}

// The best packing is NP-hard to find, and each of these orders wins on some plans. Longest lifetime first stacks the
// saved activations in the order that they are written and freed. Largest first keeps small buffers from fragmenting
// the arena. Ties stay in the order of creation.
using Priority = double (*)(double bytes, double instructions);
constexpr Priority kPriorities[] = {
    [](double bytes, double) { return bytes; },
    [](double, double instructions) { return instructions; },
    [](double bytes, double instructions) { return bytes * std::sqrt(instructions); },
    [](double bytes, double instructions) { return bytes - 1 / instructions; },
    [](double bytes, double instructions) { return bytes * instructions; },
};

int64_t pack_space(Plan& plan, Space space) {
  int64_t base = 0;
  std::vector<Box> boxes;
  std::vector<Buffer*> persistent;
  for (size_t id = 0; id < plan.buffers.size(); ++id) {
    Buffer& buffer = plan.buffers[id];
    if (buffer.space != space) continue;
    if (buffer.persistent) {
      persistent.push_back(&buffer);
    } else {
      boxes.push_back(
          {static_cast<int32_t>(id), buffer.first_use, buffer.last_use, buffer.footprint(), buffer.alignment()});
    }
  }
  // The system may pin only the start of the arena, so the batch and the totals, which every step copies, go first.
  if (space == Space::pinned) {
    const auto rank = [](const Buffer* buffer) { return std::pair(buffer->kind != Kind::scratch, buffer->bytes()); };
    std::stable_sort(persistent.begin(), persistent.end(),
                     [&](const Buffer* a, const Buffer* b) { return rank(a) < rank(b); });
  }
  for (Buffer* buffer : persistent) buffer->offset = std::exchange(base, base + buffer->footprint());
  for (const Box& box : boxes) base = round_up(base, box.alignment);

  const int64_t least = peak_live_bytes(plan, space);
  int64_t best = std::numeric_limits<int64_t>::max();
  for (const Priority priority : kPriorities) {
    for (Box& box : boxes) box.priority = priority(box.bytes, box.instructions());
    const auto rank = [](const Box& box) { return std::pair(-box.priority, box.buffer); };
    std::sort(boxes.begin(), boxes.end(), [&](const Box& a, const Box& b) { return rank(a) < rank(b); });
    const int64_t bytes = base + place_lowest(boxes, count_instructions(plan));
    if (bytes >= best) continue;
    best = bytes;
    for (const Box& box : boxes) plan.buffers[box.buffer].offset = base + box.offset;
    if (best <= least + least / 1000) break;
  }
  return best;
}

}  // namespace

void pack_buffers(Plan& plan) {
  for (size_t space = 0; space < kSpaces; ++space) {
    plan.arena_bytes[space] = pack_space(plan, static_cast<Space>(space));
  }
}

}  // namespace snug
