#pragma once

#include "graph/recorder.hpp"
#include "runtime/device.hpp"

namespace snug {

// "cpu" or "cuda".
std::unique_ptr<Device> open_named_device(const std::string& name);

// A layer's ops on a device, with random weights and inputs.
class LoadedLayer {
 public:
  // `record` returns the tensors that the layer is given: its inputs, and the gradients of its outputs.
  LoadedLayer(Device& device, const RecordSettings& settings,
              const std::function<std::vector<Tensor>(Recorder&)>& record);

  // Forward, then backward.
  const std::vector<Op>& ops() const { return ops_; }
  // One of those, in any variant.
  void enqueue(Op op);
  void set(const Tensor& one_element, int32_t value) {
    device_.copy(buffers_[one_element.buffer], &value, sizeof value);
  }

 private:
  void randomize(const Storage& storage, Init init, std::byte* to);

  Device& device_;
  std::vector<Memory> memory_;
  std::vector<std::byte*> buffers_;  // the last is the scratch
  int64_t scratch_bytes_ = 0;
  std::vector<Op> ops_;
};

}  // namespace snug
