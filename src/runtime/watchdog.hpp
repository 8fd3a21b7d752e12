#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/error.hpp"
#include "base/stopwatch.hpp"
#include "runtime/mailbox.hpp"

namespace snug {

// A thread on each rank that sees to it that no rank waits forever, and that the user hears of a fault once.
//
// A rank that makes no progress polls the others shortly before the timeout. One that does not answer has stopped or
// died, and is named. If all answer and all are stepping, the ranks that have come the least far are named.
class Watchdog {
 public:
  // The device's collectives, whose faults show only when asked for.
  struct Network {
    std::function<std::optional<std::string>()> fault;
    std::function<void()> abort;
  };

  Watchdog(int rank, std::vector<std::string> names);
  ~Watchdog();

  // Ends the thread.
  void stop();

  void set_timeout(double seconds) { timeout_ = seconds; }
  void watch(std::optional<Network> network);

  // Every rank notes the same progress, so that the counts can be compared.
  void note_progress() { progress_.fetch_add(1, std::memory_order_relaxed); }
  // Outside the steps a rank may take any time, as long as it answers.
  void set_stepping(bool is_stepping);
  // Runs a copy to or from the device, which has the timeout even outside the steps.
  void time_copy(const std::function<void()>& copy);

  // In a job of several ranks.
  [[noreturn]] void fail(const Error& error);

 private:
  using Clock = std::chrono::steady_clock;
  struct RollCall {
    Clock::time_point closes;
    std::string cause;               // a fault of the network, if that is why
    std::map<int, int64_t> answers;  // each rank's progress, or kNotStepping
  };

  void work();
  std::optional<Mailbox::Message> receive();
  void handle(const Mailbox::Message& message);
  void check_copy(Clock::time_point now, bool was_suspended);
  void check_progress(Clock::time_point now, bool was_suspended);
  std::optional<std::string> diagnosis() const;
  void report_errors() const;
  std::string names_of(const std::vector<int>& ranks) const;
  int64_t state() const;
  double patience() const;
  void tell_all(int kind, int64_t number = 0);
  void abort_network();
  [[noreturn]] void end_job(int status, bool some_are_silent);

  const int rank_;
  const std::vector<std::string> names_;
  std::optional<Mailbox> mailbox_;  // with other ranks
  std::atomic<double> timeout_ = 600, longest_stepping_ = 0;
  Stopwatch stepping_;
  std::atomic<int64_t> progress_ = 0;
  int64_t copies_ = 0;
  std::atomic<int64_t> running_copy_ = 0;  // its number, from 1
  std::atomic<bool> is_stepping_ = false, is_closing_ = false;
  std::mutex network_mutex_;
  std::optional<Network> network_;

  // The thread's own.
  int64_t last_state_ = 0, last_copy_ = 0;
  Clock::time_point last_change_ = Clock::now(), last_check_ = last_change_, copy_began_;
  Clock::time_point yields_until_;  // to the roll call of a lower rank
  std::optional<RollCall> roll_call_;
  std::map<int, Error> errors_;  // on the first rank
  Clock::time_point first_error_;

  std::thread thread_;
};

}  // namespace snug
