#include "weights/unlearned_rows.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/cpu/kernels.hpp"
#include "ops/matmul.hpp"

namespace snug {
namespace {

// As a share of the rows' root mean square distance from their mean. docs/dev/models.md has the figures of real models.
constexpr double kPlaceholderDistance = 0.1;
constexpr double kDeviationsPastChance = 1.5;
constexpr int64_t kTypicalRows = 15;  // spread over the table
constexpr int64_t kRowsInPiece = 512;

double squares_of(std::span<const float> row) {
  return std::accumulate(row.begin(), row.end(), 0.0, [](double sum, double x) { return sum + x * x; });
}

// A row, and its likeness to the others.
struct Probe {
  int32_t id;
  double squares;
  double least_squared_distance = squares;  // zero counts as a row
  double most_cosine = 0;

  void compare(double other_squares, double dot) {
    least_squared_distance = std::min(least_squared_distance, squares + other_squares - 2 * dot);
    if (dot > 0) most_cosine = std::max(most_cosine, dot / std::sqrt(squares * other_squares));
  }
};

}  // namespace

std::vector<RowTraits> judge_rows(const Parameter& table, const WeightSource& source, std::vector<int32_t> ids,
                                  int threads) {
  if (ids.empty()) return {};
  const int64_t vocab = table.shape[0], width = table.shape[1], judged = std::ssize(ids);
  for (int64_t row = 0; row < kTypicalRows; ++row) {
    ids.push_back(static_cast<int32_t>((2 * row + 1) * vocab / (2 * kTypicalRows)));
  }
  const int64_t count = std::ssize(ids);
  std::vector<float> probed(count * width);
  std::vector<Probe> probes;
  for (const int32_t id : ids) {
    const std::span<float> row = std::span(probed).subspan(probes.size() * width, width);
    source(table, id * width, row);
    probes.push_back({id, squares_of(row)});
  }

  cpu::Context context{{threads}};
  std::vector<double> mean(width);
  double mean_squares = 0;
  std::vector<float> piece, dots(kRowsInPiece * count);
  std::vector<std::byte> scratch;
  for (int64_t first = 0; first < vocab; first += kRowsInPiece) {
    const MatmulShape shape{.m = std::min(kRowsInPiece, vocab - first), .n = count, .k = width, .b_transposed = true};
    piece.resize(shape.m * width);
    scratch.resize(cpu::scratch_bytes(context.machine, op::Matmul<>{shape}));
    source(table, first * width, piece);
    cpu::run(context,
             op::Matmul<float>{
                 .shape = shape, .a = piece.data(), .b = probed.data(), .out = dots.data(), .scratch = scratch.data()});
    for (int64_t at = 0; at < shape.m; ++at) {
      const std::span<const float> row = std::span(piece).subspan(at * width, width);
      const double squares = squares_of(row);
      mean_squares += squares / static_cast<double>(vocab);
      for (int64_t i = 0; i < width; ++i) mean[i] += row[i] / static_cast<double>(vocab);
      for (int64_t probe = 0; probe < count; ++probe) {
        if (probes[probe].id != first + at) probes[probe].compare(squares, dots[at * count + probe]);
      }
    }
  }

  const double squares_of_mean = std::inner_product(mean.begin(), mean.end(), mean.begin(), 0.0);
  const double near = kPlaceholderDistance * kPlaceholderDistance * (mean_squares - squares_of_mean);
  // A random direction's cosine with a row has a standard deviation of 1 / sqrt(width). This bounds the largest of
  // `vocab` such cosines.
  const double chance = (std::sqrt(2 * std::log(vocab)) + kDeviationsPastChance) / std::sqrt(width);
  const auto beats_chance = [&](const Probe& probe) { return probe.most_cosine > chance; };
  const bool rows_are_related = 2 * std::count_if(probes.begin() + judged, probes.end(), beats_chance) > kTypicalRows;
  std::vector<RowTraits> traits;
  for (int64_t at = 0; at < judged; ++at) {
    Probe& probe = probes[at];
    probe.compare(squares_of_mean, std::inner_product(mean.begin(), mean.end(), probed.begin() + at * width, 0.0));
    traits.push_back({probe.least_squared_distance < near, rows_are_related && !beats_chance(probe)});
  }
  return traits;
}

}  // namespace snug
