#include "plan/timeline.hpp"

#include <cmath>
#include <functional>
#include <utility>

#include "base/units.hpp"
#include "plan/launches.hpp"
#include "plan/passes/lifetimes.hpp"
#include "plan/summary.hpp"

namespace snug {
namespace {

constexpr double kCollectiveLatency = 30e-6;
constexpr double kDiskLatency = 100e-6;
constexpr double kSecondsPerHostGiB = 0.5e-3;
// A step that offloads anything is no longer one CUDA graph, and the next step cannot be launched ahead of its loss.
constexpr double kCostOfOffloading = 1.02;

// An update on the host is charged this many times what it would take on the card. Otherwise `auto` would take 16
// bytes of host memory a parameter to hide a few percent of the step, even where everything fits the card.
constexpr double kPriceOfHostUpdate = 1.1;

// If the device waits for more than this share of a step, what it waits for is the step's limit.
constexpr double kNotableWait = 0.15;

double matmul_seconds(const Op& op, const Rates& rates) {
  const double flops = matmul_flops(op);
  if (flops == 0) return 0;
  if (kind_of(op) == OpKind::attention) return flops / rates.attention_flops;
  const DType dtype = operands(op).begin()->span().dtype;
  const bool is_fp8 = dtype == DType::e4m3 || dtype == DType::e5m2;
  return flops / (is_fp8 && rates.fp8_flops > 0 ? rates.fp8_flops : rates.flops);
}

}  // namespace

double op_seconds(const Op& op, const Rates& rates) {
  const double latency = static_cast<double>(launches_of(op)) * rates.op_seconds;
  return latency + matmul_seconds(op, rates) + moved_bytes(op) / rates.memory_bytes;
}

double collective_seconds(int64_t wire_bytes, const Rates& rates) {
  return kCollectiveLatency + static_cast<double>(wire_bytes) / rates.network_bytes;
}

double with_price_of_offload(double seconds, int64_t offloaded_bytes, const Rates& device) {
  const double factor = offloaded_bytes > 0 && device.has_own_cores ? kCostOfOffloading : 1;
  return factor * seconds + kSecondsPerHostGiB * static_cast<double>(offloaded_bytes) / kGiB;
}

void Estimator::add(const Plan& plan, const Op& op, Stream stream) {
  const Rates& rates = rates_[tier_of(stream)];
  Note note{.stream = stream, .is_copy = std::holds_alternative<op::Copy<>>(op)};
  const auto seconds_at = [&](const Rates& some) {
    return is_collective(op) ? collective_seconds(wire_bytes(op, plan.rank.count), some) : op_seconds(op, some);
  };
  const op::Copy<>* copy = copy_over_the_bus(plan, op);
  note.seconds = copy != nullptr ? rates.op_seconds + static_cast<double>(copy->to.bytes) / rates_.device.bus_bytes
                                 : seconds_at(rates);
  if (const std::optional<DiskCopy> disk = disk_copy(plan, op))
    note.seconds = kDiskLatency + static_cast<double>(disk->bytes) / rates_.host.disk_bytes;
  if (stream == Stream::host_update && rates_.device.has_own_cores)
    note.price = kPriceOfHostUpdate * seconds_at(rates_.device);
  // The CPU's streams all want the same cores, so they take turns. Its collectives and the disk mostly wait.
  const bool mostly_waits = stream == Stream::network || stream == Stream::disk || stream == Stream::disk_update;
  if (!rates_.device.has_own_cores && !mostly_waits) note.stream = Stream::compute;
  for (const auto& operand : operands(op)) accesses_.push_back({operand.span().buffer, operand.writes()});
  note.accesses_end = accesses_.size();
  notes_.push_back(note);
}

// Only the buffers that a stream other than `compute` touches can make anything wait. The replay follows those alone,
// and joins the compute instructions between their uses into one event.
class Estimator::Replay {
 public:
  Replay(const Estimator& estimator, const Plan& plan, std::vector<Bar>* bars)
      : estimator_(estimator), plan_(plan), bars_(bars), tracked_as_(plan.buffers.size(), -1) {
    track_buffers();
    for (const OuterLoop& outer : plan.main_loops()) {
      std::vector<Loop>& loops = inner_loops_.emplace_back();
      for (const InnerLoop& inner : outer.inner_loops) {
        const size_t begin = events_.size();
        for (int index = inner.begin; index < inner.end; ++index) add_instruction(index, inner, outer);
        loops.push_back({begin, events_.size(), inner.count});
      }
    }
  }

