#include "tests/ops/reference.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>
#include <stdexcept>

#include "graph/fp8.hpp"
#include "tests/ops/delta_reference.hpp"
#include "tests/ops/fp8_reference.hpp"
#include "tests/ops/routing_reference.hpp"

namespace snug::test {
namespace {

double dot(const double* a, const double* b, int64_t count) { return std::inner_product(a, a + count, b, 0.0); }

double silu(double x) { return x / (1 + std::exp(-x)); }

double tanh_gelu(double x) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

double log_sum_exp(const std::vector<double>& values) {
  const double largest = *std::max_element(values.begin(), values.end());
  double sum = 0;
  for (const double value : values) sum += std::exp(value - largest);
  return largest + std::log(sum);
}

class Reference {
 public:
  Reference(const Graph& graph, Values& values) : graph_(graph), values_(values) {}

  void operator()(const op::Matmul<>& o) {
    const auto [m, n, k, a_transposed, b_transposed, kernel] = o.shape;
    const double *a = at(o.a), *b = at(o.b), *bias = at(o.bias), *addend = at(o.addend);
    double* out = at(o.out);
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t j = 0; j < n; ++j) {
        double sum = (bias ? bias[j] : 0) + (addend ? addend[i * n + j] : 0);
        for (int64_t l = 0; l < k; ++l) {
          sum += a[a_transposed ? l * m + i : i * k + l] * b[b_transposed ? j * k + l : l * n + j];
        }
        out[i * n + j] = sum;
      }
    }
  }

  void operator()(const op::MatmulGelu<>& o) {
    (*this)(op::Matmul<>{o.shape, o.a, o.b, o.bias, o.addend, o.inner});
    (*this)(op::Gelu<>{o.shape.m * o.shape.n, Span(o.inner), o.out});
  }

  void operator()(const op::MatmulLowRank<>& o) {
    (*this)(op::Matmul<>{o.shape, o.a, o.b, o.bias, o.residual, o.out});
    if (o.rank > 0) (*this)(op::Matmul<>{low_rank_shape(o.shape, o.rank), o.low_a, o.low_b, {}, Span(o.out), o.out});
  }

  // A row at a time, since the op may have no `inner` to put gate and up in.
  void operator()(const op::MatmulSwiGlu<>& o) {
    const int64_t n = o.shape.n, k = o.shape.k;
    std::vector<double> inner(n);
    for (int64_t row = 0; row < o.shape.m; ++row) {
      for (int64_t j = 0; j < n; ++j) {
        inner[j] = dot(at(o.a) + row * k, at(o.b) + j * k, k) + (o.bias ? at(o.bias)[j] : 0);
        if (o.rank > 0) inner[j] += dot(at(o.low_a) + row * o.rank, at(o.low_b) + j * o.rank, o.rank);
      }
      if (o.inner) std::copy(inner.begin(), inner.end(), at(o.inner) + row * n);
      for (int64_t c = 0; c < n / 2; ++c) at(o.out)[row * n / 2 + c] = silu(inner[c]) * inner[n / 2 + c];
    }
  }

  void operator()(const op::MatmulAdd<>& o) {
    (*this)(op::Matmul<>{o.shape, o.a, o.b, {}, o.sum.overwrites ? Span{} : Span(o.sum), Span(o.sum)});
  }

  void operator()(const op::GroupedMatmul<>& o) {
    const auto [rows, n, k, experts, b_transposed] = o.shape;
    for (int64_t row = 0; row < rows; ++row) {
      const double *a = at(o.a) + source(o.sources, row) * k, *b = at(o.b) + expert_of(o.offsets, experts, row) * n * k;
      double* out = at(o.out) + row * n;
      std::fill_n(out, n, 0);
      for (int64_t j = 0; j < n; ++j) {
        for (int64_t l = 0; l < k; ++l) out[j] += a[l] * b[b_transposed ? j * k + l : l * n + j];
      }
    }
  }

  void operator()(const op::GroupedMatmulAdd<>& o) {
    const auto [rows, n, k, experts, b_transposed] = o.shape;
    for (int64_t row = 0; row < rows; ++row) {
      const double *a = at(o.a) + source(o.a_sources, row) * n, *b = at(o.b) + source(o.b_sources, row) * k;
      double* sum = at(o.sum) + expert_of(o.offsets, experts, row) * n * k;
      for (int64_t i = 0; i < n * k; ++i) sum[i] += a[i / k] * b[i % k];
    }
  }

