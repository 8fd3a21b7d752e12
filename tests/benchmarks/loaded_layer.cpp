#include "tests/benchmarks/loaded_layer.hpp"

#include <algorithm>

#include "base/batch.hpp"
#include "base/error.hpp"
#include "runtime/cpu_device.hpp"
#include "runtime/cuda_device.hpp"
#include "runtime/host.hpp"

namespace snug {

std::unique_ptr<Device> open_named_device(const std::string& name) {
  if (name == "cpu") return open_cpu(host_threads());
  if (name != "cuda") bad_input("the device must be cpu or cuda");
  CudaSearch found = find_cuda();
  if (!found.device) bad_input("there is no CUDA device: {}", found.why_not);
  return std::move(found.device);
}

LoadedLayer::LoadedLayer(Device& device, const RecordSettings& settings,
                         const std::function<std::vector<Tensor>(Recorder&)>& record)
    : device_(device) {
  Recorder recorder(settings);
  recorder.begin_stage("layer");
  const std::vector<Tensor> given = record(recorder);
  const Graph graph = recorder.finish();

  for (const Storage& storage : graph.storages) {
    std::byte* memory =
        buffers_.emplace_back(memory_.emplace_back(device.allocate(Space::device, storage.bytes())).get());
    // Zeros are valid targets too. The scalars are about 0.01, as a card multiplies zeros faster.
    device.fill(memory, storage.role == Role::scalars ? std::byte{0x3c} : std::byte{0}, storage.bytes());
    if (storage.role == Role::weight) randomize(storage, normal(0.02F), memory);
    if (storage.name == kTargets && settings.target_share < 1) {
      constexpr size_t kTurn = 64;  // tokens, of which the first have a target
      std::vector<int32_t> targets(storage.rows * storage.columns);
      for (size_t row = 0; row < targets.size(); ++row)
        targets[row] = static_cast<float>(row % kTurn) < settings.target_share * kTurn ? 0 : kNoTarget;
      device.copy(memory, targets.data(), storage.bytes());
    }
  }
  for (const Tensor& tensor : given) {
    randomize(graph.storages[tensor.buffer], normal(1), buffers_[tensor.buffer]);
  }
  memory_.emplace_back();
  buffers_.push_back(nullptr);
  ops_ = graph.stages[0].forward;
  ops_.insert(ops_.end(), graph.stages[0].backward.begin(), graph.stages[0].backward.end());
}

void LoadedLayer::enqueue(Op op) {
  const int64_t bytes = device_.info().target.scratch_bytes(op);
  if (bytes > scratch_bytes_) {
    device_.synchronize();
    memory_.back() = device_.allocate(Space::device, bytes);
    buffers_.back() = memory_.back().get();
    scratch_bytes_ = bytes;
  }
  if (bytes > 0) *scratch_of(op) = {.buffer = static_cast<int32_t>(buffers_.size() - 1), .bytes = bytes};
  device_.run(Stream::compute, op, Addresses(buffers_));
}

// A large tensor repeats its numbers, which take longer to draw than its ops to run.
void LoadedLayer::randomize(const Storage& storage, Init init, std::byte* to) {
  constexpr int64_t kPeriod = 4'000'037;
  std::vector<float> values(std::min(storage.rows * storage.columns, kPeriod));
  initial_values({.name = storage.name, .init = init}, 1, 0, values);
  std::vector<Bf16> rounded(values.size());
  std::transform(values.begin(), values.end(), rounded.begin(), [](float value) { return to_bf16(value); });
  const void* from = storage.dtype == DType::f32 ? static_cast<const void*>(values.data()) : rounded.data();
  const int64_t piece = kPeriod * size_of(storage.dtype);
  for (int64_t at = 0; at < storage.bytes(); at += piece) {
    device_.copy(to + at, from, std::min(piece, storage.bytes() - at));
  }
}

}  // namespace snug