  // Returns the time at which the compute stream ends it. The host's update may go on.
  double run_step() {
    for (size_t outer = 0; outer < inner_loops_.size(); ++outer) {
      const OuterLoop& waves = plan_.main_loops()[outer];
      repeat(waves.count, waves.begin(), [&](Position wave) {
        for (const Loop& loop : inner_loops_[outer]) {
          repeat(loop.count, events_[loop.begin].instruction, [&](Position micro_batch) {
            for (size_t event = loop.begin; event < loop.end; ++event) run(events_[event], wave, micro_batch);
          });
        }
      });
    }
    clock(Stream::compute) += price_;
    // The caller reads a step's totals before it launches the next.
    raise(clock(Stream::caller), clock(Stream::compute));
    return clock(Stream::compute);
  }

  // Of all steps so far.
  double disk_seconds() { return busy(Stream::disk) + busy(Stream::disk_update); }

 private:
  // When the latest uses of a buffer end.
  struct Tracked {
    Tier tier;
    double written = 0, used = 0, used_by_host = 0;
    double updated = -INFINITY;  // less the seconds that the thread which fetches it had worked until then
    size_t latest_event = SIZE_MAX;
  };
  struct Use {
    enum class Kind : uint8_t { allocate, read, write, free };
    Kind kind;
    int32_t tracked;
    // A buffer that lives through a loop is allocated only in its first iteration, and freed only in its last.
    bool spans_inner_loop = false, spans_outer_loop = false;
  };
  struct Event {
    int instruction;
    Stream stream;
    double seconds;
    size_t uses_begin, uses_end;
  };
  struct Loop {
    size_t begin, end;  // events
    int64_t count;
  };
  struct Position {
    bool is_first, is_last;
  };
  using Edges = std::vector<std::pair<int, int32_t>>;  // an instruction and a buffer, the latest first

  static void raise(double& time, double to) { time = std::max(time, to); }
  double& clock(Stream stream) { return clocks_[static_cast<size_t>(stream)]; }
  // When the bytes that have been freed are no longer in use. On the device, the compute stream waits for that.
  double& freed(Tier tier) { return tier == Tier::device ? clock(Stream::compute) : freed_on_host_; }

  std::span<const Access> accesses_of(int index) const {
    const size_t begin = index == 0 ? 0 : estimator_.notes_[index - 1].accesses_end;
    return std::span(estimator_.accesses_).subspan(begin, estimator_.notes_[index].accesses_end - begin);
  }

  void track_buffers() {
    for (int index = 0; index < std::ssize(estimator_.notes_); ++index) {
      if (estimator_.notes_[index].stream == Stream::compute) continue;
      for (const Access& access : accesses_of(index)) {
        if (tracked_as_[access.buffer] >= 0) continue;
        const Buffer& buffer = plan_.buffers[access.buffer];
        tracked_as_[access.buffer] = static_cast<int32_t>(tracked_.size());
        tracked_.push_back({tier_of(buffer.space)});
        // The threads that share the temporary buffers of these arenas take turns anyway.
        if (buffer.persistent || buffer.space >= Space::pageable) continue;
        first_uses_.emplace_back(buffer.first_use, access.buffer);
        last_uses_.emplace_back(buffer.last_use, access.buffer);
      }
    }
    for (Edges* edges : {&first_uses_, &last_uses_}) std::sort(edges->begin(), edges->end(), std::greater());
  }

