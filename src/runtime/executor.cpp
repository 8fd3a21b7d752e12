#include "runtime/executor.hpp"

#include <cstring>
#include <numeric>
#include <utility>

#include "base/error.hpp"
#include "plan/summary.hpp"
#include "runtime/cpu_device.hpp"
#include "runtime/watchdog.hpp"

namespace snug {

Executor::Executor(const Plan& plan, Device& device, int threads, const World& world, const fs::path& disk)
    : plan_(plan),
      device_(device),
      world_(world),
      watchdog_(world.watchdog()),
      host_(open_cpu(threads)),
      ticket_of_(plan.instructions.size()) {
  if (plan.rank.has_collectives) host_->join(world);
  allocate(disk);
  int events = 0;
  for (const Instruction& instruction : plan.instructions)
    event_of_.push_back(instruction.awaited && !has_thread(instruction.stream) ? events++ : -1);
  end_event_ = events;
  device.reserve_events(end_event_ + 1);
  start_host_streams();
}

void Executor::allocate(const fs::path& disk) {
  if (plan_.bytes_in(Space::disk) > 0) disk_.emplace(disk, plan_.bytes_in(Space::disk));
  for (size_t space = 0; space < kMemorySpaces; ++space) {
    arenas_[space] = device_.allocate(static_cast<Space>(space), plan_.arena_bytes[space]);
  }
  if (plan_.poisoned) device_.fill(arenas_[static_cast<size_t>(Space::device)].get(), kPoison, plan_.device_bytes());
  for (const Buffer& buffer : plan_.buffers) {
    const auto space = static_cast<size_t>(buffer.space);
    std::byte* start = buffers_.emplace_back(space < kMemorySpaces ? arenas_[space].get() + buffer.offset : nullptr);
    if (!buffer.persistent) continue;
    // Pageable memory starts as zeros, and a step writes pinned memory before reading it, except for frozen weights.
    if (buffer.space == Space::device) device_.fill(start, std::byte{0}, buffer.bytes());
    if (buffer.space == Space::pinned && buffer.kind == Kind::weights) std::memset(start, 0, buffer.bytes());
  }
}

bool Executor::has_thread(Stream stream) const {
  return tier_of(stream) == Tier::host ? stream != Stream::caller
                                       : stream == Stream::network && !device_.info().is_cuda;
}

void Executor::start_host_streams() {
  std::array<int64_t, kStreams> tasks{};
  for_each_instruction(plan_, plan_.loops, [&](const Instruction& instruction, int64_t runs) {
    tasks[static_cast<size_t>(instruction.stream)] += runs;
  });
  for (size_t index = 0; index < kStreams; ++index) {
    if (tasks[index] == 0 || !has_thread(static_cast<Stream>(index))) continue;
    host_streams_[index] = std::make_unique<HostStream>(tasks[index], [this](const auto& task) { run_task(task); });
  }
}

Executor::~Executor() {
  // Every stream must be idle before any goes away. A run that has failed has already said why.
  const auto quietly = [](const auto& wait) {
    try {
      wait();
    } catch (const std::exception&) {
    }
  };
  for (const auto& stream : host_streams_) {
    if (stream) quietly([&] { stream->finish(); });
  }
  quietly([&] { device_.synchronize(); });
}

template <class Wanted>
int Executor::find_instruction(Mode mode) const {
  ensure(!plan_.loops_of(mode).empty(), "the plan was made for another purpose");
  int index = plan_.loops_of(mode).front().begin();
  while (!std::holds_alternative<Wanted>(plan_.instructions[index].op)) ++index;
  return index;
}

void Executor::load(const BatchLayout& layout, const Batch& batch, const StepScalars& scalars, Mode mode) {
  const Instruction& instruction = plan_.instructions[find_instruction<op::LoadBatch<>>(mode)];
  for (const int other : instruction.waits) wait_for(instruction.stream, other);
  std::byte* buffer = Addresses(buffers_)(std::get<op::LoadBatch<>>(instruction.op).batch);
  std::memcpy(buffer + layout.start, &scalars, sizeof scalars);
  for (const Storage& input : layout.inputs) {
    ensure(batch.contains(input.name), "a batch has each array that its model and objective declare");
    std::span<const int32_t> rest = batch.at(input.name);
    for (int64_t index = 0; index < layout.micro_batches(); ++index) {
      auto* array = reinterpret_cast<int32_t*>(buffer + layout.offset_of(input.name, index));
      const int64_t room = layout.sequences_in(index) * layout.length, count = std::min(room, std::ssize(rest));
      std::fill(std::copy_n(rest.begin(), count, array), array + room, input.padding);
      rest = rest.subspan(count);
    }
    ensure(rest.empty(), "a batch has no more sequences than its plan");
  }
}

int64_t Executor::sum(int64_t own) {
  const bool stalls = stall_timer_ && plan_.rank.has_collectives;
  if (stalls) stall_timer_->start();
  const int64_t total = world_.sum(own);
  if (stalls) stall_timer_->stop();
  return total;
}

std::optional<double> Executor::stalled_seconds() const {
  if (!stall_timer_) return 0;
  const std::optional<std::vector<double>> laps = stall_timer_->laps();
  return laps ? std::optional(std::accumulate(laps->begin(), laps->end(), 0.0)) : std::nullopt;
}

void Executor::start() {
  ensure(!holds_totals_, "at most two steps wait to be collected");
  std::span<const CapturedStep::Graph> graphs;
  if (captured_) graphs = captured_->graphs();
  int64_t position = 0;
  int64_t graph_end = 0;  // the runs before this position have been launched
  const NvtxRange range("step");
  StageRanges stages(plan_);
  for_each_run(plan_.loops_of(Mode::training), [&](int index, const Iteration& iteration) {
    if (watchdog_ != nullptr) watchdog_->note_progress();
    if (!graphs.empty() && graphs.front().segment.first == position) {
      stages.leave();
      launch_graph(graphs.front());
      graph_end = position + std::ssize(graphs.front().segment.runs);
      graphs = graphs.subspan(1);
    }
    if (position++ < graph_end) return;
    stages.enter(index);
    launch_instruction(index, iteration);
  });
  device_.signal(Stream::compute, end_event_);
  is_report_due_ = true;
}

StepTotals Executor::collect() {
  if (!holds_totals_) {
    ensure(is_report_due_, "a step starts before it is collected");
    device_.wait_on_host(end_event_);
    receive(std::get<op::ReadTotals<>>(plan_.instructions[find_instruction<op::ReadTotals<>>(Mode::training)].op));
  }
  holds_totals_ = false;
  StepTotals totals;
  std::memcpy(&totals, totals_.data(), sizeof totals);
  return totals;
}

void Executor::clear_failure() {
  constexpr int32_t kHasNotFailed = 0;
  write(std::get<op::LatchFailure<>>(plan_.instructions[find_instruction<op::LatchFailure<>>(Mode::training)].op)
            .has_failed,
        &kHasNotFailed);
}

void Executor::capture() {
  finish();
  captured_.emplace(plan_, device_, world_, buffers_, end_event_ + 1);
}

void Executor::drop_graphs() {
  finish();
  captured_.reset();
}

void Executor::launch_graph(const CapturedStep::Graph& graph) {
  for (const int other : graph.segment.waits) wait_for(Stream::compute, other);
  const NvtxRange range("graph");
  graph.launch();
  for (const int instruction : graph.segment.signals) device_.signal(Stream::compute, event_of_[instruction]);
}

StepTotals Executor::infer(Mode mode, const Batch& batch) {
  ensure(!is_report_due_ && !holds_totals_, "all steps are collected before an evaluation");
  finish();
  const NvtxRange range(mode == Mode::evaluation ? "evaluation" : "generation");
  load(plan_.batch_of(mode), batch, {}, mode);
  is_report_due_ = true;
  for_each_run(plan_.loops_of(mode), [&](int index, const Iteration& iteration) {
    if (watchdog_ != nullptr) watchdog_->note_progress();
    launch_instruction(index, iteration);
  });
  finish();
  return collect();
}

void Executor::finish() {
  for (const auto& stream : host_streams_) {
    if (stream) stream->finish();
  }
  device_.synchronize();
}

void Executor::write(const Span& to, const void* from) {
  if (!to) return;
  const Addresses at(buffers_);
  if (plan_.buffers[to.buffer].space != Space::disk) return copy(at(to), from, to);
  finish();
  disk_.value().write(offset_on_disk(to, at), static_cast<const std::byte*>(from), to.bytes);
}

void Executor::read(void* to, const Span& from) {
  const Addresses at(buffers_);
  if (plan_.buffers[from.buffer].space != Space::disk) return copy(to, at(from), from);
  finish();
  disk_.value().read(offset_on_disk(from, at), static_cast<std::byte*>(to), from.bytes);
}

void Executor::attach(const Span& to, WeightFiles::Reader reader) {
  finish();
  files_.attach(to, std::move(reader));
}

void Executor::require_readable_files() {
  finish();
  if (const std::optional<std::string>& failure = files_.failure()) run_failed("{}", *failure);
}

int64_t Executor::offset_on_disk(const Span& span, const Addresses& at) const {
  return plan_.buffers[span.buffer].offset + at.offset_of(span);
}

void Executor::run_on_disk(const op::Copy<>& copy, const Addresses& at) {
  const Space source = plan_.buffers[copy.from.buffer].space;
  if (source == Space::files) {
    files_.read(copy.from, at(copy.to));
  } else if (source == Space::disk) {
    disk_.value().read(offset_on_disk(copy.from, at), at(copy.to), copy.from.bytes);
  } else {
    disk_.value().write(offset_on_disk(copy.to, at), at(copy.from), copy.from.bytes);
  }
  if (watchdog_ != nullptr) watchdog_->note_progress();
}

void Executor::copy(void* to, const void* from, const Span& planned) {
  ensure(plan_.buffers[planned.buffer].space != Space::files, "only a step reads the weights that stay in their files");
  // An update on disk may take longer than a copy is allowed to.
  if (HostStream* update = host_stream(Stream::disk_update)) update->finish();
  const auto work = [&] {
    finish();
    (plan_.buffers[planned.buffer].space == Space::device ? device_ : *host_).copy(to, from, planned.bytes);
  };
  watchdog_ != nullptr ? watchdog_->time_copy(work) : work();
}

void Executor::launch_instruction(int index, const Iteration& iteration) {
  const Instruction& instruction = plan_.instructions[index];
  if (std::holds_alternative<op::LoadBatch<>>(instruction.op)) return;  // load() has done that already
  if (HostStream* stream = host_stream(instruction.stream)) {
    HostStream::Task task{index, iteration, {}};
    for (const int other : instruction.waits) {
      HostStream::Ticket& ticket = task.after[static_cast<size_t>(plan_.instructions[other].stream)];
      ticket = std::max(ticket, ticket_of_[other]);
    }
    ticket_of_[index] = stream->submit(task);
    return;
  }

  for (const int other : instruction.waits) wait_for(instruction.stream, other);
  const bool stalls = stall_timer_ && is_collective(instruction.op) && instruction.stream != Stream::network;
  if (stalls) stall_timer_->start();
  run_op(index, iteration);
  if (stalls) stall_timer_->stop();
  if (event_of_[index] >= 0) device_.signal(instruction.stream, event_of_[index]);
}

void Executor::wait_for(Stream stream, int other) {
  const Stream awaited = plan_.instructions[other].stream;
  const bool stalls = stall_timer_ && awaited == Stream::network && (stream == Stream::compute || has_thread(awaited));
  if (stalls) stall_timer_->start();
  // A stream cannot wait for a thread without the risk of a hang, so the caller waits in its place.
  if (HostStream* thread = host_stream(awaited)) {
    thread->wait_for(ticket_of_[other]);
  } else if (stream == Stream::caller) {
    device_.wait_on_host(event_of_[other]);
  } else {
    device_.wait(stream, event_of_[other]);
  }
  if (stalls) stall_timer_->stop();
}

void Executor::run_task(const HostStream::Task& task) {
  const Instruction& instruction = plan_.instructions[task.instruction];
  for (const int other : instruction.waits) {
    if (event_of_[other] >= 0) device_.wait_on_host(event_of_[other]);
  }
  for (size_t stream = 0; stream < kStreams; ++stream) {
    if (task.after[stream] > 0) host_streams_[stream]->wait_for(task.after[stream]);
  }
  run_op(task.instruction, task.iteration);
}

void Executor::run_op(int index, const Iteration& iteration) {
  const Instruction& instruction = plan_.instructions[index];
  const Addresses at(buffers_, iteration);
  const NvtxRange range(name_of(instruction.op).data());  // a literal, so it ends in a zero
  if (op_times_) op_times_->start(index);
  if (const std::optional<DiskCopy> disk = disk_copy(plan_, instruction.op)) {
    run_on_disk(*disk->copy, at);
  } else if (instruction.stream == Stream::caller) {
    run_on_caller(instruction.op, at);
  } else {
    (tier_of(instruction.stream) == Tier::host ? *host_ : device_).run(instruction.stream, instruction.op, at);
  }
  if (op_times_) op_times_->stop(index);
}

void Executor::receive(const op::ReadTotals<>& report) {
  if (!std::exchange(is_report_due_, false)) return;
  const double* values = Addresses(buffers_)(report.totals);
  totals_.assign(values, values + report.totals.elements());
  holds_totals_ = true;
}

void Executor::run_on_caller(const Op& op, const Addresses& at) {
  if (const auto* report = std::get_if<op::ReadTotals<>>(&op)) return receive(*report);
  if (!std::holds_alternative<op::GuardReport<>>(op)) return host_->run(Stream::caller, op, at);
  const Span& counts = std::get<op::GuardReport<>>(op).damaged;
  const int32_t* damaged = at(counts);
  for (int64_t id = 0; id < counts.elements(); ++id) {
    if (damaged[id] == 0) continue;
    run_failed("a kernel wrote {} bytes past the end of {}. This is a bug in snug; please report it.", damaged[id],
               plan_.buffers[id].name);
  }
}

}  // namespace snug
