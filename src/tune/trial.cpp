#include "tune/trial.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <set>

#include "base/fingerprint.hpp"
#include "base/random.hpp"
#include "base/units.hpp"
#include "runtime/cuda_device.hpp"
#include "tune/candidates.hpp"
#include "tune/known_answer.hpp"
#include "tune/timing.hpp"

namespace snug {
namespace {

// Relative errors against the CPU. One rounding to bf16 is about 2e-3.
constexpr double kTensorTolerance = 0.02, kBlockTolerance = 0.1;
constexpr double kNegligible = 1e-4;  // beside inputs near 1
constexpr int64_t kBlock = 256;
// A device that gives no times is far slower than a GPU, and a larger op would take it minutes.
constexpr double kMostUntimedFlops = 1e8;

using Numbers = std::vector<double>;

Numbers decode(std::span<const std::byte> bytes, DType dtype) {
  Numbers numbers(bytes.size() / size_of(dtype));
  const auto read_as = [&]<class T>(T value) {
    for (size_t i = 0; i < numbers.size(); ++i) {
      std::memcpy(&value, &bytes[i * sizeof(T)], sizeof(T));
      if constexpr (std::is_same_v<T, Bf16>) {
        numbers[i] = to_float(value);
      } else if constexpr (Fp8<T>) {
        numbers[i] = from_fp8(value);
      } else {
        numbers[i] = value;
      }
    }
  };
  is_fp8(dtype)           ? with_fp8_type(dtype, read_as)
  : dtype == DType::bf16  ? read_as(Bf16{})
  : dtype == DType::bytes ? read_as(uint8_t{})
  : dtype == DType::f32   ? read_as(float{})
  : dtype == DType::f64   ? read_as(double{})
                          : read_as(int32_t{});
  return numbers;
}

// In bf16, fp32 or FP8.
std::vector<std::byte> encode(const std::vector<float>& numbers, DType dtype) {
  std::vector<std::byte> bytes(numbers.size() * size_of(dtype));
  for (size_t i = 0; i < numbers.size(); ++i) {
    const auto write = [&](auto value) { std::memcpy(&bytes[i * sizeof(value)], &value, sizeof(value)); };
    if (is_fp8(dtype)) {
      with_fp8_type(dtype, [&]<class T>(T) { write(to_fp8<T>(numbers[i])); });
    } else {
      dtype == DType::bf16 ? write(to_bf16(numbers[i])) : write(numbers[i]);
    }
  }
  return bytes;
}

// Which slots some ops take their first values from, and which they write.
struct SlotUse {
  explicit SlotUse(std::span<const Op> ops) {
    for (const Op& op : ops) {
      for (const auto& operand : operands(op)) {
        if (operand.reads() && !outputs.contains(operand.span().buffer)) inputs.insert(operand.span().buffer);
        if (operand.writes()) outputs.insert(operand.span().buffer);
      }
    }
  }
  std::set<int32_t> inputs, outputs;
};

// A program's tensors on one device, each allocated when it is first used.
class Tensors {
 public:
  Tensors(
      const Program& program, Device& device, LoadingNotice notice = [](bool) {})
      : program_(program),
        device_(device),
        notice_(std::move(notice)),
        memory_(program.slots.size()),
        pointers_(program.slots.size()) {}

  DType dtype(int32_t slot) const {
    return device_.info().is_cuda ? program_.slots[slot].dtype : program_.slots[slot].cpu_dtype;
  }
  int64_t bytes(int32_t slot) const { return program_.slots[slot].elements * size_of(dtype(slot)); }
  std::byte* at(int32_t slot) {
    if (!memory_[slot]) memory_[slot] = device_.allocate(Space::device, bytes(slot));
    return pointers_[slot] = memory_[slot].get();
  }

  void draw(int32_t slot) {
    for_each_piece(program_, slot, dtype(slot), [&](int64_t first, std::span<const std::byte> piece) {
      device_.copy(at(slot) + first * size_of(dtype(slot)), piece.data(), std::ssize(piece));
    });
  }
  void fill(int32_t slot, std::byte value) { device_.fill(at(slot), value, bytes(slot)); }

  // Fills a tensor with copies of `pattern`, from element `first` to its end.
  void repeat(int32_t slot, const std::vector<float>& pattern, int64_t first = 0) {
    const std::vector<std::byte> once = encode(pattern, dtype(slot));
    const int64_t begin = first * size_of(dtype(slot)), end = bytes(slot);
    std::vector<std::byte> piece;
    while (std::ssize(piece) < std::min(kMiB, end - begin)) piece.insert(piece.end(), once.begin(), once.end());
    for (int64_t done = begin; done < end; done += std::ssize(piece))
      device_.copy(at(slot) + done, piece.data(), std::min(std::ssize(piece), end - done));
  }

