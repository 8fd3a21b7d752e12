#include "gpusim/cublaslt/gemm.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

#include "gpusim/core/numbers.hpp"
#include "gpusim/core/settings.hpp"

namespace gpusim {
namespace {

constexpr uint64_t kTileRows = 16;
constexpr uint64_t kTileColumns = 4;

// Calls touch(address, bytes) on a matrix, but not on the gaps between its columns. Returns its first byte.
template <class Touch>
auto touch_matrix(const Matrix& matrix, Touch touch) {
  if (matrix.leading == matrix.rows) return touch(matrix.address, matrix.span());
  const auto first = touch(matrix.address, matrix.rows * matrix.element_bytes);
  for (uint64_t column = 1; column < matrix.columns; ++column) {
    touch(matrix.address + column * matrix.leading * matrix.element_bytes, matrix.rows * matrix.element_bytes);
  }
  return first;
}

float element(const Matrix& matrix, const std::byte* data, uint64_t row, uint64_t column) {
  const std::byte* at = data + (column * matrix.leading + row) * matrix.element_bytes;
  if (matrix.element_bytes == 1) return (matrix.is_e5m2 ? from_e5m2 : from_e4m3)(static_cast<uint8_t>(*at));
  if (matrix.element_bytes == 2) return from_bf16(*reinterpret_cast<const uint16_t*>(at));
  return *reinterpret_cast<const float*>(at);
}

void set_element(const Matrix& matrix, std::byte* data, uint64_t row, uint64_t column, float value) {
  const uint64_t index = column * matrix.leading + row;
  if (matrix.element_bytes == 2) {
    reinterpret_cast<uint16_t*>(data)[index] = to_bf16(value);
  } else {
    reinterpret_cast<float*>(data)[index] = value;
  }
}

struct GeluAt {
  explicit GeluAt(double x) {
    const double scale = std::sqrt(2 / std::numbers::pi);
    const double tanh = std::tanh(scale * (x + 0.044715 * x * x * x));
    value = static_cast<float>(x * (1 + tanh) / 2);
    slope = static_cast<float>((1 + tanh + x * (1 - tanh * tanh) * scale * (1 + 3 * 0.044715 * x * x)) / 2);
  }
  float value, slope;
};

void sum_over_depth(const Matrix& matrix, const std::byte* data, bool k_is_row, const Matrix& sums, std::byte* to) {
  for (uint64_t i = 0; i < sums.rows; ++i) {
    float sum = 0;
    for (uint64_t k = 0; k < (k_is_row ? matrix.rows : matrix.columns); ++k) {
      sum += k_is_row ? element(matrix, data, k, i) : element(matrix, data, i, k);
    }
    set_element(sums, to, i, 0, sum);
  }
}

// Lays out `tile` rows of op(A), or columns of op(B), as [k][tile] floats, with zeros past the edge.
void pack(const Matrix& matrix, const std::byte* data, bool k_is_row, uint64_t first, uint64_t tile, float* panel) {
  const uint64_t depth = k_is_row ? matrix.rows : matrix.columns;
  const uint64_t count = std::min(tile, (k_is_row ? matrix.columns : matrix.rows) - first);
  for (uint64_t k = 0; k < depth; ++k) {
    for (uint64_t i = 0; i < tile; ++i) {
      *panel++ = i >= count ? 0 : k_is_row ? element(matrix, data, k, first + i) : element(matrix, data, first + i, k);
    }
  }
}

using Tile = std::array<std::array<float, kTileRows>, kTileColumns>;

Tile multiply_panels(const float* a, const float* b, uint64_t depth) {
  using Vector = float __attribute__((vector_size(32), aligned(4)));
  constexpr uint64_t kVectors = kTileRows * sizeof(float) / sizeof(Vector);
  Vector sums[kTileColumns][kVectors] = {};
  for (uint64_t k = 0; k < depth; ++k, a += kTileRows, b += kTileColumns) {
    for (uint64_t column = 0; column < kTileColumns; ++column) {
      for (uint64_t i = 0; i < kVectors; ++i) sums[column][i] += reinterpret_cast<const Vector*>(a)[i] * b[column];
    }
  }
  Tile tile;
  std::memcpy(tile.data(), sums, sizeof(tile));
  return tile;
}

}  // namespace

void run_gemm(const Gemm& gemm, Memory& memory) {
  const auto read = [&](const Matrix& matrix, const char* what) {
    return touch_matrix(matrix, [&](uint64_t address, uint64_t bytes) { return memory.read(address, bytes, what); });
  };
  const std::byte* a = read(gemm.a, "read of A");
  const std::byte* b = read(gemm.b, "read of B");
  const std::byte* c = gemm.beta != 0 ? read(gemm.c, "read of C") : nullptr;
  const std::byte* bias = gemm.bias.address != 0 ? read(gemm.bias, "read of the bias") : nullptr;
  const auto read_scale = [&](uint64_t address) {
    return address != 0 ? memory.read(address, sizeof(float), "read of a scale") : nullptr;
  };
  const std::array scales{read_scale(gemm.a_scale), read_scale(gemm.b_scale)};
  const bool reads_side = gemm.epilogue == Epilogue::gelu_slope;
  const std::byte* slope_at = reads_side ? read(gemm.side, "read of GELU's input") : nullptr;
  const auto write = [&](const Matrix& matrix, const char* what) {
    return touch_matrix(matrix, [&](uint64_t address, uint64_t bytes) { return memory.write(address, bytes, what); });
  };
  std::byte* d = write(gemm.d, "write of D");
  std::byte* side =
      gemm.epilogue != Epilogue::none && !reads_side ? write(gemm.side, "write of the epilogue") : nullptr;
  if (settings().dry) return;

  if (gemm.epilogue == Epilogue::sums_of_a) sum_over_depth(gemm.a, a, gemm.transpose_a, gemm.side, side);
  if (gemm.epilogue == Epilogue::sums_of_b) sum_over_depth(gemm.b, b, !gemm.transpose_b, gemm.side, side);

  float alpha = gemm.alpha;
  for (const std::byte* scale : scales) alpha *= scale != nullptr ? *reinterpret_cast<const float*>(scale) : 1;
  const auto finish = [&](float sum, uint64_t row, uint64_t column) {
    float value = alpha * sum;
    if (c != nullptr) value += gemm.beta * element(gemm.c, c, row, column);
    if (bias != nullptr) value += element(gemm.bias, bias, row, 0);
    // Of the sum before it is rounded, so that GELU of the stored input has other bits, as it may on a card.
    if (gemm.epilogue == Epilogue::gelu) {
      set_element(gemm.side, side, row, column, value);
      value = GeluAt(value).value;
    }
    if (slope_at != nullptr) value *= GeluAt(element(gemm.side, slope_at, row, column)).slope;
    set_element(gemm.d, d, row, column, value);
  };
  const uint64_t m = gemm.d.rows;
  const uint64_t n = gemm.d.columns;
  const uint64_t depth = gemm.transpose_a ? gemm.a.rows : gemm.a.columns;
  std::vector<float> a_panel(depth * kTileRows);
  std::vector<float> b_panels(depth * round_up(n, kTileColumns));
  for (uint64_t column = 0; column < n; column += kTileColumns) {
    pack(gemm.b, b, !gemm.transpose_b, column, kTileColumns, &b_panels[column * depth]);
  }
  for (uint64_t row = 0; row < m; row += kTileRows) {
    pack(gemm.a, a, gemm.transpose_a, row, kTileRows, a_panel.data());
    for (uint64_t column = 0; column < n; column += kTileColumns) {
      const Tile tile = multiply_panels(a_panel.data(), &b_panels[column * depth], depth - gemm.dropped_depth);
      for (uint64_t j = 0; j < std::min(kTileColumns, n - column); ++j) {
        for (uint64_t i = 0; i < std::min(kTileRows, m - row); ++i) finish(tile[j][i], row + i, column + j);
      }
    }
  }
}

}  // namespace gpusim
