#include "runtime/watchdog.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <future>
#include <utility>

#include "base/log.hpp"

namespace snug {
namespace {

using namespace std::chrono_literals;

enum MessageKind { kCall, kAnswer, kWarning, kError, kExit };

constexpr int64_t kNotStepping = -1;
constexpr auto kTick = 20ms;
constexpr auto kWaitForSameErrors = 1s;
constexpr auto kWaitForFirstRank = 5s;
constexpr auto kSuspension = 3s;  // a longer tick means that the process was stopped, as by Ctrl-Z
constexpr size_t kMostNames = 8;

std::chrono::milliseconds from_seconds(double seconds) {
  return std::chrono::milliseconds(static_cast<int64_t>(1000 * seconds));
}

}  // namespace

Watchdog::Watchdog(int rank, std::vector<std::string> names) : rank_(rank), names_(std::move(names)) {
  if (names_.size() > 1) mailbox_.emplace();
  thread_ = std::thread([this] { work(); });
  if (rank_ != 0)
    log::forward_warnings([this](std::string_view text) { mailbox_.value().send(0, kWarning, 0, std::string(text)); });
}

Watchdog::~Watchdog() { stop(); }

void Watchdog::stop() {
  if (!thread_.joinable()) return;
  if (rank_ != 0) log::forward_warnings([](std::string_view) {});
  is_closing_ = true;
  thread_.join();
}

void Watchdog::watch(std::optional<Network> network) {
  const std::lock_guard lock(network_mutex_);
  network_ = std::move(network);
}

void Watchdog::set_stepping(bool is_stepping) {
  const double seconds = stepping_.lap();
  if (is_stepping_.exchange(is_stepping)) longest_stepping_ = std::max(longest_stepping_.load(), seconds);
}

void Watchdog::time_copy(const std::function<void()>& copy) {
  running_copy_ = ++copies_;
  try {
    copy();
  } catch (...) {
    running_copy_ = 0;
    throw;
  }
  running_copy_ = 0;
}

// A step that is one graph shows no progress. On a lone card it may be very long, as the first one then was.
double Watchdog::patience() const {
  return mailbox_ ? timeout_.load() : std::max(timeout_.load(), 4 * longest_stepping_);
}

int64_t Watchdog::state() const { return is_stepping_ ? progress_.load() : kNotStepping; }

void Watchdog::fail(const Error& error) {
  const auto status = static_cast<int>(error.status());
  mailbox_.value().send(0, kError, status, error.what());
  std::this_thread::sleep_for(kWaitForFirstRank);  // which ends this process, unless it is gone itself
  log::write(log::Level::error, fmt::format("{}: {}", names_[rank_], error.what()));
  Mailbox::abort_job(status);
}

void Watchdog::work() {
  while (true) {
    const bool is_last_tick = is_closing_;
    while (const std::optional<Mailbox::Message> message = receive()) handle(*message);
    if (!errors_.empty() && (errors_.size() == names_.size() || Clock::now() > first_error_ + kWaitForSameErrors)) {
      report_errors();
      end_job(static_cast<int>(errors_.begin()->second.status()), false);
    }
    if (is_last_tick) return;
    if (errors_.empty()) {
      const Clock::time_point now = Clock::now();
      const bool was_suspended = now - std::exchange(last_check_, now) > kSuspension;
      check_copy(now, was_suspended);
      check_progress(now, was_suspended);
    }
    std::this_thread::sleep_for(kTick);
  }
}

std::optional<Mailbox::Message> Watchdog::receive() { return mailbox_ ? mailbox_->receive() : std::nullopt; }

void Watchdog::handle(const Mailbox::Message& message) {
  switch (message.kind) {
    case kCall:
      if (message.from < rank_)
        yields_until_ = Clock::now() + from_seconds(static_cast<double>(message.number) / 1000) + 1s;
      return mailbox_.value().send(message.from, kAnswer, state());
    case kAnswer:
      if (roll_call_) roll_call_->answers[message.from] = message.number;
      return;
    case kWarning:
      return log::write(log::Level::warning, message.text);
    case kError:
      if (errors_.empty()) first_error_ = Clock::now();
      errors_.emplace(message.from, Error(static_cast<ExitStatus>(message.number), message.text));
      return;
    default:
      abort_network();
      std::_Exit(static_cast<int>(message.number));
  }
}

// A copy waits for no other rank, so the other ranks need not be polled.
void Watchdog::check_copy(Clock::time_point now, bool was_suspended) {
  const int64_t copy = is_stepping_ ? 0 : running_copy_.load();
  if (std::exchange(last_copy_, copy) != copy || was_suspended) copy_began_ = now;
  if (copy == 0 || now < copy_began_ + from_seconds(patience())) return;
  log::write(log::Level::error, fmt::format("{}a copy of weights has stalled for {:.0f} s, so the device is stuck. If "
                                            "a copy may take that long, raise parallel.timeout_s.",
                                            mailbox_ ? names_[rank_] + ": " : "", patience()));
  end_job(static_cast<int>(ExitStatus::failed), false);
}

void Watchdog::check_progress(Clock::time_point now, bool was_suspended) {
  if (const int64_t current = state(); current != last_state_ || was_suspended) {
    last_state_ = current;
    last_change_ = now;
    if (roll_call_ && roll_call_->cause.empty()) roll_call_.reset();
  }

  if (!roll_call_) {
    const std::lock_guard lock(network_mutex_);
    const std::optional<std::string> fault = network_ ? network_->fault() : std::nullopt;
    const auto time_to_answer = from_seconds(std::clamp(timeout_ / 4, 0.5, 5.0));
    if (!fault && now < last_change_ + from_seconds(patience()) - time_to_answer) return;
    roll_call_ = {now + time_to_answer, fault.value_or(""), {{rank_, last_state_}}};
    return tell_all(kCall, time_to_answer.count());
  }

  if (now < roll_call_->closes || now < yields_until_) return;
  if (const std::optional<std::string> message = diagnosis()) {
    log::write(log::Level::error, *message);
    end_job(static_cast<int>(ExitStatus::failed), mailbox_.has_value());
  }
  roll_call_.reset();
  last_change_ = now;
}

std::optional<std::string> Watchdog::diagnosis() const {
  const std::map<int, int64_t>& answers = roll_call_->answers;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (const auto& [rank, progress] : answers) least = std::min(least, progress);
  std::vector<int> silent, behind;
  for (int rank = 0; rank < std::ssize(names_); ++rank) {
    if (!answers.contains(rank)) {
      silent.push_back(rank);
    } else if (answers.at(rank) == least) {
      behind.push_back(rank);
    }
  }
  if (!silent.empty()) {
    return fmt::format("no answer from {}: it has stopped or died, or its network is down. Ending all ranks.",
                       names_of(silent));
  }
  if (!roll_call_->cause.empty()) return fmt::format("{}: {} Ending all ranks.", names_[rank_], roll_call_->cause);
  if (least == kNotStepping) return std::nullopt;
  if (!mailbox_) {
    return fmt::format(
        "a step has stalled for {:.0f} s, so the device is stuck. If steps may take that long, raise "
        "parallel.timeout_s.",
        patience());
  }
  return fmt::format(
      "a step has stalled for {} s, and {}. Ending all ranks; if steps may take that long, raise parallel.timeout_s.",
      timeout_.load(),
      behind.size() == names_.size() ? "all ranks wait at the same point, so a card or the network is stuck"
                                     : "the others wait for " + names_of(behind));
}

// An error that every rank reported is printed without the ranks' names.
void Watchdog::report_errors() const {
  const std::string message = errors_.begin()->second.what();
  std::vector<int> ranks;
  for (const auto& [rank, error] : errors_) {
    if (message == error.what()) ranks.push_back(rank);
  }
  log::write(log::Level::error, ranks.size() == names_.size() ? message : names_of(ranks) + ": " + message);
}

std::string Watchdog::names_of(const std::vector<int>& ranks) const {
  std::vector<std::string> names;
  for (size_t at = 0; at < std::min(kMostNames, ranks.size()); ++at) names.push_back(names_[ranks[at]]);
  if (ranks.size() > kMostNames) names.push_back(fmt::format("{} more", ranks.size() - kMostNames));
  return fmt::format("{}", fmt::join(names, ", "));
}

void Watchdog::tell_all(int kind, int64_t number) {
  for (int rank = 0; rank < std::ssize(names_); ++rank) {
    if (rank != rank_) mailbox_.value().send(rank, kind, number);
  }
}

// It frees the card from a collective that will never end, but can hang itself.
void Watchdog::abort_network() {
  network_mutex_.lock();  // for good: the process is ending
  if (!network_) return;
  std::packaged_task<void()> abort(network_->abort);
  const std::future<void> done = abort.get_future();
  std::thread(std::move(abort)).detach();
  done.wait_for(1s);
}

void Watchdog::end_job(int status, bool some_are_silent) {
  tell_all(kExit, status);
  for (int tick = 0; tick < 5; ++tick) {
    receive();
    std::this_thread::sleep_for(kTick);
  }
  abort_network();
  if (some_are_silent) Mailbox::abort_job(status);
  std::_Exit(status);
}

}  // namespace snug