  void add_instruction(int index, const InnerLoop& inner, const OuterLoop& outer) {
    const Note& note = estimator_.notes_[index];
    const size_t uses_begin = uses_.size();
    const auto add_edges = [&](Edges& edges, Use::Kind kind) {
      for (; !edges.empty() && edges.back().first == index; edges.pop_back()) {
        const Buffer& buffer = plan_.buffers[edges.back().second];
        const auto spans = [&](int begin, int end) { return buffer.first_use <= begin && end - 1 <= buffer.last_use; };
        uses_.push_back(
            {kind, tracked_as_[edges.back().second], spans(inner.begin, inner.end), spans(outer.begin(), outer.end())});
      }
    };
    add_edges(first_uses_, Use::Kind::allocate);
    const auto is_new_to_event = [&](const Access& access) {
      return tracked_as_[access.buffer] >= 0 && tracked_[tracked_as_[access.buffer]].latest_event + 1 != events_.size();
    };
    const std::span<const Access> accesses = accesses_of(index);
    if (!can_join_ || index == inner.begin || note.stream != Stream::compute || uses_.size() > uses_begin ||
        std::any_of(accesses.begin(), accesses.end(), is_new_to_event)) {
      events_.push_back({index, note.stream, 0, uses_begin});
    }
    for (const Access& access : accesses) {
      if (!is_new_to_event(access) && !(access.writes && tracked_as_[access.buffer] >= 0)) continue;
      tracked_[tracked_as_[access.buffer]].latest_event = events_.size() - 1;
      uses_.push_back({access.writes ? Use::Kind::write : Use::Kind::read, tracked_as_[access.buffer]});
    }
    const size_t before_frees = uses_.size();
    add_edges(last_uses_, Use::Kind::free);
    events_.back().seconds += note.seconds;
    events_.back().uses_end = uses_.size();
    price_ += note.price;
    can_join_ = note.stream == Stream::compute && !note.is_copy && uses_.size() == before_frees;
  }

  // A long loop settles into a steady pace, so its middle iterations are skipped: each stream that it keeps busy jumps
  // ahead at that pace.
  template <class Body>
  void repeat(int64_t count, int instruction, const Body& body) {
    constexpr int64_t kBeforeJump = 3, kAfterJump = 2;
    for (int64_t index = 0; index < count; ++index) {
      const int64_t skipped = index + 1 == kBeforeJump ? count - kBeforeJump - kAfterJump : 0;
      if (skipped <= 0) {
        body({index == 0, index + 1 == count});
        continue;
      }
      const std::array<double, kStreams> clocks = clocks_, busy = busy_;
      body({false, false});
      const double pace = clock(Stream::compute) - clocks[static_cast<size_t>(Stream::compute)];
      for (size_t stream = 0; stream < kStreams; ++stream) {
        if (clocks_[stream] == clocks[stream]) continue;
        const double worked = busy_[stream] - busy[stream];
        const double start = std::exchange(clocks_[stream], clocks_[stream] + static_cast<double>(skipped) * pace);
        busy_[stream] += static_cast<double>(skipped) * worked;
        if (bars_ != nullptr && worked > 0)
          bars_->push_back({instruction, static_cast<Stream>(stream), start, clocks_[stream], worked / pace});
      }
      index += skipped;
    }
  }

  void run(const Event& event, Position wave, Position micro_batch) {
    const std::span uses(uses_.data() + event.uses_begin, uses_.data() + event.uses_end);
    const bool is_on_host = tier_of(event.stream) == Tier::host;
    double start = clock(event.stream);
    for (const Use& use : uses) {
      Tracked& buffer = tracked_[use.tracked];
      if (use.kind == Use::Kind::allocate) {
        if ((!use.spans_inner_loop || micro_batch.is_first) && (!use.spans_outer_loop || wave.is_first))
          raise(buffer.used, freed(buffer.tier));
      } else if (use.kind != Use::Kind::free) {
        raise(start, use.kind == Use::Kind::write ? buffer.used : buffer.written);
        // A stream cannot wait for a thread, so the caller does, and launches nothing meanwhile.
        if (!is_on_host) raise(clock(Stream::caller), buffer.used_by_host);
        // Two threads share the bandwidth of the host's memory, and two the disk's. So all that the one has moved since
        // an update began has delayed the other.
        if (event.stream == Stream::host_staging || event.stream == Stream::disk)
          raise(start, buffer.updated + busy(event.stream));
      }
    }
    raise(start, clock(Stream::caller));
    const double end = clock(event.stream) = start + event.seconds;
    busy(event.stream) += event.seconds;
    if (bars_ != nullptr) bars_->push_back({event.instruction, event.stream, start, end});

    for (const Use& use : uses) {
      Tracked& buffer = tracked_[use.tracked];
      if (use.kind == Use::Kind::free) {
        if ((!use.spans_inner_loop || micro_batch.is_last) && (!use.spans_outer_loop || wave.is_last))
          raise(freed(buffer.tier), buffer.used);
      } else if (use.kind != Use::Kind::allocate) {
        raise(buffer.used, end);
        if (is_on_host) raise(buffer.used_by_host, end);
        if (use.kind == Use::Kind::read) continue;
        buffer.written = end;
        if (event.stream == Stream::host_update) buffer.updated = end - busy(Stream::host_staging);
        if (event.stream == Stream::disk_update) buffer.updated = end - busy(Stream::disk);
      }
    }
  }

