// An optimizer step, an evaluation or a step of generation, ready to replay: ops on streams, in two nested loops, with
// every byte placed.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/parameter_group.hpp"
#include "plan/home.hpp"
#include "plan/rank.hpp"

namespace snug {

// Each space is one arena. Two are host memory: the card copies to and from `pinned` while it computes, and only the
// host touches `pageable`. Only op::Copy touches the last two.
enum class Space : uint8_t { device, pinned, pageable, disk, files };
inline constexpr size_t kMemorySpaces = 3, kSpaces = 5;

// Instructions on one stream run in order. Streams run side by side, held back only by the plan's waits. The first four
// belong to the device, the next four are threads of the host, and `caller` is the thread that replays the plan.
// An instruction on `caller` has finished before any later one is launched.
enum class Stream : uint8_t {
  compute,
  upload,
  download,
  network,
  host_update,
  host_staging,
  disk_update,
  disk,
  caller
};
inline constexpr size_t kStreams = 9;

constexpr Tier tier_of(Space space) {
  return std::array{Tier::device, Tier::host, Tier::host, Tier::disk, Tier::files}[static_cast<size_t>(space)];
}
constexpr Tier tier_of(Stream stream) { return stream < Stream::host_update ? Tier::device : Tier::host; }

enum class Kind : uint8_t { weights, gradients, optimizer, activations, scratch };
inline constexpr size_t kKinds = 5;

std::string_view name_of(Stream stream);
std::string_view name_of(Kind kind);

inline constexpr int64_t kBufferAlignment = 256;
inline constexpr int64_t kDiskAlignment = 4096;  // what direct I/O asks of offsets, sizes and addresses

struct Buffer {
  std::string name;
  Kind kind;
  DType dtype;
  int64_t rows, columns;
  Space space = Space::device;
  bool persistent = false;  // starts as zeros and lasts from step to step
  int64_t slots = 1;        // for that many micro-batches, each aligned
  int64_t gap = 0;          // unused bytes that follow it
  bool is_shard = false;    // this rank's range of a group of parameters
  bool meets_disk = false;  // whether it is copied to or from Space::disk

  int first_use = 0, last_use = 0;  // its lifetime in instructions, both included
  int64_t offset = 0;               // in its arena

  Home home() const { return {tier_of(space), is_shard, dtype}; }
  // The batch and the totals pass through the host in every plan.
  bool is_offloaded() const { return space != Space::device && kind != Kind::scratch; }
  int64_t slot_bytes() const { return rows * columns * size_of(dtype); }
  int64_t alignment() const { return space == Space::disk || meets_disk ? kDiskAlignment : kBufferAlignment; }
  int64_t slot_stride() const;
  int64_t bytes() const { return (slots - 1) * slot_stride() + slot_bytes(); }
  int64_t footprint() const;
};

struct Instruction {
  Op op;
  Stream stream;
  int part = 0;                // in Plan::parts
  std::vector<int32_t> holds;  // buffers that are alive here though the op does not touch them
  std::vector<int> waits;      // instructions on other streams whose latest run must have finished
  bool awaited = false;
};

// The instructions [begin, end), run once for each of `count` micro-batches.
struct InnerLoop {
  int begin, end;
  int64_t count;
};

// Consecutive inner loops, run once for each of `count` waves. A wave is a group of micro-batches that go through each
// stage together. All the loops of one mode are replayed as a whole. The modes of a plan share its persistent buffers,
// and never run at the same time.
struct OuterLoop {
  std::vector<InnerLoop> inner_loops;
  int64_t count;
  Mode mode = Mode::training;

  int begin() const { return inner_loops.front().begin; }
  int end() const { return inner_loops.back().end; }
};

// Where a batch lies in the buffer of op::LoadBatch: StepScalars first, and then each micro-batch's arrays.
struct BatchLayout {
  std::vector<Storage> inputs;
  int64_t sequences, micro_batch, length;
  int64_t start = 0;

