#pragma once

#include "plan/plan.hpp"
#include "plan/request.hpp"

namespace snug {

// A step's time by the table of rates. It ranks plans, and predicts no real machine.
struct Estimate {
  double compute, bus, host, network;  // the seconds that each is busy
  double seconds;                      // with what overlaps counted once
};

// Takes the instructions of a plan's main mode in their order, each with the number of times that it runs.
class Estimator {
 public:
  explicit Estimator(const Request& request) : request_(request) {}

  void add(const Plan& plan, const Op& op, Stream stream, int64_t runs);
  Estimate total() const;

 private:
  const Request& request_;
  Estimate busy_{};
  int64_t bytes_up_ = 0, bytes_down_ = 0;
  bool overlaps_ = false;
  double update_ = 0;   // on the host
  double forward_ = 0;  // of the first wave: all the compute that the previous step's update can hide behind
  bool is_in_forward_ = true;
};

}  // namespace snug