  double& busy(Stream stream) { return busy_[static_cast<size_t>(stream)]; }

  const Estimator& estimator_;
  const Plan& plan_;
  std::vector<Bar>* bars_;

  std::vector<int32_t> tracked_as_;  // of each buffer; -1 if it is not tracked
  std::vector<Tracked> tracked_;
  Edges first_uses_, last_uses_;
  std::vector<Use> uses_;
  std::vector<Event> events_;
  std::vector<std::vector<Loop>> inner_loops_;  // of each outer loop
  bool can_join_ = false;                       // whether the latest event can take another instruction
  double price_ = 0;

  std::array<double, kStreams> clocks_{}, busy_{};
  double freed_on_host_ = 0;
};

double Estimator::step_seconds(const Plan& plan, std::vector<Bar>* bars) const {
  Replay replay(*this, plan, bars);
  const double start = replay.run_step();
  const double on_disk = replay.disk_seconds();
  const double seconds = std::max(replay.run_step() - start, on_disk);
  if (bars != nullptr) {
    for (Bar& bar : *bars) {
      bar.start = std::max(bar.start - start, 0.0);
      bar.end = std::min(bar.end - start, seconds);
    }
    std::erase_if(*bars, [](const Bar& bar) { return bar.end <= bar.start; });
  }
  const int64_t host_bytes = peak_live_bytes(plan, Space::pinned) + peak_live_bytes(plan, Space::pageable);
  const bool offloads = std::any_of(plan.buffers.begin(), plan.buffers.end(), std::mem_fn(&Buffer::is_offloaded));
  return with_price_of_offload(seconds, offloads ? host_bytes : 0, rates_.device);
}

std::string_view name_of(Resource resource) {
  constexpr std::array<std::string_view, kResources> kNames = {"compute", "memory", "bus", "network", "host", "disk"};
  return kNames[static_cast<size_t>(resource)];
}

Timeline timeline_of(const Plan& plan, const PerTier<Rates>& rates) {
  const auto seconds_at = [&](const PerTier<Rates>& assumed, std::vector<Bar>* bars = nullptr) {
    Estimator estimator(assumed);
    for_each_instruction(plan, plan.main_loops(),
                         [&](const Instruction& one, int64_t) { estimator.add(plan, one.op, one.stream); });
    return estimator.step_seconds(plan, bars);
  };
  Timeline timeline{};
  timeline.seconds = seconds_at(rates, &timeline.bars);
  for_each_instruction(plan, plan.main_loops(), [&](const Instruction& one, int64_t runs) {
    if (one.stream != Stream::compute || is_collective(one.op) || copy_over_the_bus(plan, one.op) != nullptr) return;
    const double in_matmuls = matmul_seconds(one.op, rates.device);
    timeline.matmul_seconds += static_cast<double>(runs) * in_matmuls;
    timeline.memory_seconds += static_cast<double>(runs) * (op_seconds(one.op, rates.device) - in_matmuls);
  });
  timeline.limit = timeline.matmul_seconds >= timeline.memory_seconds ? Resource::compute : Resource::memory;
  if (timeline.waiting_seconds() <= kNotableWait * timeline.seconds) return timeline;

  // The limit is the resource that would save the most time if it were infinitely fast.
  double shortest = INFINITY;
  for (const Resource resource : {Resource::bus, Resource::network, Resource::host, Resource::disk}) {
    PerTier<Rates> faster = rates;
    if (resource == Resource::bus) faster.device.bus_bytes = INFINITY;
    if (resource == Resource::network) faster.device.network_bytes = faster.host.network_bytes = INFINITY;
    if (resource == Resource::host) faster.host.memory_bytes = INFINITY;
    if (resource == Resource::disk) faster.host.disk_bytes = INFINITY;
    const double seconds = seconds_at(faster);
    if (seconds >= shortest) continue;
    shortest = seconds;
    timeline.limit = resource;
  }
  return timeline;
}

}  // namespace snug