  void operator()(const op::Embedding<>& o) {
    const int64_t width = o.shape.width;
    const double *tokens = at(o.tokens), *table = at(o.token_table), *positions = at(o.position_table);
    double* out = at(o.out);
    for (int64_t row = 0; row < o.shape.sequences * o.shape.length; ++row) {
      const int64_t position = row % o.shape.length - first_visible(o.first_visible, row);
      for (int64_t c = 0; c < width; ++c) {
        double value = table[std::llround(tokens[row]) * width + c];
        // The tables start exact in bf16, so rounding only keeps finite differences from moving the padding row.
        if (tokens[row] == o.shape.padding_id) value = to_float(to_bf16(static_cast<float>(value)));
        out[row * width + c] = value + (positions ? positions[position * width + c] : 0);
      }
    }
  }

  void operator()(const op::Norm<>& o) {
    const int64_t width = o.shape.width;
    const double *x = at(o.x), *weight = at(o.weight), *bias = at(o.bias);
    if (o.residual) {
      std::transform(x, x + o.shape.rows * width, at(o.residual), at(o.sum), std::plus());
      x = at(o.sum);
    }
    double *out = at(o.out), *statistics = at(o.statistics);
    for (int64_t row = 0; row < o.shape.rows; ++row, x += width, out += width) {
      const double mean = o.shape.kind == NormKind::rms ? 0 : std::accumulate(x, x + width, 0.0) / width;
      double variance = 0;
      for (int64_t c = 0; c < width; ++c) variance += (x[c] - mean) * (x[c] - mean) / width;
      const double rstd = 1 / std::sqrt(variance + o.shape.epsilon);
      for (int64_t c = 0; c < width; ++c)
        out[c] = (x[c] - mean) * rstd * (weight[c] + o.shape.weight_offset) + (bias ? bias[c] : 0);
      statistics[2 * row] = mean;
      statistics[2 * row + 1] = rstd;
    }
  }

  void operator()(const op::Add<>& o) {
    const double *x = at(o.x), *y = at(o.y);
    double* out = at(o.out);
    for (int64_t i = 0; i < o.count; ++i) out[i] = o.factor * x[i] + (y ? y[i] : 0);
  }

  void operator()(const op::Gelu<>& o) { std::transform(at(o.x), at(o.x) + o.count, at(o.out), tanh_gelu); }

  void operator()(const op::SwiGlu<>& o) {
    const auto [rows, columns] = o.shape;
    const auto function = o.function == GateFunction::gelu ? tanh_gelu : silu;
    for (int64_t row = 0; row < rows; ++row) {
      const double *gate = at(o.x) + 2 * row * columns, *up = gate + columns;
      const double scale = o.scales ? at(o.scales)[row] : 1;
      double* out = at(o.out) + row * columns;
      for (int64_t c = 0; c < columns; ++c) out[c] = function(gate[c]) * up[c] * scale;
    }
  }

  void operator()(const op::BlockDiagonal<>& o) {
    const int64_t blocks = o.shape.blocks, columns = o.shape.columns;
    const double* stacked = at(o.stacked);
    double* out = at(o.out);
    for (int64_t block = 0; block < blocks; ++block) {
      for (int64_t row = 0; row < o.shape.rows[block]; ++row, stacked += columns) {
        for (int64_t c = 0; c < blocks * columns; ++c)
          *out++ = c / columns == block ? o.shape.scale * stacked[c % columns] : 0;
      }
    }
  }

