#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "plan/plan.hpp"

namespace snug {

// A thread that runs steps in the order that it was given them.
class HostStream {
 public:
  // Counts the tasks of a stream from 1.
  using Ticket = int64_t;
  struct Task {
    int instruction;
    Iteration iteration;
    std::array<Ticket, kStreams> after;  // what it waits for on each of the host's streams
  };

  // `capacity` tasks can be pending before give() has to wait.
  HostStream(int64_t capacity, std::function<void(const Task&)> run);
  ~HostStream();

  Ticket give(const Task& task);
  // These throw what a task threw. The tasks after that one are dropped.
  void wait_for(Ticket ticket);
  void finish() { wait_for(given_); }

 private:
  void work();

  std::function<void(const Task&)> run_;
  std::vector<Task> ring_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Ticket given_ = 0, done_ = 0;
  std::exception_ptr error_;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace snug
