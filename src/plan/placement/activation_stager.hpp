#pragma once

#include "plan/passes/visits.hpp"
#include "plan/passes/writer.hpp"
#include "plan/policy.hpp"

namespace snug {

// Places the activations of `count` micro-batches of one size, which go through each stage together. An activation that
// a later visit needs has a slot for each micro-batch: on the device or, if it is offloaded, on the host or the disk.
class ActivationStager {
 public:
  ActivationStager(PlanWriter& writer, const Policy& policy, const VisitedGraph& graph, int64_t count);

  // Call these inside the loop over the micro-batches.
  void begin_visit(size_t visit);
  // The activation's span for the next op. It is allocated or fetched if it is not on the device yet.
  Span bind(int32_t storage);
  void end_visit();

 private:
  struct Activation {
    Span offloaded, on_device;
    int present_in = -1;  // the visit for which an offloaded activation has been fetched or written
  };

  Span add_buffer(int32_t storage, Space space, int64_t slots, const char* suffix = "");
  // With one micro-batch, what the very next visit needs stays on the device, or the compute would wait for its round
  // trip to the host.
  bool stays_between(int visit, int later) const { return later - visit <= (count_ == 1 ? 1 : 0); }
  bool is_offloaded(int32_t storage) const;
  bool is_on_disk(int32_t storage) const;
  void fetch(int32_t storage);
  void offload(int32_t storage);
  // In a loop, a copy to or from the host gets a buffer of its own. The next micro-batch's copy can then run while
  // this one computes.
  bool uses_staging_buffer() const { return count_ > 1 && !writer_.is_synchronous(); }

  PlanWriter& writer_;
  const Policy& policy_;
  const VisitedGraph& graph_;
  int64_t count_;
  std::vector<Activation> activations_;  // of each storage
  std::vector<int32_t> to_offload_;
  int visit_ = 0;
  int first_instruction_ = -1, previous_first_instruction_ = -1;  // of this visit and the one before
};

}  // namespace snug
