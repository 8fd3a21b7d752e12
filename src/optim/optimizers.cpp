#include "optim/optimizers.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/units.hpp"

namespace snug {
namespace {

class AdamW : public Optimizer {
 public:
  explicit AdamW(const OptimizerConfig& config)
      : settings_{config.betas[0], config.betas[1], config.eps, config.weight_decay, config.clip} {}

  bool is_elementwise(const ParameterGroup&) const override { return true; }

  std::vector<State> state(const ParameterGroup&, const Range& range) const override {
    return {{"first moment", range.count}, {"second moment", range.count}};
  }

  std::vector<Stored> stored(const ParameterGroup& group) const override {
    std::vector<Stored> all;
    for (const auto& member : group.members) {
      all.push_back({member.parameter, std::string(kFirstMoment), member.shape, 0, member.offset, true});
      all.push_back({member.parameter, std::string(kSecondMoment), member.shape, 1, member.offset, true});
    }
    return all;
  }

  std::vector<Op> update(const ParameterGroup& group, const Operands& o) const override {
    return {op::AdamW<>{settings_, o.range.count, decayed_in(group, o.range), o.scalars, o.totals, o.gradient, o.master,
                        o.state[0], o.state[1], o.rounded}};
  }

  StepScalars scalars(int64_t step, double lr) const override {
    return {.lr = static_cast<float>(lr),
            .first_correction = static_cast<float>(1 - std::pow(settings_.beta1, step)),
            .second_correction = static_cast<float>(1 - std::pow(settings_.beta2, step))};
  }

 protected:
  static int64_t decayed_in(const ParameterGroup& group, const Range& range) {
    return std::clamp<int64_t>(group.decayed - range.first, 0, range.count);
  }

  AdamWSettings settings_;
};

class CompactAdamW final : public AdamW {
 public:
  CompactAdamW(const OptimizerConfig& config, uint64_t seed) : AdamW(config), key_(random_key(seed, "rounding")) {}

  DType dtype() const override { return DType::bf16; }

  std::vector<State> state(const ParameterGroup& group, const Range& range) const override {
    std::vector<State> all = AdamW::state(group, range);
    for (State& one : all) one.dtype = DType::bytes;
    return all;
  }

  std::vector<Stored> stored(const ParameterGroup& group) const override {
    std::vector<Stored> all = AdamW::stored(group);
    for (Stored& one : all) one.name += kCodesSuffix;
    return all;
  }

  std::vector<Op> update(const ParameterGroup& group, const Operands& o) const override {
    const auto first = static_cast<uint32_t>(random_bits(0, group.members.front().parameter) + o.range.first);
    return {op::CompactAdamW<>{settings_, o.range.count, decayed_in(group, o.range), first, o.scalars, o.totals,
                               o.gradient, o.master, o.state[0], o.state[1]}};
  }

  StepScalars scalars(int64_t step, double lr) const override {
    StepScalars all = AdamW::scalars(step, lr);
    all.rounding_key = static_cast<uint32_t>(random_bits(key_, step));
    return all;
  }

 private:
  uint64_t key_;
};

// Muon for the matrices of a block, and AdamW for everything else. A block's matrices come first in its group. Their
// momentum shares a buffer with AdamW's first moment, and the second moment covers only the vectors behind them.
class Muon final : public Optimizer {
 public:
  explicit Muon(const OptimizerConfig& config)
      : adamw_(config), weight_decay_(config.weight_decay), clip_(config.clip) {}

  bool needs_whole_matrices(const ParameterGroup& group) const override {
    return group.is_of_a_block && group.decayed > 0;
  }
  bool is_elementwise(const ParameterGroup& group) const override { return !needs_whole_matrices(group); }

  std::vector<State> state(const ParameterGroup& group, const Range& range) const override {
    if (!needs_whole_matrices(group)) return adamw_.state(group, range);
    std::vector<State> all = {{"momentum", range.count}};
    // The same size on every rank, though the vectors lie in the last ranks' ranges.
    if (const int64_t rest = group.elements - end_of_matrices(group); rest > 0)
      all.push_back({"second moment", std::min(rest, range.count)});
    return all;
  }

