#include "plan/search/visit_costs.hpp"

#include <numeric>

#include "graph/fp8.hpp"
#include "plan/passes/mlp_tiles.hpp"
#include "plan/passes/recompute.hpp"
#include "plan/passes/split_vocab.hpp"
#include "plan/summary.hpp"
#include "plan/timeline.hpp"

namespace snug {
namespace {

// One visit of one recording. The fields are those of VisitCosts.
struct Sample {
  double seconds = 0, after_first_fetch = 0, after_last_fetch = 0;
  std::vector<double> touched, in_use;  // at each op
  double first_fetched = 0, received = 0, saved = 0, saved_input = 0;
  double quantizing_seconds = 0, kept_fp8_bytes = 0;
};

class Sampler {
 public:
  Sampler(const Request& request, const Graph& recorded, Recompute recompute, const Policy& policy)
      : request_(request),
        keeps_fp8_weights_(policy.keeps_fp8_weights),
        graph_(with_recompute(
            with_mlp_tiles(recorded, policy.mlp_tiles, request.length),
            {.recompute = std::vector(recorded.stages.size(), recompute), .keeps_fp8_weights = keeps_fp8_weights_})),
        lives_(graph_.storages.size()) {}

  const std::vector<Visit>& visits() const { return graph_.visits; }

  Sample sample(int visit) {
    Sample sample;
    std::vector<double> starts = {0};  // of each op, and the end of the last
    std::vector<int32_t> used;
    graph_.visits[visit].for_each_op(graph_, [&](const Op& op) {
      const size_t index = starts.size() - 1;
      for (const auto& operand : operands(op)) {
        const int32_t id = operand.span().buffer;
        const Storage& storage = graph_.storages[id];
        if (storage.role == Role::fp8_weight && keeps_fp8_weights_) {
          if (operand.writes() && graph_.uses[id].last > visit)
            sample.kept_fp8_bytes += static_cast<double>(storage.bytes());
          continue;
        }
        if (storage.role != Role::activation && storage.role != Role::scratch && storage.role != Role::fp8_weight)
          continue;
        if (lives_[id].visit != visit) {
          lives_[id] = {visit, index};
          used.push_back(id);
        }
        lives_[id].last_op = index;
      }
      starts.push_back(starts.back());
      (quantizes_a_weight(op, graph_) ? sample.quantizing_seconds : starts.back()) += seconds_of(op);
    });

    sample.seconds = sample.after_last_fetch = starts.back();
    sample.touched.resize(starts.size());
    sample.in_use.resize(starts.size());
    for (const int32_t id : used) add_storage(sample, visit, id, starts);
    for (std::vector<double>* changes : {&sample.touched, &sample.in_use})
      std::partial_sum(changes->begin(), changes->end(), changes->begin());
    return sample;
  }

 private:
  // Within the latest visit that has used a storage.
  struct Life {
    int visit = -1;
    size_t first_op = 0, last_op = 0;
  };

  // The ops that follow a split vocab's collectives need their results, so nothing overlaps those.
  double seconds_of(Op op) const {
    const Rates& rates = request_.targets.device.rates;
    if (is_collective(op)) return collective_seconds(wire_bytes(op, request_.rank.count), rates);
    // The rows that a lookup touches stop growing at the table's size. That is not linear, so they are left out.
    if (auto* lookup = std::get_if<op::Embedding<>>(&op)) lookup->token_table = {};
    if (auto* lookup = std::get_if<op::EmbeddingBackward<>>(&op)) lookup->d_token_table = {};
    // A plan runs an op's first variant, which may move fewer bytes than the one that was recorded.
    const std::vector<KernelVariant> variants = request_.targets.device.variants(op);
    return variants.empty() ? op_seconds(op, rates) : op_seconds(with_variant(op, variants.front()), rates);
  }

