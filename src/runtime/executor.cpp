#include "runtime/executor.hpp"

#include <cstring>
#include <utility>

#include "base/error.hpp"
#include "runtime/cpu_device.hpp"
#include "runtime/watchdog.hpp"

namespace snug {

Executor::Executor(const Plan& plan, Device& device, int threads, const World& world)
    : plan_(plan),
      device_(device),
      world_(world),
      watchdog_(world.watchdog()),
      host_(open_cpu(threads)),
      ticket_of_(plan.steps.size()),
      counts_(plan.counts.rows * plan.counts.columns) {
  if (plan.rank.has_collectives) host_->join(world);
  allocate();
  int events = 0;
  for (const Step& step : plan.steps) event_of_.push_back(step.awaited && !has_thread(step.lane) ? events++ : -1);
  end_event_ = events;
  device.reserve_events(end_event_ + 1);
  start_host_lanes();
}

void Executor::allocate() {
  for (size_t space = 0; space < kSpaces; ++space) {
    arenas_[space] = device_.allocate(static_cast<Space>(space), plan_.arena_bytes[space]);
  }
  if (plan_.poisoned) device_.fill(arenas_[static_cast<size_t>(Space::device)].get(), kPoison, plan_.device_bytes());
  for (const Buffer& buffer : plan_.buffers) {
    std::byte* start = buffers_.emplace_back(arenas_[static_cast<size_t>(buffer.space)].get() + buffer.offset);
    if (!buffer.persistent) continue;
    // Pageable memory starts as zeros, and a step writes pinned memory before it reads it, all but frozen weights.
    if (buffer.space == Space::device) device_.fill(start, std::byte{0}, buffer.bytes());
    if (buffer.space == Space::pinned && buffer.kind == Kind::weights) std::memset(start, 0, buffer.bytes());
  }
}

bool Executor::has_thread(Lane lane) const {
  return lane == Lane::host_update || lane == Lane::host_staging || (lane == Lane::network && !device_.info().is_cuda);
}

void Executor::start_host_lanes() {
  std::array<int64_t, kLanes> tasks{};
  for_each_step(plan_, plan_.rounds,
                [&](const Step& step, int64_t runs) { tasks[static_cast<size_t>(step.lane)] += runs; });
  for (size_t index = 0; index < kLanes; ++index) {
    if (tasks[index] == 0 || !has_thread(static_cast<Lane>(index))) continue;
    host_lanes_[index] = std::make_unique<HostLane>(tasks[index], [this](const auto& task) { run_task(task); });
  }
}

Executor::~Executor() {
  // Every lane must be idle before any goes away. A run that has failed has already said why.
  const auto quietly = [](const auto& wait) {
    try {
      wait();
    } catch (const std::exception&) {
    }
  };
  for (const auto& lane : host_lanes_) {
    if (lane) quietly([&] { lane->finish(); });
  }
  quietly([&] { device_.synchronize(); });
}

template <class Wanted>
int Executor::find_step(Pass pass) const {
  ensure(!plan_.rounds_of(pass).empty(), "the plan was made for another purpose");
  int index = plan_.rounds_of(pass).front().begin();
  while (!std::holds_alternative<Wanted>(plan_.steps[index].op)) ++index;
  return index;
}

void Executor::feed_pass(Pass pass, const Feed& feed) {
  const Step& step = plan_.steps[find_step<op::Feed>(pass)];
  for (const int other : step.waits) wait_for(step.lane, other);
  // Feeding counts the batch's targets over all ranks, which is where a slow rank shows on the CPU.
  const bool stalls = times_stalls_ && plan_.rank.has_collectives;
  if (stalls) device_.begin_stall();
  feed(Addresses(buffers_)(std::get<op::Feed>(step.op).batch));
  if (stalls) device_.end_stall();
}

void Executor::load(const Feed& feed) { feed_pass(Pass::training, feed); }

void Executor::start() {
  ensure(!holds_totals_, "at most two steps wait to be collected");
  std::span<const CapturedStep::Graph> graphs;
  if (captured_) graphs = captured_->graphs();
  int64_t position = 0;
  int64_t given = 0;  // the runs that the device has
  const NvtxRange range("step");
  StageRanges stages(plan_);
  for_each_run(plan_.rounds_of(Pass::training), [&](int index, const Turn& turn) {
    if (watchdog_ != nullptr) watchdog_->note_progress();
    if (!graphs.empty() && graphs.front().stretch.first == position) {
      stages.leave();
      launch(graphs.front());
      given = position + std::ssize(graphs.front().stretch.runs);
      graphs = graphs.subspan(1);
    }
    if (position++ < given) return;
    stages.enter(index);
    hand_out(index, turn);
  });
  device_.signal(Lane::compute, end_event_);
  is_report_due_ = true;
}

StepTotals Executor::collect() {
  if (!holds_totals_) {
    ensure(is_report_due_, "a step starts before it is collected");
    device_.wait_on_host(end_event_);
    receive(std::get<op::Report>(plan_.steps[find_step<op::Report>(Pass::training)].op));
  }
  holds_totals_ = false;
  return totals_;
}

void Executor::clear_failure() {
  constexpr int32_t kHasNotFailed = 0;
  write(std::get<op::LatchFailure>(plan_.steps[find_step<op::LatchFailure>(Pass::training)].op).has_failed,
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

void Executor::launch(const CapturedStep::Graph& graph) {
  for (const int other : graph.stretch.waits) wait_for(Lane::compute, other);
  const NvtxRange range("graph");
  graph.launch();
  for (const int step : graph.stretch.signals) device_.signal(Lane::compute, event_of_[step]);
}

StepTotals Executor::evaluate(const Feed& feed) {
  ensure(!is_report_due_ && !holds_totals_, "all steps are collected before an evaluation");
  finish();
  const NvtxRange range("evaluation");
  feed_pass(Pass::evaluation, feed);
  is_report_due_ = true;
  for_each_run(plan_.rounds_of(Pass::evaluation), [&](int index, const Turn& turn) {
    if (watchdog_ != nullptr) watchdog_->note_progress();
    hand_out(index, turn);
  });
  finish();
  return collect();
}

void Executor::finish() {
  for (const auto& lane : host_lanes_) {
    if (lane) lane->finish();
  }
  device_.synchronize();
}

void Executor::write(const Span& to, const void* from) {
  if (to) copy(Addresses(buffers_)(to), from, to);
}

void Executor::read(void* to, const Span& from) { copy(to, Addresses(buffers_)(from), from); }

void Executor::copy(void* to, const void* from, const Span& planned) {
  const auto work = [&] {
    finish();
    (plan_.buffers[planned.buffer].space == Space::device ? device_ : *host_).copy(to, from, planned.bytes);
  };
  watchdog_ != nullptr ? watchdog_->time_copy(work) : work();
}

void Executor::hand_out(int index, const Turn& turn) {
  const Step& step = plan_.steps[index];
  if (std::holds_alternative<op::Feed>(step.op)) return;  // that has been done ahead
  if (HostLane* lane = host_lane(step.lane)) {
    HostLane::Task task{index, turn, {}};
    for (const int other : step.waits) {
      HostLane::Ticket& ticket = task.after[static_cast<size_t>(plan_.steps[other].lane)];
      ticket = std::max(ticket, ticket_of_[other]);
    }
    ticket_of_[index] = lane->give(task);
    return;
  }

  for (const int other : step.waits) wait_for(step.lane, other);
  const bool stalls = times_stalls_ && is_collective(step.op) && step.lane != Lane::network;
  if (stalls) device_.begin_stall();
  run_op(index, turn);
  if (stalls) device_.end_stall();
  if (event_of_[index] >= 0) device_.signal(step.lane, event_of_[index]);
}

void Executor::wait_for(Lane lane, int other) {
  const Lane awaited = plan_.steps[other].lane;
  const bool stalls = times_stalls_ && awaited == Lane::network && (lane == Lane::compute || has_thread(awaited));
  if (stalls) device_.begin_stall();
  // A stream cannot wait for a thread without the risk of a hang, so the caller waits in its place.
  if (HostLane* thread = host_lane(awaited)) {
    thread->wait_for(ticket_of_[other]);
  } else if (lane == Lane::caller) {
    device_.wait_on_host(event_of_[other]);
  } else {
    device_.wait(lane, event_of_[other]);
  }
  if (stalls) device_.end_stall();
}

void Executor::run_task(const HostLane::Task& task) {
  const Step& step = plan_.steps[task.step];
  for (const int other : step.waits) {
    if (event_of_[other] >= 0) device_.wait_on_host(event_of_[other]);
  }
  for (size_t lane = 0; lane < kLanes; ++lane) {
    if (task.after[lane] > 0) host_lanes_[lane]->wait_for(task.after[lane]);
  }
  run_op(task.step, task.turn);
}

void Executor::run_op(int index, const Turn& turn) {
  const Step& step = plan_.steps[index];
  const Addresses at(buffers_, turn);
  const NvtxRange range(name_of(step.op).data());  // a literal, so it ends in a zero
  if (op_times_) op_times_->start(index);
  step.lane == Lane::caller ? run_on_caller(step.op, at)
                            : (is_on_host(step.lane) ? *host_ : device_).run(step.lane, step.op, at);
  if (op_times_) op_times_->stop(index);
}

void Executor::receive(const op::Report& report) {
  if (!std::exchange(is_report_due_, false)) return;
  const Addresses at(buffers_);
  std::memcpy(&totals_, at(report.totals), sizeof totals_);
  const double* counts = at(report.totals.part(sizeof totals_, 0));
  std::copy_n(counts, counts_.size(), counts_.begin());
  holds_totals_ = true;
}

void Executor::run_on_caller(const Op& op, const Addresses& at) {
  if (const auto* report = std::get_if<op::Report>(&op)) return receive(*report);
  if (!std::holds_alternative<op::GuardReport>(op)) return host_->run(Lane::caller, op, at);
  const Span& counts = std::get<op::GuardReport>(op).damaged;
  const int32_t* damaged = at(counts);
  for (int64_t id = 0; id < counts.bytes / size_of(DType::i32); ++id) {
    if (damaged[id] == 0) continue;
    run_failed("a kernel wrote {} bytes past the end of {}. This is a bug in snug; please report it.", damaged[id],
               plan_.buffers[id].name);
  }
}

}  // namespace snug