  std::vector<Stored> stored(const ParameterGroup& group) const override {
    if (!needs_whole_matrices(group)) return adamw_.stored(group);
    const int64_t end = end_of_matrices(group);
    std::vector<Stored> all;
    for (const auto& [parameter, offset, shape] : group.members) {
      all.push_back({parameter, offset < end ? "momentum_buffer" : "exp_avg", shape, 0, offset, true});
      if (offset >= end) all.push_back({parameter, "exp_avg_sq", shape, 1, offset, true, end});
    }
    return all;
  }

  std::vector<Op> direction(const ParameterGroup& group, const Operands& o) const override {
    return {op::MuonMomentum<>{o.range.count, in_matrices(group, o.range), clip_, o.totals, o.gradient, o.state[0],
                               o.direction}};
  }

  // Neighbours of one shape, such as the experts' matrices, share an op.
  std::vector<Op> orthogonalize(const ParameterGroup& group, const Span& whole) const override {
    std::vector<op::NewtonSchulz<>> ops;
    for (const auto& member : group.members) {
      if (member.offset >= group.decayed) break;
      ensure(member.shape.size() == 2, "Muon takes matrices");
      const NewtonSchulzShape shape{1, member.shape[0], member.shape[1]};
      const Span x = whole.slice(member.offset, shape.elements());
      if (ops.empty() || ops.back().shape.rows != shape.rows || ops.back().shape.columns != shape.columns ||
          ops.back().x.offset + ops.back().x.bytes != x.offset) {
        ops.push_back({shape, x});
      } else {
        ++ops.back().shape.matrices;
        ops.back().x.bytes += x.bytes;
      }
    }
    return {ops.begin(), ops.end()};
  }

  std::vector<Op> update(const ParameterGroup& group, const Operands& o) const override {
    if (!needs_whole_matrices(group)) return adamw_.update(group, o);
    const auto part = [](const Span& whole, int64_t first, int64_t count) {
      return count == 0 || !whole ? Span{} : whole.slice(first, count);
    };
    const int64_t matrices = in_matrices(group, o.range), rest = o.range.count - matrices;
    std::vector<Op> ops = {op::MuonApply<>{matrices, weight_decay_, o.scalars, o.totals, part(o.direction, 0, matrices),
                                           part(o.master, 0, matrices), part(o.rounded, 0, matrices)}};
    if (o.state.size() == 1) return ops;
    Operands of_vectors = o;
    of_vectors.range = {o.range.first + matrices, rest};
    for (Span* span : {&of_vectors.gradient, &of_vectors.master, &of_vectors.rounded, &of_vectors.state.front()})
      *span = part(*span, matrices, rest);
    of_vectors.state[1] = part(o.state[1], 0, rest);
    ops.push_back(adamw_.update(group, of_vectors).front());
    return ops;
  }

  StepScalars scalars(int64_t step, double lr) const override { return adamw_.scalars(step, lr); }

 private:
  // With the padding behind them.
  static int64_t end_of_matrices(const ParameterGroup& group) {
    const auto is_vector = [&](const ParameterGroup::Member& member) { return member.offset >= group.decayed; };
    const auto vector = std::find_if(group.members.begin(), group.members.end(), is_vector);
    return vector == group.members.end() ? group.elements : vector->offset;
  }

  static int64_t in_matrices(const ParameterGroup& group, const Range& range) {
    return std::clamp<int64_t>(end_of_matrices(group) - range.first, 0, range.count);
  }

  AdamW adamw_;
  double weight_decay_, clip_;
};

// Adafactor keeps statistics for each tensor as the model's file stores it, so each tensor gets its own three ops.
class Adafactor final : public Optimizer {
 public:
  explicit Adafactor(const OptimizerConfig& config) : weight_decay_(config.weight_decay), clip_(config.clip) {}

  std::vector<State> state(const ParameterGroup& group, const Range&) const override {
    return {{"averages", statistics_of(group)}};
  }

