// Estimates a step's time by replaying its instructions on their streams, each for as long as the rates say.
//
// An instruction waits for those that last used its buffers. Bytes that are freed count as reused at once, so a copy
// can overlap only what its buffer's lifetime covers. That is what the plan's own waits come to, and it is known
// before the plan is packed.
#pragma once

#include "plan/plan.hpp"
#include "plan/rates.hpp"

namespace snug {

// What an op takes on a tier, unless it is a collective or a copy between tiers.
double op_seconds(const Op& op, const Rates& rates);
double collective_seconds(int64_t wire_bytes, const Rates& rates);

// The estimate of a step that takes `seconds` on the timeline and offloads that many bytes. Host memory has a price, so
// that it is not taken for next to nothing.
double with_price_of_offload(double seconds, int64_t offloaded_bytes, const Rates& device);

// A range of time in which a stream works, counted from the step's start.
struct Bar {
  int instruction;  // the first that it stands for
  Stream stream;
  double start, end;
  double busy_share = 1;  // less than 1 where it stands for the middle iterations of a long loop
};

// Takes the instructions of a plan's main mode in their order.
class Estimator {
 public:
  explicit Estimator(const PerTier<Rates>& rates) : rates_(rates) {}

  void add(const Plan& plan, const Op& op, Stream stream);
  // Of a step that follows another. The plan needs its loops and lifetimes, but no instructions.
  double step_seconds(const Plan& plan, std::vector<Bar>* bars = nullptr) const;

 private:
  struct Access {
    int32_t buffer;
    bool writes;
  };
  struct Note {
    double seconds;
    double price;  // time on the card that it is charged besides
    Stream stream;
    bool is_copy;
    size_t accesses_end;
  };
  class Replay;

  PerTier<Rates> rates_;
  std::vector<Note> notes_;  // of each instruction
  std::vector<Access> accesses_;
};

// The resource that bounds an op or a step. On the device that is compute or memory, whichever takes longer.
enum class Resource : uint8_t { compute, memory, bus, network, host, disk };
inline constexpr size_t kResources = 6;

std::string_view name_of(Resource resource);

struct Timeline {
  double seconds;
  double matmul_seconds, memory_seconds;  // the device's own work; for the rest of the step it waits
  Resource limit;
  std::vector<Bar> bars;

  double waiting_seconds() const { return std::max(0.0, seconds - matmul_seconds - memory_seconds); }
};

// A draft will do.
Timeline timeline_of(const Plan& plan, const PerTier<Rates>& rates);

}  // namespace snug