  void operator()(const op::Rotary<>& o) {
    const AttentionShape& qkv = o.shape.qkv;
    const int64_t size = qkv.head_size, pairs = o.shape.pairs, stride = (qkv.heads + 2 * qkv.kv_heads) * size;
    const auto normalise = [&](double* heads, int64_t count, const double* weight) {
      const int64_t width = o.shape.norms_all_heads ? count * size : size;
      for (double* x = heads; weight && x < heads + count * size; x += width) {
        const double rms = std::sqrt(dot(x, x, width) / width + o.shape.epsilon);
        for (int64_t c = 0; c < width; ++c) x[c] *= (weight[c] + o.shape.weight_offset) / rms;
      }
    };
    std::copy_n(at(o.qkv), qkv.sequences * qkv.length * stride, at(o.out));
    for (int64_t row = 0; row < qkv.sequences * qkv.length; ++row) {
      const int64_t position = row % qkv.length - first_visible(o.first_visible, row);
      int64_t end = row + 1;
      while (o.shape.short_context > 0 &&
             end % qkv.length > first_visible(o.first_visible, end % (qkv.sequences * qkv.length)))
        ++end;
      const bool is_long = o.shape.short_context > 0 && position + end - row > o.shape.short_context;
      double* x = at(o.out) + row * stride;
      normalise(x, qkv.heads, at(o.query_weight));
      normalise(x + qkv.heads * size, qkv.kv_heads, at(o.key_weight));
      for (int64_t head = 0; head < qkv.heads + qkv.kv_heads; ++head, x += size) {
        for (int64_t i = 0; i < pairs; ++i) {
          const float angle = static_cast<float>(position) * o.shape.frequencies[is_long ? pairs + i : i];
          const std::complex<double> turned =
              std::complex(x[i], x[i + pairs]) * std::polar<double>(o.shape.magnitude, angle);
          x[i] = turned.real();
          x[i + pairs] = turned.imag();
        }
      }
    }
  }

  void operator()(const op::CausalConv<>& o) {
    reference_of(o, [this](const Span& span) { return at(span); });
  }
  void operator()(const op::DeltaRule<>& o) {
    reference_of(o, [this](const Span& span) { return at(span); });
  }

  void operator()(const op::Gate<>& o) {
    const double *x = at(o.x), *gate = at(o.gate);
    double* out = at(o.out);
    for (int64_t i = 0; i < o.count; ++i)
      out[i] = x[i] * (o.function == OutputGate::silu ? gate[i] : 1) / (1 + std::exp(-gate[i]));
  }

  void operator()(const op::Deinterleave<>& o) {
    const int64_t paired = 2 * o.shape.pairs * o.shape.head_size, columns = paired + o.shape.rest;
    double *first = at(o.first), *second = at(o.second);
    for (int64_t i = 0; i < o.shape.rows * columns; ++i) {
      const bool is_second = i % columns < paired && i % columns / o.shape.head_size % 2 == 1;
      *(is_second ? second++ : first++) = at(o.whole)[i];
    }
  }

  void operator()(const op::Attention<>& o) {
    const auto [sequences, length, heads, kv_heads, size, kernel, window, scale, cap] = o.shape;
    const int64_t stride = (heads + 2 * kv_heads) * size;
    for (int64_t row = 0; row < sequences * length; ++row) {
      int64_t first = row - row % length + first_visible(o.first_visible, row);
      while (window > 0 && row - first >= window) ++first;
      for (int64_t head = 0; head < heads; ++head) {
        const double* query = at(o.qkv) + row * stride + head * size;
        const double* keys = at(o.qkv) + (heads + head / (heads / kv_heads)) * size;
        const double* values = keys + kv_heads * size;
        std::vector<double> scores;
        for (int64_t seen = first; seen <= row; ++seen) {
          const double score = dot(query, keys + seen * stride, size) * (scale > 0 ? scale : 1 / std::sqrt(size));
          scores.push_back(cap > 0 ? cap * std::tanh(score / cap) : score);
        }
        const double total = log_sum_exp(scores);
        at(o.log_sum_exp)[(row / length * heads + head) * length + row % length] = total;
        double* out = at(o.out) + (row * heads + head) * size;
        for (int64_t seen = first; seen <= row; ++seen) {
          const double weight = std::exp(scores[seen - first] - total);
          for (int64_t c = 0; c < size; ++c) out[c] += weight * values[seen * stride + c];
        }
      }
    }
  }

  void operator()(const op::VocabStatistics<>& o) {
    const int64_t width = o.shape.width;
    const double *hidden = at(o.hidden), *weight = at(o.weight);
    std::vector<double> logits(o.shape.vocab);
    for (int64_t row = 0; row < o.shape.rows; ++row) {
      for (int64_t id = 0; id < o.shape.vocab; ++id) logits[id] = dot(hidden + row * width, weight + id * width, width);
      if (const double cap = o.shape.soft_cap; cap > 0) {
        for (double& logit : logits) logit = cap * std::tanh(logit / cap);
      }
      const int64_t target = std::llround(at(o.targets)[row]);
      at(o.log_sum_exp)[row] = target == kNoTarget ? 0 : log_sum_exp(logits);
      at(o.target_logit)[row] = target == kNoTarget || target >= o.shape.vocab ? 0 : logits[target];
    }
  }