  std::vector<Stored> stored(const ParameterGroup& group) const override {
    std::vector<Stored> all;
    int64_t offset = 0;
    for (const auto& member : group.members) {
      all.push_back({member.parameter, "averages", {shape_of(member).statistics()}, 0, offset, false});
      offset += padded_statistics(shape_of(member));
    }
    return all;
  }

  std::vector<Op> update(const ParameterGroup& group, const Operands& o) const override {
    const Span sums = o.temporary("sums", statistics_of(group));
    const Span update_squares = o.temporary("update squares", std::ssize(group.members));
    std::vector<Op> ops, averaging, applying;
    if (o.is_shared) ops.emplace_back(op::Fill<>{std::byte{0}, sums});  // the all-reduce also sums the padding
    int64_t statistics = 0;
    for (const auto& member : group.members) {
      AdafactorShape shape = shape_of(member);
      const int64_t begin = std::max(member.offset, o.range.first);
      shape.count =
          std::max<int64_t>(0, std::min(member.offset + shape.elements(), o.range.first + o.range.count) - begin);
      shape.first = shape.count > 0 ? begin - member.offset : 0;
      const AdafactorSettings settings{member.offset < group.decayed ? weight_decay_ : 0, clip_};
      const auto elements = [&](const Span& whole) {
        return shape.count == 0 ? Span{} : whole.slice(begin - o.range.first, shape.count);
      };
      const Span gradient = elements(o.gradient);
      const Span own_sums = sums.slice(statistics, shape.statistics());
      const Span averages = o.state[0].slice(statistics, shape.statistics());
      const Span squares = update_squares.slice(std::ssize(applying), 1);
      ops.emplace_back(op::AdafactorSums<>{shape, gradient, elements(o.master), own_sums});
      averaging.emplace_back(
          op::AdafactorAverages<>{shape, settings, o.scalars, o.totals, gradient, own_sums, averages, squares});
      applying.emplace_back(op::AdafactorApply<>{shape, settings, o.scalars, o.totals, gradient, own_sums, averages,
                                                 squares, elements(o.master), elements(o.rounded)});
      statistics += padded_statistics(shape);
    }
    if (o.is_shared) ops.emplace_back(op::AllReduce<>{sums});
    ops.insert(ops.end(), averaging.begin(), averaging.end());
    if (o.is_shared) ops.emplace_back(op::AllReduce<>{update_squares});
    ops.insert(ops.end(), applying.begin(), applying.end());
    return ops;
  }

  StepScalars scalars(int64_t step, double lr) const override {
    return {.lr = static_cast<float>(lr),
            .average_weight = static_cast<float>(std::pow(step, -0.8)),
            .relative_step = static_cast<float>(std::min(lr, 1 / std::sqrt(step)))};
  }

 private:
  static AdafactorShape shape_of(const ParameterGroup::Member& member) {
    if (member.shape.size() == 2) return {.rows = member.shape[0], .columns = member.shape[1]};
    // A depthwise convolution has one row for each channel's factors, so it is like a vector.
    return {.rows = 0, .columns = Parameter{.shape = member.shape}.elements()};
  }

  static int64_t padded_statistics(const AdafactorShape& shape) {
    return round_up(shape.statistics(), 16 / size_of(DType::f32));
  }

  static int64_t statistics_of(const ParameterGroup& group) {
    int64_t count = 0;
    for (const auto& member : group.members) count += padded_statistics(shape_of(member));
    return count;
  }

  double weight_decay_, clip_;
};

}  // namespace

std::unique_ptr<Optimizer> make_optimizer(const OptimizerConfig& config, uint64_t seed) {
  if (config.state == OptimizerState::compact) return std::make_unique<CompactAdamW>(config, seed);
  if (config.name == OptimizerName::adafactor) return std::make_unique<Adafactor>(config);
  if (config.name == OptimizerName::muon) return std::make_unique<Muon>(config);
  return std::make_unique<AdamW>(config);
}

}  // namespace snug
