// op::Dequantize against its definition, bit for bit. tests/train/nf4_test.cpp holds NF4 to bitsandbytes.
#include "base/nf4.hpp"

#include <cstring>

#include "base/random.hpp"
#include "tests/ops/on_each_device.hpp"
#include "tests/support/dice.hpp"

namespace snug::test {
namespace {

// Random codes, scales and tables: a stored model brings its own.
class RandomNf4 {
 public:
  RandomNf4(const Nf4Layout& layout, uint64_t key) : layout_(layout), bytes_(layout.bytes()) {
    for (size_t at = 0; at < bytes_.size(); ++at) bytes_[at] = static_cast<uint8_t>(random_bits(key, at));
    const auto put_numbers = [&](int64_t first, int64_t count) {
      for (int64_t at = first; at < first + 4 * count; at += 4) {
        const float number = static_cast<float>(random_bits(key, at) >> 40) * 0x1p-23f - 1;
        std::memcpy(&bytes_[at], &number, sizeof number);
      }
    };
    put_numbers(0, kOffset + 1);
    layout.is_nested ? put_numbers(layout.group_scales(), layout.groups())
                     : put_numbers(layout.scales(), layout.blocks());
  }

  const std::vector<uint8_t>& bytes() const { return bytes_; }

  // A product of two floats is exact in double, so each cast is the one rounding that fp32 makes.
  float operator[](int64_t index) const {
    const int64_t block = index / 64;
    const int pair = bytes_[Nf4Layout::codes() + index / 2];
    return static_cast<float>(number(0, index % 2 == 0 ? pair / 16 : pair % 16) * scale(block));
  }

 private:
  static constexpr int kNestedValues = 16, kOffset = 16 + 256;  // in floats from the start

  double number(int64_t first_byte, int64_t index) const {
    float value = 0;
    std::memcpy(&value, &bytes_[first_byte + 4 * index], sizeof value);
    return value;
  }

  double scale(int64_t block) const {
    if (!layout_.is_nested) return number(layout_.scales(), block);
    const double nested = number(0, kNestedValues + bytes_[layout_.scales() + block]);
    const auto product = static_cast<float>(nested * number(layout_.group_scales(), block / 256));
    return static_cast<float>(product + number(0, kOffset));
  }

  Nf4Layout layout_;
  std::vector<uint8_t> bytes_;
};

class Dequantize : public OnEachDevice {
 protected:
  void expect_the_definition(int64_t matrices, const Nf4Layout& layout, Allocations allocations) {
    SCOPED_TRACE(::testing::Message() << matrices << " of " << layout.elements << (layout.is_nested ? ", nested" : ""));
    Case t = new_case();
    const DType dtype = t.recorder().settings().dtype;
    std::vector<double> packed, expected;
    for (int64_t matrix = 0; matrix < matrices; ++matrix) {
      const RandomNf4 one(layout, matrix);
      packed.insert(packed.end(), one.bytes().begin(), one.bytes().end());
      for (int64_t at = 0; at < layout.elements; ++at)
        expected.push_back(dtype == DType::bf16 ? to_float(to_bf16(one[at])) : one[at]);
    }
    const Tensor out = t.recorder().activation("out", matrices, layout.elements);
    t.recorder().record(op::Dequantize<>{matrices, layout, t.given("packed", DType::bytes, packed), out});
    const std::vector<double> actual = run(t, allocations).at(out.buffer);
    EXPECT_EQ(std::ranges::mismatch(actual, expected).in1 - actual.begin(), std::ssize(expected));
  }
};

TEST_P(Dequantize, GivesTheBitsOfItsDefinition) {
  // Less than a block, and whole ones; then a partial last block, in the first group and in the fourth.
  const std::pair<int64_t, int64_t> shapes[] = {{1, 8}, {1, 2048}, {3, 2120}, {3, 3 * 256 * 64 + 200}};
  for (const auto& [matrices, elements] : shapes) {
    for (const bool is_nested : {true, false}) {
      for (const Allocations allocations : {Allocations::bare, Allocations::guarded})
        expect_the_definition(matrices, {elements, is_nested}, allocations);
    }
  }
}

// So large that a warp of an H100 takes several turns. On a card of two multiprocessors it does so above too.
TEST_P(Dequantize, GivesThemForALargeMatrix) {
  const bool is_real_card = GetParam() && !device().info().name.starts_with("gpusim");
  if (!is_real_card && !runs_in_full()) GTEST_SKIP() << "it needs a real card or SNUG_FULL_TESTS";
  expect_the_definition(1, {int64_t{3000} * 4096, true}, Allocations::guarded);
}

SNUG_ON_EACH_DEVICE(Dequantize);

using Nf4MatVec = OnEachDevice;

// Rows of one block, and of more than a warp takes at once; and more rows than an H100's warps.
TEST_P(Nf4MatVec, MultipliesByTheElementsOfItsDefinition) {
  for (const auto& [rows, columns, is_nested] :
       {std::tuple{5, 64, true}, {19, 2240, true}, {7, 320, false}, {4300, 64, true}}) {
    Case t = new_case();
    const DType dtype = t.recorder().settings().dtype;
    const Nf4Layout layout{int64_t{rows} * columns, is_nested};
    const RandomNf4 matrix(layout, rows);
    const std::vector<double> x = t.random(columns, normal(1)), bias = t.random(rows, normal(1)),
                              addend = t.random(rows, normal(1));
    const Tensor out = t.recorder().activation("out", 1, rows);
    t.recorder().record(op::Nf4MatVec<>{{rows, columns},
                                        layout,
                                        t.given("x", dtype, x),
                                        t.given("packed", DType::bytes, {matrix.bytes().begin(), matrix.bytes().end()}),
                                        t.given("bias", dtype, bias),
                                        t.given("addend", dtype, addend),
                                        out});
    const std::vector<double> actual = run(t).at(out.buffer);
    for (int64_t row = 0; row < rows; ++row) {
      double sum = bias[row] + addend[row];
      for (int64_t column = 0; column < columns; ++column) sum += matrix[row * columns + column] * x[column];
      ASSERT_NEAR(actual[row], sum, 1e-4 + (GetParam() ? 0x1p-8 * std::abs(sum) : 0)) << row << " of " << rows;
    }
  }
}

SNUG_ON_EACH_DEVICE(Nf4MatVec);

}  // namespace
}  // namespace snug::test
