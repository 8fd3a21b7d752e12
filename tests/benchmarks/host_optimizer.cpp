// host_optimizer [THREADS [MIB]]: the host optimizers' bytes a second, beside a plain copy's on the same threads.
// Each buffer has MIB mebibytes, which must be far more than the caches hold.
#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/units.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/optimizer.hpp"
#include "plan/plan.hpp"
#include "runtime/host.hpp"
#include "tests/benchmarks/program.hpp"
#include "tests/benchmarks/race.hpp"

namespace snug {
namespace {

constexpr int64_t kColumns = 2048;

void print(const std::vector<Contender>& contenders, double elements) {
  fmt::print("{:<18} {:>16} {:>8} {:>16} {:>12}\n", "", "bytes an element", "GB/s", "least to most", "of the copy");
  for (const Contender& contender : contenders) {
    const auto [least, most] = std::minmax_element(contender.rates.begin(), contender.rates.end());
    fmt::print("{:<18} {:>16.0f} {:>8.1f} {:>16} {:>11.0f}%\n", contender.name, contender.work / elements,
               median(contender.rates) / 1e9, fmt::format("{:.1f} to {:.1f}", *least / 1e9, *most / 1e9),
               100 * median(contender.ratios_to(contenders[0])));
  }
  fmt::print(
      "Medians of {} rounds. Bytes are those that the maths reads and writes: AdamW's 28 against the copy's 8.\n"
      "The target is AdamW at 80% of the copy.\n",
      kRounds);
}

void run(const std::vector<std::string>& words) {
  const int threads = words.empty() ? host_threads() : std::stoi(words[0]);
  const int64_t mebibytes = words.size() < 2 ? 512 : std::stoll(words[1]);
  if (threads < 1 || mebibytes < 1) bad_input("THREADS and MIB must be 1 or more");
  const int64_t rows = mebibytes * kMiB / (kColumns * size_of(DType::f32));
  const int64_t count = rows * kColumns;
  const AdafactorShape shape{rows, kColumns, 0, count};
  cpu::Context context{{threads}};
  const cpu::Split split = cpu::split_elements(threads, count);

  // One arena, with the buffers spaced as a plan spaces them.
  const auto footprint = [](int64_t size) {
    return Buffer{.dtype = DType::bytes, .rows = 1, .columns = size, .persistent = true}.footprint();
  };
  const int64_t scratch_bytes = std::max(cpu::scratch_bytes(context.machine, op::AdafactorSums<>{shape}),
                                         cpu::scratch_bytes(context.machine, op::AdafactorAverages<>{shape}));
  const Memory arena =
      allocate_host(6 * footprint(count * size_of(DType::f32)) +
                    3 * footprint(shape.statistics() * size_of(DType::f32)) + footprint(scratch_bytes));
  std::byte* unused = arena.get();
  const auto bytes = [&](int64_t size) { return std::exchange(unused, unused + footprint(size)); };
  // Each thread is the first to touch its share, which puts the pages near it.
  const auto floats = [&](int64_t size, float value) {
    auto* array = reinterpret_cast<float*>(bytes(size * size_of(DType::f32)));
    cpu::for_each_share(cpu::split_elements(threads, size),
                        [&](cpu::Share share) { std::fill_n(array + share.begin, share.size(), value); });
    return array;
  };
  float *gradient = floats(count, 1e-3F), *master = floats(count, 0.02F), *copied = floats(count, 0);
  float *first = floats(count, 0), *second = floats(count, 0);
  float *sums = floats(shape.statistics(), 0), *averages = floats(shape.statistics(), 0), *squares = floats(1, 0);
  auto* rounded = reinterpret_cast<Bf16*>(bytes(count * size_of(DType::bf16)));
  std::byte* scratch = bytes(scratch_bytes);
  const StepScalars scalars{1, 3e-4F, 0.1F, 0.05F, 0.5F, 3e-4F};
  const StepTotals totals{1, 4};

  const auto copy = [&] {
    cpu::for_each_share(
        split, [&](cpu::Share share) { std::copy_n(gradient + share.begin, share.size(), copied + share.begin); });
  };
  const auto adamw = [&](Bf16* out) {
    cpu::run(context,
             op::AdamW<float>{
                 {0.9, 0.95, 1e-8, 0.1, 1}, count, count, &scalars, &totals, gradient, master, first, second, out});
  };
  const auto adafactor = [&] {
    const AdafactorSettings settings{0.1, 1};
    cpu::run(context, op::AdafactorSums<float>{shape, gradient, master, sums, scratch});
    cpu::run(context, op::AdafactorAverages<float>{shape, settings, &scalars, &totals, gradient, sums, averages,
                                                   squares, scratch});
    cpu::run(context, op::AdafactorApply<float>{shape, settings, &scalars, &totals, gradient, sums, averages, squares,
                                                master, nullptr});
  };
  const auto elements = static_cast<double>(count);
  std::vector<Contender> contenders{
      {"copy", 8 * elements, copy},
      {"AdamW", 28 * elements, [&] { adamw(nullptr); }},
      {"AdamW, with bf16", 30 * elements, [&] { adamw(rounded); }},
      {"Adafactor", 24 * elements, adafactor},
      {"convert", 6 * elements, [&] {
         cpu::run(context, op::Convert<float>{count, {master, DType::f32}, {rounded, DType::bf16}});
       }}};
  fmt::print("{} threads, {} x {} elements, {} a buffer; {}\n", threads, format_count(rows), format_count(kColumns),
             format_bytes(count * size_of(DType::f32)), cpu::describe_kernels());
  race(contenders);
  print(contenders, elements);
}

}  // namespace
}  // namespace snug

int main(int argc, char** argv) {
  return snug::run_program("host_optimizer", "[THREADS [MIB]], both whole numbers", argc, argv, snug::run);
}
