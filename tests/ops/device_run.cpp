#include "tests/ops/device_run.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <set>

namespace snug::test {
namespace {

// Calls `use` with a value of the type of the storage's numbers.
template <class Use>
auto with_number_type(const Storage& storage, const Use& use) {
  if (storage.role == Role::totals || storage.dtype == DType::f64) return use(double{});
  if (storage.role == Role::scalars || storage.dtype == DType::f32) return use(float{});
  if (storage.dtype == DType::bf16) return use(Bf16{});
  if (storage.dtype == DType::i32) return use(int32_t{});
  return use(uint8_t{});
}

void upload(Device& device, const Storage& storage, const std::vector<double>& values, std::byte* to) {
  with_number_type(storage, [&]<class T>(T) {
    std::vector<T> numbers(storage.bytes() / sizeof(T));
    std::transform(values.begin(), values.end(), numbers.begin(), [](double value) {
      if constexpr (std::is_same_v<T, Bf16>) {
        return to_bf16(static_cast<float>(value));
      } else {
        return static_cast<T>(value);
      }
    });
    device.copy(to, numbers.data(), storage.bytes());
  });
}

std::vector<double> download(Device& device, const Storage& storage, const std::byte* from) {
  return with_number_type(storage, [&]<class T>(T) {
    std::vector<T> numbers(storage.bytes() / sizeof(T));
    device.copy(numbers.data(), from, storage.bytes());
    std::vector<double> values(numbers.size());
    std::transform(numbers.begin(), numbers.end(), values.begin(), [](T number) -> double {
      if constexpr (std::is_same_v<T, Bf16>) {
        return to_float(number);
      } else {
        return number;
      }
    });
    return values;
  });
}

}  // namespace

Values run_on_device(Device& device, const Graph& graph, const Values& start, Allocations allocations) {
  std::vector<Storage> storages = graph.storages;
  std::vector<Op> ops = graph.stages[0].forward;
  ops.insert(ops.end(), graph.stages[0].backward.begin(), graph.stages[0].backward.end());
  std::set<int32_t> written;
  for (Op& op : ops) {
    for (const auto& operand : operands(op)) {
      if (operand.writes()) written.insert(operand.span().buffer);
    }
    if (const auto* vocab = std::get_if<op::VocabStatistics<>>(&op)) written.erase(vocab->logits.buffer);
    if (const auto* vocab = std::get_if<op::VocabGradients<>>(&op)) written.erase(vocab->logits.buffer);
    if (const int64_t bytes = device.info().target.scratch_bytes(op); bytes > 0) {
      *scratch_of(op) = {.buffer = static_cast<int32_t>(storages.size()), .bytes = bytes};
      storages.push_back({std::string(name_of(op)) + " scratch", Role::scratch, DType::bytes, 1, bytes});
    }
  }

  const std::vector<std::byte> guard(allocations == Allocations::guarded ? 1024 : 0, kPoison);
  std::vector<Memory> memory;
  std::vector<std::byte*> pointers;
  for (const Storage& storage : storages) {
    const int64_t bytes = storage.bytes() + std::ssize(guard);
    pointers.push_back(memory.emplace_back(device.allocate(Space::device, bytes)).get());
    if (!guard.empty()) device.fill(pointers.back(), kPoison, bytes);
  }
  for (const auto& [id, values] : start) upload(device, storages[id], values, pointers[id]);

  for (const Op& op : ops) device.run(Stream::compute, op, Addresses(pointers));

  for (size_t id = 0; id < storages.size() && !guard.empty(); ++id) {
    std::vector<std::byte> after(guard.size());
    device.copy(after.data(), pointers[id] + storages[id].bytes(), std::ssize(after));
    EXPECT_TRUE(after == guard) << "written past the end of " << storages[id].name;
  }
  Values results;
  for (const int32_t id : written) results[id] = download(device, storages[id], pointers[id]);
  return results;
}

}  // namespace snug::test