  void operator()(const op::LossSum<>& o) {
    for (int64_t row = 0; row < o.rows; ++row) {
      if (at(o.targets)[row] != kNoTarget) at(o.totals)[0] += at(o.log_sum_exp)[row] - at(o.target_logit)[row];
    }
  }

  void operator()(const op::DpoLoss<>& o) {
    for (int64_t pair = 0; pair < o.shape.pairs; ++pair) {
      double replies[2] = {}, reference = 0;
      bool has_rows = false;
      for (int64_t row = 0; row < o.shape.rows; ++row) {
        const int64_t side = std::llround(at(o.replies)[row]) - 2 * pair;
        if (at(o.replies)[row] == kNoTarget || side < 0 || side > 1) continue;
        replies[side] += at(o.target_logit)[row] - at(o.log_sum_exp)[row];
        reference += std::bit_cast<float>(static_cast<int32_t>(at(o.references)[row]));
        has_rows = true;
      }
      const double margin = at(o.margins)[pair] = o.shape.beta * (replies[0] - replies[1] - reference);
      at(o.totals)[0] += at(o.losses)[pair] = has_rows ? log_sum_exp({0, -margin}) : 0;
      at(o.log_ratios)[pair] += replies[0] - replies[1];
      at(o.rewards)[0] += margin > 0 ? 1 : 0;
      at(o.rewards)[1] += margin;
    }
  }

  void operator()(const op::Convert<>& o) { std::copy_n(at(o.from), o.count, at(o.to)); }

  // Layers fill only activations, and only with zeros.
  void operator()(const op::Fill<>& o) { std::fill_n(at(o.out), o.out.elements(), 0.0); }

  void operator()(const op::PutRows<>& o) {
    for (int64_t i = 0; i < o.list.count * o.width; ++i) {
      const int32_t id = o.list.ids[i / o.width];
      if (id != kNoTarget) at(o.table)[id * o.width + i % o.width] = at(o.rows)[i];
    }
  }

  void operator()(const op::FindIds<>& o) {
    for (int64_t row = 0; row < o.rows; ++row) {
      const double id = at(o.ids)[row];
      at(o.out)[row] = o.list.count;
      for (int index = 0; index < o.list.count; ++index) {
        if (o.list.ids[index] == id) at(o.out)[row] = index;
      }
      if (id == kNoTarget) at(o.out)[row] = kNoTarget;
    }
  }

  void operator()(const op::SliceIds<>& o) {
    std::transform(at(o.ids), at(o.ids) + o.rows, at(o.out), [&](double id) -> double {
      if (o.first <= id && id < o.first + o.count) return id - o.first;
      return id == kNoTarget ? kNoTarget : o.count;
    });
  }

  void operator()(const op::VocabMerge<>& o) {
    for (int64_t row = 0; row < o.rows; ++row) {
      std::vector<double> log_sums;
      for (int64_t slice = 0; slice < o.slices; ++slice) {
        const double* part = at(o.parts) + slice * 2 * o.rows;
        log_sums.push_back(part[row]);
        at(o.target_logit)[row] += part[o.rows + row];
      }
      at(o.log_sum_exp)[row] = log_sum_exp(log_sums);
    }
  }

  void operator()(const op::SquareSum<>& o) { at(o.totals)[1] += dot(at(o.x), at(o.x), o.count); }

  void operator()(const op::LatchFailure<>& o) {
    if (*at(o.has_failed) != 0 || !std::isfinite(at(o.totals)[0])) at(o.totals)[1] = std::nan("");
    if (is_skipped(o.totals)) *at(o.has_failed) = 1;
  }

  void operator()(const op::Ascend<>& o) {
    const double *gradient = at(o.gradient), *master = at(o.master);
    const double norm = std::sqrt(at(o.totals)[1]);
    double* out = at(o.out);
    for (int64_t i = 0; i < o.count; ++i) out[i] = master[i] + o.rho * gradient[i] / (norm + 1e-12);
  }

