// The ops that round stochastically, against AdamW in double precision and the codes' definition.
#include "base/compact.hpp"

#include <limits>
#include <numeric>

#include "base/random.hpp"
#include "tests/ops/on_each_device.hpp"

namespace snug::test {
namespace {

using Doubles = std::vector<double>;

// What a code stands for, with its floor: a floating-point number with `steps` values in each octave.
double with_floor(double code, int steps, double floor) {
  return floor * std::exp2(std::floor(code / steps)) * (1 + (code / steps - std::floor(code / steps)));
}

double divisor_of(double code) { return with_floor(code, 8, 0x1p-30); }
double root_of(double code) { return divisor_of(code) - 0x1p-30; }
double size_of_ratio(double code) { return with_floor(code, 16, 0x1p-4) - 0x1p-4; }
double ratio_of(double code) { return code < 128 ? size_of_ratio(code) : -size_of_ratio(code - 128); }

// The distance from a bf16 number to the next one, on the side of `towards`.
double bf16_gap(double value, double towards) {
  const bool grows = std::abs(towards) > std::abs(value);
  const Bf16 next{static_cast<uint16_t>(to_bf16(static_cast<float>(value)).bits + (grows ? 1 : -1))};
  return std::abs(to_float(next) - value);
}

// Of arithmetic in fp32, relative to its terms.
constexpr double kFp32Slack = 1e-6;

// The mean of `count` roundings to two values that are `gap` apart has at most a fifth of this as its deviation.
double five_deviations(double gap, size_t count) { return 5 * gap / 2 / std::sqrt(static_cast<double>(count)); }

template <class Value = std::identity>
double mean_of(const Doubles& all, Value value = {}) {
  return std::transform_reduce(all.begin(), all.end(), 0.0, std::plus(), value) / static_cast<double>(all.size());
}

struct CompactState {
  Doubles gradient, weights, ratios, roots;  // the last two are codes

  static CompactState alike(size_t count, double gradient, double weight, double ratio, double root) {
    return {Doubles(count, gradient), Doubles(count, weight), Doubles(count, ratio), Doubles(count, root)};
  }

  // Every code, with gradients from far below their roots to far above.
  static CompactState varied(int64_t count) {
    Case draws({});
    CompactState state{draws.random(count, normal(1)), draws.random(count, normal(0.1f))};
    for (int64_t i = 0; i < count; ++i) {
      state.ratios.push_back(static_cast<double>(random_bits(1, i) % 256));
      state.roots.push_back(static_cast<double>(random_bits(2, i) % 256));
      const int exponent = std::ilogb(divisor_of(state.roots[i])) + static_cast<int>(random_bits(3, i) % 12) - 4;
      state.gradient[i] = i % 16 == 0 ? 0 : std::ldexp(state.gradient[i], exponent);
    }
    return state;
  }

  CompactState part(int64_t begin, int64_t end) const {
    const auto cut = [&](const Doubles& all) { return Doubles(all.begin() + begin, all.begin() + end); };
    return {cut(gradient), cut(weights), cut(ratios), cut(roots)};
  }

  bool operator==(const CompactState&) const = default;
};

struct CompactStep {
  AdamWSettings settings = {0.9, 0.95, 1e-8, 0.5, 1};
  double lr = 0x1p-6, first_correction = 0.25, second_correction = 0.125;
  StepTotals totals = {3, 25};
  int64_t decayed = 0;
  uint32_t key = 0x12345678, first = 0;
  int repeats = 1;  // each with other random bits

  struct Exact {
    double weight, first, root;
    double weight_terms, first_terms;  // the sizes of what was added up
  };

