#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "plan/plan.hpp"

namespace snug {

// A thread that runs instructions in the order that they were submitted.
class HostStream {
 public:
  // Counts the tasks of a stream from 1.
  using Ticket = int64_t;
  struct Task {
    int instruction;
    Iteration iteration;
    std::array<Ticket, kStreams> after;  // what it waits for on each of the host's streams
  };

  // `capacity` tasks can be pending before submit() has to wait.
  HostStream(int64_t capacity, std::function<void(const Task&)> run);
  ~HostStream();

  Ticket submit(const Task& task);
  // These throw what a task threw. The tasks after that one are dropped.
  void wait_for(Ticket ticket);
  void finish() { wait_for(submitted_); }

 private:
  void work();

  std::function<void(const Task&)> run_;
  std::vector<Task> ring_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Ticket submitted_ = 0, done_ = 0;
  std::exception_ptr error_;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace snug