  void add_storage(Sample& sample, int visit, int32_t id, const std::vector<double>& starts) const {
    const auto [first, last] = graph_.uses[id];
    const Life& life = lives_[id];
    const auto bytes = static_cast<double>(graph_.storages[id].bytes());
    sample.touched[first < visit ? 0 : life.first_op] += bytes;
    sample.in_use[life.first_op] += bytes;
    sample.touched[last > visit ? starts.size() - 1 : life.last_op + 1] -= bytes;
    sample.in_use[last > visit && first == visit ? starts.size() - 1 : life.last_op + 1] -= bytes;
    if (first == visit) return;

    const double after_fetch = starts.back() - starts[life.first_op];
    sample.after_last_fetch = std::min(sample.after_last_fetch, after_fetch);
    const Visit& here = graph_.visits[visit];
    const auto stage = static_cast<int>(here.stage);  // also the index of its forward visit
    if (first + 1 == visit) sample.received += bytes;
    // The maximum of a weight in FP8 is kept too, but never offloaded.
    const bool is_saved = !here.forward && last == visit && (first == stage || first + 1 == stage) &&
                          graph_.storages[id].role != Role::fp8_weight;
    if (is_saved) (first == stage ? sample.saved : sample.saved_input) += bytes;
    if ((is_saved || here.forward) && sample.first_fetched == 0) {
      sample.after_first_fetch = after_fetch;
      sample.first_fetched = bytes;
    }
  }

  const Request& request_;
  bool keeps_fp8_weights_;
  VisitedGraph graph_;
  std::vector<Life> lives_;  // of each storage
};

size_t peak_within(const std::vector<double>& bytes, size_t begin, size_t end) {
  const std::span some = std::span(bytes).subspan(begin, end - begin);
  return begin + (std::max_element(some.begin(), some.end()) - some.begin());
}

// From recordings of one and of two units of sequences. The bytes at any one op are linear in the sequences, and never
// more than the peak.
VisitCosts costs_from(const Sample& one, const Sample& two, int64_t unit, size_t touched_op, size_t in_use_op) {
  const auto through = [&](double of_one, double of_two) {
    return Linear{2 * of_one - of_two, (of_two - of_one) / static_cast<double>(unit)};
  };
  return {through(one.seconds, two.seconds),
          through(one.after_first_fetch, two.after_first_fetch),
          through(one.after_last_fetch, two.after_last_fetch),
          through(one.touched.at(touched_op), two.touched.at(touched_op)),
          through(one.in_use.at(in_use_op), two.in_use.at(in_use_op)),
          through(one.first_fetched, two.first_fetched),
          through(one.received, two.received),
          through(one.saved, two.saved),
          through(one.saved_input, two.saved_input),
          two.quantizing_seconds,
          two.kept_fp8_bytes};
}

}  // namespace

void add_model_costs(ModelCosts& costs, const Request& request, const Policy& policy,
                     std::span<const Recompute> levels) {
  const Mode mode = request.modes().front();
  // The fewest sequences whose tokens FP8 does not pad. Padding is not linear, so the costs leave it out.
  const int64_t unit = kFp8Multiple / std::gcd(kFp8Multiple, request.length), rows = unit * request.length;
  const Graph of_one = graph_for_rank(request, unit, rows, mode),
              of_two = graph_for_rank(request, 2 * unit, 2 * rows, mode);
  const int head = static_cast<int>(of_one.stages.size()) - 1;
  const Sample in_two_chunks =
      Sampler(request, graph_for_rank(request, 2 * unit, rows, mode), Recompute::none, policy).sample(head);

  for (const Recompute recompute : levels) {
    Sampler ones(request, of_one, recompute, policy), twos(request, of_two, recompute, policy);
    costs.visits = ones.visits();
    std::vector<VisitCosts>& of_visits = costs.by_recompute[static_cast<size_t>(recompute)];
    for (int visit = 0; visit < std::ssize(costs.visits); ++visit) {
      const Sample one = ones.sample(visit), two = twos.sample(visit);
      const size_t ops = two.in_use.size();
      if (visit != head) {
        of_visits.push_back(
            costs_from(one, two, unit, peak_within(two.touched, 0, ops), peak_within(two.in_use, 0, ops)));
        continue;
      }
      // Up to the end of the first chunk, all three recordings have the same ops.
      const size_t chunk_begin =
          std::mismatch(two.in_use.begin(), two.in_use.end() - 1, in_two_chunks.in_use.begin()).first -
          two.in_use.begin();
      const size_t chunk_ops = std::max<size_t>(in_two_chunks.in_use.size() - ops, 1);
      const size_t op = peak_within(two.in_use, chunk_begin, std::min(chunk_begin + chunk_ops, ops));
      of_visits.push_back(costs_from(one, two, unit, op, op));
      costs.chunk_seconds = in_two_chunks.seconds - two.seconds;
      costs.row_bytes = (two.in_use[op] - in_two_chunks.in_use[op]) / static_cast<double>(rows);
    }
  }
}

}  // namespace snug