  Exact exact(const CompactState& state, int64_t i) const {
    const auto [beta1, beta2, epsilon, weight_decay, clip] = settings;
    const double g = state.gradient[i] * std::min(1.0, clip / (std::sqrt(totals.grad_squares) + 1e-6));
    const double old_first = ratio_of(state.ratios[i]) * divisor_of(state.roots[i]);
    const double m = beta1 * old_first + (1 - beta1) * g, terms = std::abs(old_first) + std::abs(g);
    const double v = beta2 * std::pow(root_of(state.roots[i]), 2) + (1 - beta2) * g * g;
    const double gain = lr / first_correction / (std::sqrt(v / second_correction) + epsilon);
    const double kept = state.weights[i] * (i < decayed ? 1 - lr * weight_decay : 1);
    return {kept - gain * m, m, std::sqrt(v), std::abs(kept) + gain * terms, terms};
  }
};

class CompactAdamW : public OnEachDevice {
 protected:
  CompactState after(const CompactStep& step, const CompactState& state,
                     Allocations allocations = Allocations::guarded) {
    Case t = new_case();
    Recorder& r = t.recorder();
    t.set(r.scalars(),
          {1, step.lr, step.first_correction, step.second_correction, 0, 0, 0, std::bit_cast<float>(step.key)});
    t.set(r.totals(), {step.totals.loss, step.totals.grad_squares});
    op::CompactAdamW<> op{step.settings,
                          std::ssize(state.weights),
                          step.decayed,
                          step.first,
                          r.scalars(),
                          r.totals(),
                          t.given("gradient", DType::bf16, state.gradient),
                          t.given("weights", DType::bf16, state.weights),
                          t.given("ratios", DType::bytes, state.ratios),
                          t.given("roots", DType::bytes, state.roots)};
    for (int repeat = 0; repeat < step.repeats; ++repeat, op.first += op.count) r.record(op);
    const Values values = run(t, allocations);
    return {state.gradient, values.at(op.weights.buffer), values.at(op.first_moment.buffer),
            values.at(op.second_moment.buffer)};
  }
};

// Whether `exact` lies between the values of the codes on either side of `code`. The last code takes all above it.
bool is_next_to(double exact, double slack, double code, double last, double (*value)(double)) {
  return (code == 0 || value(code - 1) < exact + slack) && (code == last || exact - slack < value(code + 1));
}

TEST_P(CompactAdamW, GivesANeighbourOfEachExactValue) {
  for (const int64_t count : {1, 20'003}) {
    const CompactStep step{.decayed = count / 3};
    const CompactState start = CompactState::varied(count), end = after(step, start);
    EXPECT_TRUE(end == after(step, start, Allocations::bare));
    for (int64_t i = 0; i < count; ++i) {
      const CompactStep::Exact exact = step.exact(start, i);
      ASSERT_LT(std::abs(end.weights[i] - exact.weight),
                bf16_gap(end.weights[i], exact.weight) + kFp32Slack * exact.weight_terms)
          << i;
      ASSERT_TRUE(is_next_to(exact.root, kFp32Slack * divisor_of(end.roots[i]), end.roots[i], 255, root_of)) << i;
      const double divisor = divisor_of(end.roots[i]), slack = kFp32Slack * (exact.first_terms / divisor + 0x1p-4);
      const double size = (end.ratios[i] < 128 ? exact.first : -exact.first) / divisor;
      ASSERT_GE(size, -slack) << "the sign of " << i;
      ASSERT_TRUE(is_next_to(size, slack, std::fmod(end.ratios[i], 128), 127, size_of_ratio)) << i;
    }
  }
}

// Rounding to the nearest would leave all three where they were.
TEST_P(CompactAdamW, MovesTheMeansByFarLessThanHalfAStep) {
  constexpr size_t kCount = 1 << 16;
  constexpr double kRoot = 180, kRatio = 60, kWeightGap = 0x1p-7;
  for (const double sign : {1, -1}) {
    const CompactStep step{
        .settings = {0.99, 0.99, 1e-8, 0, 10}, .lr = 0x1p-11, .first_correction = 1, .second_correction = 1};
    const CompactState start = CompactState::alike(kCount, 0, sign * 1.5, sign > 0 ? kRatio : 128 + kRatio, kRoot);
    const CompactState end = after(step, start);
    const CompactStep::Exact exact = step.exact(start, 0);
    const auto expect_mean = [](double mean, double wanted, double before, double gap) {
      ASSERT_LT(std::abs(wanted - before), gap / 4);
      ASSERT_GT(std::abs(wanted - before), 4 * five_deviations(gap, kCount));
      EXPECT_NEAR(mean, wanted, five_deviations(gap, kCount));
    };
    expect_mean(mean_of(end.weights), exact.weight, start.weights[0], kWeightGap);
    expect_mean(mean_of(end.roots, root_of), exact.root, root_of(kRoot), root_of(kRoot) - root_of(kRoot - 1));
    Doubles firsts(kCount);
    for (size_t i = 0; i < kCount; ++i) firsts[i] = ratio_of(end.ratios[i]) * divisor_of(end.roots[i]);
    expect_mean(mean_of(firsts), exact.first, ratio_of(start.ratios[0]) * divisor_of(kRoot),
                (ratio_of(kRatio + 8) - ratio_of(kRatio + 7)) * divisor_of(kRoot));
  }
}

// A step takes 0.05% off the root, whose codes are 6% to 12% apart.
TEST_P(CompactAdamW, LetsTheSecondMomentDecayAtItsRate) {
  constexpr size_t kCount = 4096;
  constexpr double kRoot = 180;
  const CompactStep step{.settings = {0.9, 0.999, 1e-8, 0, 1}, .repeats = 200};
  const Doubles roots = after(step, CompactState::alike(kCount, 0, 1, 0, kRoot)).roots;
  const double mean = mean_of(roots, root_of);
  const double variance = mean_of(roots, [&](double code) { return std::pow(root_of(code) - mean, 2); });
  const double tolerance = 5 * std::sqrt(variance / kCount),
               exact = root_of(kRoot) * std::pow(0.999, step.repeats / 2.0);
  EXPECT_NEAR(mean, exact, tolerance);
  EXPECT_LT(tolerance, (root_of(kRoot) - exact) / 10);
}

TEST_P(CompactAdamW, GivesTheSameBitsWhereverTheRangeIsCut) {
  const int64_t cuts[] = {0, 1, 8, 1001, 1024, 2051, 4099};
  const CompactStep whole{.decayed = 1500, .first = 0xffffff00};  // so that the index wraps round
  const CompactState start = CompactState::varied(4099), end = after(whole, start);
  for (const int64_t* cut = cuts; cut + 1 < std::end(cuts); ++cut) {
    CompactStep step = whole;
    step.first += cut[0];
    step.decayed = std::clamp(whole.decayed, cut[0], cut[1]) - cut[0];
    EXPECT_TRUE(after(step, start.part(cut[0], cut[1])) == end.part(cut[0], cut[1])) << "from " << cut[0];
  }
  CompactStep next = whole;
  next.key += 1 << 20;
  EXPECT_NE(after(next, start).weights, end.weights);
}

TEST_P(CompactAdamW, WritesNothingInAStepThatIsNotFinite) {
  const CompactState start = CompactState::varied(1001);
  EXPECT_TRUE(after({.totals = {3, std::numeric_limits<double>::infinity()}}, start) == start);
  EXPECT_TRUE(after({.totals = {std::nan(""), 25}}, start) == start);
}

SNUG_ON_EACH_DEVICE(CompactAdamW);

// Checkpoints go from one kind of state to the other through these two functions.
TEST(CpuCompactCodes, MeanOnTheHostWhatTheyMeanInTheKernels) {
  for (int root = 0; root < 256; ++root) {
    for (int ratio = 0; ratio < 256; ++ratio) {
      const Moments moments = to_moments({static_cast<uint8_t>(ratio), static_cast<uint8_t>(root)});
      ASSERT_EQ(moments.first, static_cast<float>(ratio_of(ratio) * divisor_of(root))) << ratio << ", " << root;
      const auto rounded_root = static_cast<float>(root_of(root));
      ASSERT_EQ(moments.second, rounded_root * rounded_root) << root;
    }
  }
}

TEST(CpuCompactCodes, KeepMomentsOnAverage) {
  constexpr size_t kCount = 1 << 14;
  for (const Moments moments : {Moments{0, 0}, {1e-3f, 3e-6f}, {-2e-7f, 5e-11f}, {3e-11f, 1e-21f}, {-7, 2}}) {
    Doubles roots, firsts;
    for (size_t i = 0; i < kCount; ++i) {
      const MomentCodes codes = to_codes(moments, random_bits(1, i));
      roots.push_back(root_of(codes.second));
      firsts.push_back(ratio_of(codes.first) * divisor_of(codes.second));
    }
    const double root = std::sqrt(moments.second), divisor = root + 0x1p-30;
    EXPECT_NEAR(mean_of(roots), root, five_deviations(divisor / 8, kCount));
    EXPECT_NEAR(mean_of(firsts), moments.first, five_deviations((std::abs(moments.first) + divisor / 8) / 16, kCount));
  }
}

class RoundGradient : public OnEachDevice {
 protected:
  Doubles rounded(const Doubles& values, Allocations allocations = Allocations::guarded) {
    Case t = new_case();
    const Tensor to = t.recorder().tensor("to", Role::activation, DType::bf16, std::ssize(values), 1);
    t.recorder().record(op::RoundGradient<>{std::ssize(values), t.given("from", DType::f32, values), to});
    return run(t, allocations).at(to.buffer);
  }
};

TEST_P(RoundGradient, GivesANeighbourAndKeepsWhatIsExact) {
  Doubles values(20'003);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint32_t finite = 0xbfffffff, exact = 0xbfff0000;
    values[i] = std::bit_cast<float>(static_cast<uint32_t>(random_bits(1, i)) & (i % 5 == 0 ? exact : finite));
  }
  const Doubles results = rounded(values);
  EXPECT_EQ(results, rounded(values, Allocations::bare));
  for (size_t i = 0; i < values.size(); ++i) {
    if (results[i] != values[i]) {
      ASSERT_LT(std::abs(results[i] - values[i]), bf16_gap(results[i], values[i])) << i;
    }
  }
}

TEST_P(RoundGradient, KeepsTheMean) {
  constexpr size_t kCount = 1 << 16;
  constexpr double kGap = 0x1p-7;
  for (const double value : {1 + kGap / 16, -1 - kGap / 16, 2 - kGap / 16})
    EXPECT_NEAR(mean_of(rounded(Doubles(kCount, value))), value, five_deviations(kGap, kCount));
}

TEST_P(RoundGradient, KeepsWhatIsNotFinite) {
  // Random bits would carry the first two over into a zero.
  for (const uint32_t bits : {0x7fffffffU, 0xffffffffU, 0x7fc00000U, 0x7f800000U, 0xff800000U}) {
    const double value = std::bit_cast<float>(bits);
    for (const double result : rounded(Doubles(67, value)))
      ASSERT_TRUE(std::isnan(value) ? std::isnan(result) : result == value) << std::hex << bits;
  }
}

SNUG_ON_EACH_DEVICE(RoundGradient);

}  // namespace
}  // namespace snug::test
