#pragma once

#include "plan/plan.hpp"

namespace snug {

// Names a range of this thread's work in NVIDIA's profilers. Without one attached it costs a branch.
class NvtxRange {
 public:
  explicit NvtxRange(const char* name);
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange();
};

// One NVTX range around consecutive instructions in the same part of a plan.
class StageRanges {
 public:
  explicit StageRanges(const Plan& plan) : plan_(plan) {}

  void enter(int instruction) {
    const int part = plan_.instructions[instruction].part;
    if (range_ && part == part_) return;
    part_ = part;
    range_.emplace(plan_.parts[part].c_str());
  }
  void leave() { range_.reset(); }

 private:
  const Plan& plan_;
  int part_ = 0;
  std::optional<NvtxRange> range_;
};

}  // namespace snug