  std::vector<std::byte> fetch(int32_t slot, int64_t first, int64_t count) {
    std::vector<std::byte> piece(count * size_of(dtype(slot)));
    device_.copy(piece.data(), at(slot) + first * size_of(dtype(slot)), std::ssize(piece));
    return piece;
  }
  Numbers numbers(int32_t slot) { return decode(fetch(slot, 0, program_.slots[slot].elements), dtype(slot)); }

  // Gives the op this device's dtypes, and scratch that holds `blank` until the next call.
  Op with_scratch(Op op, std::byte blank) {
    for (const auto& operand : operands(op)) operand.span().dtype = dtype(operand.span().buffer);
    scratch_.reset();
    if (const int64_t size = device_.info().target.scratch_bytes(op); size > 0) {
      scratch_ = device_.allocate(Space::device, size);
      device_.fill(scratch_.get(), blank, size);
      pointers_.resize(memory_.size());
      pointers_.push_back(scratch_.get());
      *scratch_of(op) = {.buffer = static_cast<int32_t>(memory_.size()), .bytes = size};
    }
    return op;
  }
  void enqueue(const Op& op) { device_.run(Stream::compute, op, Addresses(pointers_)); }
  void run(std::span<const Op> ops, std::byte blank = kPoison) {
    for (const Op& op : ops) {
      const Op ready = with_scratch(op, blank);
      notice_(true);
      enqueue(ready);
      notice_(false);
      device_.synchronize();
    }
  }