  void operator()(const op::AdamW<>& o) {
    const auto [beta1, beta2, epsilon, weight_decay, clip] = o.settings;
    const double *scalars = at(o.scalars), *gradient = at(o.gradient);
    if (is_skipped(o.totals)) return;
    const double scale = clipping(o.totals, clip);
    const double lr = scalars[1];
    double *p = at(o.master), *m = at(o.first_moment), *v = at(o.second_moment), *rounded = at(o.rounded);
    for (int64_t i = 0; i < o.count; ++i) {
      const double g = scale * gradient[i];
      if (i < o.decayed) p[i] *= 1 - lr * weight_decay;
      m[i] = beta1 * m[i] + (1 - beta1) * g;
      v[i] = beta2 * v[i] + (1 - beta2) * g * g;
      p[i] -= lr * (m[i] / scalars[2]) / (std::sqrt(v[i] / scalars[3]) + epsilon);
      if (rounded) rounded[i] = p[i];
    }
  }

  void operator()(const op::MuonMomentum<>& o) {
    const double* gradient = at(o.gradient);
    double *momentum = at(o.momentum), *direction = at(o.direction);
    std::fill_n(direction, o.count, 0);
    for (int64_t i = 0; i < o.in_matrices && !is_skipped(o.totals); ++i) {
      const double g = clipping(o.totals, o.clip) * gradient[i];
      momentum[i] = 0.95 * momentum[i] + 0.05 * g;
      direction[i] = 0.95 * momentum[i] + 0.05 * g;
    }
  }

  // X = a X + b (X X^T) X + c (X X^T)^2 X, whichever side is the shorter.
  void operator()(const op::NewtonSchulz<>& o) {
    const int64_t rows = o.shape.rows, columns = o.shape.columns, count = rows * columns;
    for (int64_t matrix = 0; matrix < o.shape.matrices; ++matrix) {
      double* x = at(o.x) + matrix * count;
      const auto multiply_by = [&](double factor) { std::for_each(x, x + count, [=](double& one) { one *= factor; }); };
      const auto gram_times = [&](const double* y) {
        std::vector<double> result(count);
        for (int64_t i = 0; i < rows; ++i) {
          for (int64_t k = 0; k < rows; ++k) {
            const double gram = dot(x + i * columns, x + k * columns, columns);
            for (int64_t j = 0; j < columns; ++j) result[i * columns + j] += gram * y[k * columns + j];
          }
        }
        return result;
      };
      multiply_by(1 / std::max(std::sqrt(dot(x, x, count)), 1e-7));
      for (int iteration = 0; iteration < 5; ++iteration) {
        const std::vector<double> cubic = gram_times(x), quintic = gram_times(cubic.data());
        for (int64_t i = 0; i < count; ++i) x[i] = 3.4445 * x[i] - 4.775 * cubic[i] + 2.0315 * quintic[i];
      }
      multiply_by(0.2 * std::sqrt(static_cast<double>(std::max(rows, columns))));
    }
  }

  void operator()(const op::MuonApply<>& o) {
    if (is_skipped(o.totals)) return;
    const double lr = at(o.scalars)[1], *direction = at(o.direction);
    double *master = at(o.master), *rounded = at(o.rounded);
    for (int64_t i = 0; i < o.count; ++i) master[i] -= lr * (o.weight_decay * master[i] + direction[i]);
    if (rounded) std::copy_n(master, o.count, rounded);
  }

  void operator()(const op::AdafactorSums<>& o) {
    const auto [rows, columns, first, count] = o.shape;
    const double* gradient = at(o.gradient);
    double* sums = at(o.sums);
    for (int64_t i = 0; i < count; ++i) {
      if (rows > 0) sums[(first + i) / columns] += gradient[i] * gradient[i];
      sums[rows + (first + i) % columns] += gradient[i] * gradient[i];
    }
    sums[rows + columns] = dot(at(o.master), at(o.master), count);
  }

  void operator()(const op::AdafactorAverages<>& o) {
    const auto [rows, columns, first, count] = o.shape;
    *at(o.update_squares) = 0;
    if (is_skipped(o.totals)) return;
    const double scale = clipping(o.totals, o.settings.clip);
    const double weight = at(o.scalars)[4];
    double* averages = at(o.averages);
    for (int64_t i = 0; i < rows + columns; ++i) {
      const int64_t terms = i < rows ? columns : rows > 0 ? rows : 1;
      averages[i] = (1 - weight) * averages[i] + weight * scale * scale * at(o.sums)[i] / terms;
    }
    averages[rows + columns] = rows > 0 ? std::accumulate(averages, averages + rows, 0.0) / rows : 0;
    const std::vector<double> update = adafactor_update(o);
    *at(o.update_squares) = dot(update.data(), update.data(), count);
  }

