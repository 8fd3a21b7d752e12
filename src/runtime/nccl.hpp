#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "runtime/addresses.hpp"
#include "runtime/world.hpp"

struct CUstream_st;
struct ncclComm;

namespace snug {

// Collectives on the current card. NCCL is opened by soname, so snug builds and starts without it.
class Nccl {
 public:
  // Every rank makes one at the same point, and destroys it at the same point.
  explicit Nccl(const World& world);
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl();

  static std::string version();
  // Why this NCCL cannot run on cards of that architecture, and the cure; nothing if it can.
  static std::optional<std::string> problem_on(int architecture);

  void enqueue(const Op& op, const Addresses& at, CUstream_st* stream) const;

  // After an abort the card runs on with garbage in place of the sums. Call this after each wait: if NCCL was aborted
  // it never returns, and the watchdog ends the process.
  void halt_if_aborted() const;

 private:
  std::optional<std::string> fault() const;
  void leave() const;

  const World& world_;
  ncclComm* communicator_ = nullptr;
  std::atomic<bool> is_aborted_ = false;
};

}  // namespace snug
