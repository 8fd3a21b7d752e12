#pragma once

#include <vector>

#include "runtime/captured_step.hpp"
#include "runtime/device.hpp"
#include "runtime/disk_arena.hpp"
#include "runtime/host_stream.hpp"
#include "runtime/instruction_times.hpp"
#include "runtime/nvtx_range.hpp"
#include "runtime/weight_files.hpp"

namespace snug {

// Holds a plan's arenas and replays it. A step allocates nothing.
class Executor {
 public:
  // The host's streams compute on `threads` threads. For a plan with collectives, the device must have joined the
  // world. `disk` is the folder for Space::disk.
  Executor(const Plan& plan, Device& device, int threads, const World& world, const fs::path& disk = {});
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  // A step takes three calls. The next one may be loaded once this one has started, and may start before this one is
  // collected. A second load replaces the first, and an evaluation overwrites it.
  // `layout` is one of the plan's. A batch that has fewer sequences is padded.
  void load(const BatchLayout& layout, const Batch& batch, const StepScalars& scalars, Mode mode = Mode::training);
  void start();
  // The totals of the oldest step that has not been collected. The host's update may still be running.
  StepTotals collect();
  // After a step that is not finite, no step changes the weights until this is called. It waits for all work in flight.
  void clear_failure();

  // Later steps are launched as CUDA graphs. A step must have run already, so that everything that is set up on first
  // use exists. Every rank calls it at the same point.
  void capture();
  // Whether the device takes a step as one launch, which leaves the caller free to run a step ahead.
  bool is_captured_whole() const { return captured_ && captured_->is_whole(); }
  // Later steps are launched op by op.
  void drop_graphs();

  // Runs a mode other than training on one batch. It waits for all work in flight, and leaves none. All steps must have
  // been collected.
  StepTotals infer(Mode mode, const Batch& batch);
  // The values of a metric in Plan::named, as read with the latest totals.
  std::span<const double> metric(const Tensor& named) const {
    return std::span(totals_).subspan(named.offset / sizeof(double), named.elements());
  }

  // From now on, the compute stream's waits for collectives are timed.
  void time_stalls() {
    drop_graphs();
    stall_timer_ = device_.timer(Stream::compute);
  }
  // The sum of those waits, once all work has finished. Nothing if the device gives no times.
  std::optional<double> stalled_seconds() const;

  // World::sum, whose wait counts as a stall. On the CPU that is where a slow rank shows.
  int64_t sum(int64_t own);

  // From now on, each op is timed. The result lasts as long as the executor.
  const InstructionTimes& time_ops() {
    drop_graphs();
    return op_times_.emplace(plan_, device_);
  }

  // Each waits for all work in flight.
  void finish();
  void write(const Span& to, const void* from);  // an empty span takes nothing
  void read(void* to, const Span& from);
  // In place of write(), for a span of Space::files.
  void attach(const Span& to, WeightFiles::Reader reader);
  // Throws what has kept such a span from being read. Every result since then is not finite.
  void require_readable_files();

 private:
  void allocate(const fs::path& disk);
  void start_host_streams();
  HostStream* host_stream(Stream stream) const { return host_streams_[static_cast<size_t>(stream)].get(); }

  // The CPU has no streams, so its collectives need a thread to overlap its compute.
  bool has_thread(Stream stream) const;

  void copy(void* to, const void* from, const Span& planned);
  int64_t offset_on_disk(const Span& span, const Addresses& at) const;
  void run_on_disk(const op::Copy<>& copy, const Addresses& at);

  template <class Wanted>
  int find_instruction(Mode mode) const;
  void launch_graph(const CapturedStep::Graph& graph);
  void launch_instruction(int index, const Iteration& iteration);
  void wait_for(Stream stream, int other);
  void run_task(const HostStream::Task& task);
  void run_op(int index, const Iteration& iteration);
  void run_on_caller(const Op& op, const Addresses& at);
  void receive(const op::ReadTotals<>& report);

  const Plan& plan_;
  Device& device_;
  const World& world_;
  Watchdog* watchdog_;
  std::unique_ptr<Device> host_;
  std::array<Memory, kMemorySpaces> arenas_;
  std::optional<DiskArena> disk_;
  WeightFiles files_;
  std::vector<std::byte*> buffers_;            // null for those on disk
  std::vector<int> event_of_;                  // of each awaited instruction on the device
  std::vector<HostStream::Ticket> ticket_of_;  // of each instruction on a host stream: its latest run's
  std::array<std::unique_ptr<HostStream>, kStreams> host_streams_;
  int end_event_ = 0;  // of the latest step; the last of the executor's own
  std::optional<CapturedStep> captured_;
  bool is_report_due_ = false;          // the totals of the latest step or inference have not been read yet
  bool holds_totals_ = false;           // totals_ has been read, but not collected yet
  std::vector<double> totals_;          // StepTotals, and then the metrics
  std::unique_ptr<Timer> stall_timer_;  // null until time_stalls()
  std::optional<InstructionTimes> op_times_;
};

}  // namespace snug