  void operator()(const op::AdafactorApply<>& o) {
    if (is_skipped(o.totals)) return;
    const double* scalars = at(o.scalars);
    const double root = std::sqrt(o.shape.elements());
    const double alpha = std::max(1e-3, std::sqrt(at(o.sums)[o.shape.rows + o.shape.columns]) / root) * scalars[5];
    const double denominator = std::max(1.0, std::sqrt(*at(o.update_squares)) / root);
    const std::vector<double> update = adafactor_update(o);
    double *p = at(o.master), *rounded = at(o.rounded);
    for (int64_t i = 0; i < o.shape.count; ++i) {
      p[i] = p[i] * (1 - scalars[1] * o.settings.weight_decay) - alpha * update[i] / denominator;
      if (rounded) rounded[i] = p[i];
    }
  }

  void operator()(const op::GuardCheck<>& o) {
    *at(o.damaged) += std::count_if(at(o.gap), at(o.gap) + o.gap.bytes, [](double byte) { return byte != 0xff; });
  }

  // An op with no definition would pass unchecked.
  template <class Other>
  void operator()(const Other& o) {
    if constexpr (requires { define(o, NumbersAt{}); }) {
      define(o, [this](const Span& span) { return at(span); });
    } else {
      throw std::logic_error("tests/ops/reference.cpp does not define " + std::string(Other::kInfo.name));
    }
  }

 private:
  double* at(const Span& span) {
    if (!span) return nullptr;
    const Storage& storage = graph_.storages[span.buffer];
    auto found = values_.find(span.buffer);
    if (found == values_.end()) found = values_.emplace(span.buffer, storage.rows * storage.columns).first;
    return found->second.data() + span.offset / size_of(storage.dtype);
  }

  bool is_skipped(const Span& totals) { return !std::isfinite(at(totals)[0]) || !std::isfinite(at(totals)[1]); }

  double clipping(const Span& totals, double clip) {
    return clip > 0 ? std::min(1.0, clip / (std::sqrt(at(totals)[1]) + 1e-6)) : 1;
  }

  // The clipped gradient / sqrt(V), over the range.
  template <class AdafactorOp>
  std::vector<double> adafactor_update(const AdafactorOp& o) {
    constexpr double kFloatEpsilon = 0x1p-23;
    const auto [rows, columns, first, count] = o.shape;
    const double *gradient = at(o.gradient), *averages = at(o.averages);
    const double scale = clipping(o.totals, o.settings.clip);
    std::vector<double> update(count);
    for (int64_t i = 0; i < count; ++i) {
      double variance = averages[rows + (first + i) % columns];
      if (rows > 0) variance *= averages[(first + i) / columns] / std::max(averages[rows + columns], kFloatEpsilon);
      update[i] = scale * gradient[i] / std::sqrt(std::max(variance, kFloatEpsilon * kFloatEpsilon));
    }
    return update;
  }

  int64_t source(const Span& sources, int64_t row) { return sources ? std::llround(at(sources)[row]) : row; }

  int64_t expert_of(const Span& offsets, int64_t experts, int64_t row) {
    return std::count_if(at(offsets) + 1, at(offsets) + experts, [&](double first) { return first <= row; });
  }

  int64_t first_visible(const Span& firsts, int64_t row) { return firsts ? std::llround(at(firsts)[row]) : 0; }

  const Graph& graph_;
  Values& values_;
};

}  // namespace

Values run_reference(const Graph& graph, Values values) {
  Reference reference(graph, values);
  for (Op op : graph.stages[0].forward) {
    std::visit(reference, op);
    if (const auto [tensor, maximum] = maximum_operands(op); maximum != nullptr && *maximum)
      reference(op::Maximum<>{.x = tensor, .maximum = *maximum});
  }
  // The loss is computed at the start of the backward pass.
  for (const Op& op : graph.stages[0].backward) {
    if (std::holds_alternative<op::VocabStatistics<>>(op) || std::holds_alternative<op::VocabMerge<>>(op) ||
        std::holds_alternative<op::LossSum<>>(op) || std::holds_alternative<op::BalanceLoss<>>(op) ||
        std::holds_alternative<op::ExpertLoad<>>(op) || std::holds_alternative<op::FindIds<>>(op) ||
        std::holds_alternative<op::DpoLoss<>>(op)) {
      std::visit(reference, op);
    }
  }
  return values;
}

}  // namespace snug::test