  int64_t micro_batches() const;
  int64_t sequences_in(int64_t index) const { return std::min(micro_batch, sequences - index * micro_batch); }
  int64_t array_bytes() const;                                           // of a micro-batch, aligned
  int64_t stride() const { return std::ssize(inputs) * array_bytes(); }  // from one micro-batch to the next
  int64_t offset_of(std::string_view input, int64_t micro_batch_index) const;
  int64_t end() const { return start + kBufferAlignment + micro_batches() * stride(); }
};

// What a rank keeps of a group of parameters. One that is frozen, or that the plan does not train, has only `weights`.
struct GroupBuffers {
  ParameterGroup group;
  Placement placement;
  // If the ranks divide it: the element at which each one's range begins, and the end of the last.
  std::vector<int64_t> bounds;
  Range range;    // what this rank holds in the spans below
  Span master;    // the weights that the optimizer updates
  Span weights;   // the master weights themselves, or a copy in the device's dtype
  Span gradient;  // still whole after the step only if the request asks to keep it
  std::vector<Span> state;

  // `weights`, unless those are the master weights.
  Span weight_copy() const { return weights.buffer == master.buffer ? Span{} : weights; }
};

struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Instruction> instructions;
  std::vector<OuterLoop> loops;    // mode by mode
  std::vector<std::string> parts;  // what is going on at an instruction, such as "block 3, backward"
  std::array<int64_t, kSpaces> arena_bytes{};
  bool poisoned = false;  // the device arena starts as kPoison

  Rank rank;
  BatchLayout batch;                        // this rank's
  std::optional<BatchLayout> ascent_batch;  // follows `batch` in memory, under sharpness-aware minimization
  BatchLayout generated;                    // takes the place of `batch` in the modes that generate
  int64_t vocab_rows = 0;                   // in a chunk of the loss
  int64_t mlp_tiles = 1;
  DType file_dtype = DType::bf16;  // of the model's own files. Their buffers have the dtype that they are read into
  std::map<std::string, Tensor> named;  // the graph's metrics and persistent tensors
  std::vector<Parameter> parameters;
  std::vector<GroupBuffers> groups;

  const BatchLayout& batch_of(Mode mode) const { return is_generation(mode) ? generated : batch; }
  // Empty if the plan has no such mode.
  std::span<const OuterLoop> loops_of(Mode mode) const;
  // The loops of the plan's first mode, which is training if the plan trains.
  std::span<const OuterLoop> main_loops() const { return loops_of(loops.front().mode); }

  int64_t bytes_in(Space space) const { return arena_bytes[static_cast<size_t>(space)]; }
  int64_t device_bytes() const { return bytes_in(Space::device); }
  int64_t host_bytes() const { return bytes_in(Space::pinned) + bytes_in(Space::pageable); }
};

// The indices of the outer and the inner loop.
using Iteration = std::array<int64_t, 2>;

// Calls visit(index of an instruction, iteration) in the order of replay. Each loop is cut off at `most_iterations`.
template <class Visit>
void for_each_run(std::span<const OuterLoop> loops, const Visit& visit,
                  int64_t most_iterations = std::numeric_limits<int64_t>::max()) {
  for (const OuterLoop& outer : loops) {
    for (int64_t wave = 0; wave < std::min(outer.count, most_iterations); ++wave) {
      for (const InnerLoop& inner : outer.inner_loops) {
        for (int64_t micro_batch = 0; micro_batch < std::min(inner.count, most_iterations); ++micro_batch) {
          for (int index = inner.begin; index < inner.end; ++index) visit(index, Iteration{wave, micro_batch});
        }
      }
    }
  }
}

// Calls visit(instruction, runs) for each instruction of the loops, with the number of times that it runs.
template <class Visit>
void for_each_instruction(const Plan& plan, std::span<const OuterLoop> loops, const Visit& visit) {
  for (const OuterLoop& outer : loops) {
    for (const InnerLoop& inner : outer.inner_loops) {
      for (int index = inner.begin; index < inner.end; ++index)
        visit(plan.instructions[index], outer.count * inner.count);
    }
  }
}

}  // namespace snug