 private:
  const Program& program_;
  Device& device_;
  LoadingNotice notice_;
  std::vector<Memory> memory_;
  Memory scratch_;
  std::vector<std::byte*> pointers_;
};

// Copies a slot from the CPU to the card. If that rounds it to bf16, the CPU continues from the rounded values too.
void copy_to_card(int32_t slot, Tensors& reference, Tensors& tested, Device& card) {
  if (reference.dtype(slot) == tested.dtype(slot))
    return card.copy(tested.at(slot), reference.at(slot), tested.bytes(slot));
  std::vector<Bf16> rounded(tested.bytes(slot) / sizeof(Bf16));
  auto* values = reinterpret_cast<float*>(reference.at(slot));
  for (size_t i = 0; i < rounded.size(); ++i) {
    rounded[i] = to_bf16(values[i]);
    values[i] = to_float(rounded[i]);
  }
  card.copy(tested.at(slot), rounded.data(), tested.bytes(slot));
}

// Errors are relative to the change from `before`, if that is given. Each block is also checked alone, as one wrong row
// would vanish in the norm of a large tensor.
std::optional<std::string> difference_of(const Numbers& actual, const Numbers& expected, const Numbers& before) {
  const int64_t count = std::ssize(expected);
  Numbers errors(ceil_div(count, kBlock)), squares(errors.size());
  double error = 0, square = kNegligible * kNegligible * static_cast<double>(count);
  for (int64_t i = 0; i < count; ++i) {
    const double off = actual[i] - expected[i], size = expected[i] - (before.empty() ? 0 : before[i]);
    errors[i / kBlock] += off * off;
    squares[i / kBlock] += size * size;
    error += off * off;
    square += size * size;
  }
  if (!std::isfinite(error)) return "is not finite";
  if (const double relative = std::sqrt(error / square); relative > kTensorTolerance)
    return fmt::format("is {:.0f}% off the CPU's", 100 * relative);
  for (size_t block = 0; block < errors.size(); ++block) {
    const double relative =
        std::sqrt(errors[block] / std::max(squares[block], square / static_cast<double>(errors.size())));
    if (relative > kBlockTolerance)
      return fmt::format("is {:.0f}% off the CPU's near element {}", 100 * relative, block * kBlock);
  }
  return std::nullopt;
}

std::optional<std::string> fault_against_cpu(const Program& program, Device& card, Device& cpu,
                                             const LoadingNotice& notice) {
  Tensors reference(program, cpu), tested(program, card, notice);
  for (int32_t slot = 0; slot < std::ssize(program.slots); ++slot) reference.draw(slot);
  reference.run(program.preparation);
  const SlotUse use(program.ops);
  std::map<int32_t, Numbers> before;
  for (const int32_t slot : use.outputs) tested.fill(slot, kPoison);
  for (const int32_t slot : use.inputs) {
    copy_to_card(slot, reference, tested, card);
    if (use.outputs.contains(slot) && size_of(tested.dtype(slot)) > size_of(DType::bf16))
      before[slot] = reference.numbers(slot);
  }
  reference.run(program.ops);
  tested.run(program.ops);

  int number = 0;
  for (const int32_t slot : use.outputs) {
    if (!program.slots[slot].is_compared) continue;
    ++number;
    const Numbers actual = tested.numbers(slot), expected = reference.numbers(slot);
    if (tested.dtype(slot) == DType::i32 && actual != expected)
      return fmt::format("its output {} is not the CPU's", number);
    if (const auto difference = difference_of(actual, expected, before[slot]))
      return fmt::format("its output {} {}", number, *difference);
  }
  return std::nullopt;
}

void add_to_digest(const Numbers& block, Digest& digest) {
  double sum = 0, square = 0;
  uint64_t signs = 0;
  for (size_t i = 0; i < block.size(); ++i, signs >>= 1) {
    if (i % 64 == 0) signs = random_bits(digest.sums.size(), i);
    sum += block[i] * (1 - 2 * static_cast<double>(signs & 1));
    square += block[i] * block[i];
  }
  digest.sums.push_back(sum);
  digest.norms.push_back(std::sqrt(square));
}

// The fingerprint of the outputs, which pass through the host a block at a time.
uint64_t read_outputs(const Program& program, const SlotUse& use, Tensors& tensors, Digest* digest) {
  constexpr int64_t kMostBlocks = 512;
  uint64_t print = 0;
  for (const int32_t slot : use.outputs) {
    if (program.slots[slot].target_share < 1) continue;  // logits, which a kernel that skips rows writes only in part
    const int64_t elements = program.slots[slot].elements;
    const int64_t block = std::max(4 * kBlock, ceil_div(elements, kMostBlocks));
    for (int64_t first = 0; first < elements; first += block) {
      const std::vector<std::byte> piece = tensors.fetch(slot, first, std::min(block, elements - first));
      print = fingerprint(piece.data(), std::ssize(piece), print);
      if (digest != nullptr) add_to_digest(decode(piece, tensors.dtype(slot)), *digest);
    }
    if (digest == nullptr) continue;
    // A block that should be all zeros has no scale of its own, so its tolerance comes from the other blocks' norms.
    const std::span norms = std::span(digest->norms).last(ceil_div(elements, block));
    const double least = std::max(kNegligible, *std::max_element(norms.begin(), norms.end()) / 16);
    for (double& norm : norms) norm = std::max(norm, least);
  }
  return print;
}

// The first element that is not `answer`. fp32 holds such a sum exactly, and bf16 to its last place.
std::optional<double> wrong_element(Tensors& tensors, const Span& out, double answer) {
  const DType dtype = tensors.dtype(out.buffer);
  const double tolerance = dtype == DType::bf16 ? answer / 128 : 0;
  const int64_t elements = out.bytes / size_of(dtype);
  for (int64_t first = 0; first < elements; first += kMiB) {
    const std::vector<std::byte> piece = tensors.fetch(out.buffer, first, std::min(kMiB, elements - first));
    // Elements that are all alike, as they should be, need not all be decoded.
    const int64_t size = size_of(dtype);
    const bool are_alike = std::memcmp(piece.data(), piece.data() + size, piece.size() - size) == 0;
    for (const double number : decode(std::span(piece).first(are_alike ? size : piece.size()), dtype)) {
      if (!(std::abs(number - answer) <= tolerance)) return number;
    }
  }
  return std::nullopt;
}

std::optional<std::string> fault_against_known_answer(const KnownMatmul& matmul, Tensors& tensors) {
  // A long sum in bf16 hides a missing term, so its tail is also summed alone.
  constexpr int64_t kTail = 64;
  constexpr float kWhereGeluIsLinear = 16;
  const MatmulShape& shape = matmul.shape;
  // In FP8 a one is stored as the inverse of its scale, so that a scale that is left out or used twice shows.
  const bool is_scaled = is_fp8(matmul.a.dtype);
  const float one_in_a = is_scaled ? 2 : 1, one_in_b = is_scaled ? 4 : 1;
  for (const int64_t ones : std::set{shape.k, std::min(shape.k, kTail)}) {
    for (const auto& operand : operands(matmul.op)) tensors.fill(operand.span().buffer, std::byte{0});
    tensors.repeat(matmul.a.buffer, {one_in_a});
    if (shape.b_transposed) {
      std::vector<float> row(is_scaled ? padded_for_fp8(shape.k) : shape.k);
      std::fill_n(row.begin() + shape.k - ones, ones, one_in_b);
      tensors.repeat(matmul.b.buffer, row);
    } else {
      tensors.repeat(matmul.b.buffer, {one_in_b}, (shape.k - ones) * shape.n);
    }
    if (matmul.slope_at) tensors.repeat(matmul.slope_at.buffer, {kWhereGeluIsLinear});
    if (is_scaled) {
      tensors.repeat(matmul.a_scale.buffer, {1 / one_in_a});
      tensors.repeat(matmul.b_scale.buffer, {1 / one_in_b});
    }
    tensors.run({&matmul.op, 1});
    if (const auto wrong = wrong_element(tensors, matmul.out, static_cast<double>(ones)))
      return fmt::format("at {} a sum of {} ones gave {}", describe_shape(matmul.op), ones, *wrong);
  }
  return std::nullopt;
}

// Also times the program, unless `result` has a time already.
std::optional<std::string> fault_at_real_shape(const Program& program, Device& card, const LoadingNotice& notice,
                                               TrialResult& result) {
  Tensors tensors(program, card, notice);
  for (const KnownMatmul& matmul : known_matmuls(program.ops.front())) {
    if (auto fault = fault_against_known_answer(matmul, tensors)) return fault;
  }
  const SlotUse use(program.ops);
  for (const int32_t slot : use.inputs) {
    if (!use.outputs.contains(slot)) tensors.draw(slot);
  }
  // The bits must not depend on what the memory held, or on timing.
  const auto run_over = [&](std::byte blank, Digest* digest) {
    for (const int32_t slot : use.outputs) use.inputs.contains(slot) ? tensors.draw(slot) : tensors.fill(slot, blank);
    tensors.run(program.ops, blank);
    return read_outputs(program, use, tensors, digest);
  };
  const uint64_t first = run_over(kPoison, &result.digests.back());
  const Numbers& sums = result.digests.back().sums;
  const std::string shape = describe_shape(program.ops.front());
  if (!std::all_of(sums.begin(), sums.end(), [](double sum) { return std::isfinite(sum); }))
    return fmt::format("at {} its results are not finite", shape);
  if (run_over(std::byte{0}, nullptr) != first) return fmt::format("at {} two runs gave different bits", shape);
  if (!result.seconds && gives_times(card)) {
    const Op op = tensors.with_scratch(program.ops.front(), std::byte{0});
    result.seconds = best_seconds(card, [&] { tensors.enqueue(op); });
  }
  return std::nullopt;
}

// A case's variants are those of its largest shape, and may not support its other shapes.
bool can_run(const Op& op, KernelVariant variant, const Target& target) {
  const std::vector<KernelVariant> offered = target.variants(op);
  if (variant.family == KernelVariant::Family::library) variant.tiling = 0;
  return offered.empty() || std::find(offered.begin(), offered.end(), variant) != offered.end();
}

// A reduced program may begin with an op that only makes the inputs of the op under test.
Program on_variant(Program program, const Trial& trial, std::optional<KernelVariant> forced = {}) {
  const size_t type = (trial.real.empty() ? program : trial.real.front()).ops.front().index();
  Op& tested = *std::find_if(program.ops.begin(), program.ops.end(), [&](const Op& op) { return op.index() == type; });
  tested = with_variant(tested, forced.value_or(trial.variant));
  return program;
}

}  // namespace

bool gives_results(Device& card) {
  const Memory memory = card.allocate(Space::device, 1);
  card.fill(memory.get(), kPoison, 1);
  std::byte fetched{};
  card.copy(&fetched, memory.get(), 1);
  return fetched == kPoison;
}

TrialResult run_trial(const Trial& trial, Device& card, Device& cpu, const LoadingNotice& notice) {
  const bool is_timed = gives_times(card);
  if (trial.is_for_speed && !is_timed)
    return {trial.variant, TrialResult::Outcome::skipped, "this device gives no times"};
  TrialResult result{trial.variant, TrialResult::Outcome::passed};
  std::optional<std::string> fault;
  if (!trial.reduced.ops.empty()) fault = fault_against_cpu(on_variant(trial.reduced, trial), card, cpu, notice);
  for (const Program& real : trial.real) {
    const Op& op = real.ops.front();
    result.digests.emplace_back();
    const auto forced = cuda_variant_for_small_check(with_variant(op, trial.variant));
    if (forced && !fault && !trial.reduced.ops.empty())
      fault = fault_against_cpu(on_variant(trial.reduced, trial, *forced), card, cpu, notice);
    if (!fault && can_run(op, trial.variant, card.info().target) && (is_timed || matmul_flops(op) <= kMostUntimedFlops))
      fault = fault_at_real_shape(on_variant(real, trial), card, notice, result);
  }
  return fault ? TrialResult{trial.variant, TrialResult::Outcome::wrong, *fault} : result;
}

}  // namespace snug
