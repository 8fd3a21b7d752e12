#include "plan/search/visit_costs.hpp"

#include <numeric>

#include "graph/fp8.hpp"
#include "plan/passes/recompute.hpp"
#include "plan/passes/split_vocab.hpp"
#include "plan/summary.hpp"
#include "plan/timeline.hpp"

namespace snug {
namespace {

// One visit of one recording. The fields are those of VisitCosts.
struct Sample {
  double seconds = 0, after_first_fetch = 0, after_last_fetch = 0;
  std::vector<double> touched, own;  // at each op
  double received = 0, saved = 0, saved_input = 0;
  double weight_seconds = 0;
};

// The padding of FP8's transposed copies does not grow linearly with the sequences, so the bounds leave it out.
Graph without_fp8_padding(Graph graph) {
  for (Stage& stage : graph.stages) {
    for (std::vector<Op>* ops : {&stage.forward, &stage.backward}) {
      for (Op& op : *ops) {
        if (const auto* quantize = std::get_if<op::Quantize<>>(&op); quantize != nullptr && quantize->transposed)
          graph.storages[quantize->transposed.buffer].columns = quantize->shape.rows;
        for (const auto& operand : operands(op)) {
          if (is_fp8(operand.span().dtype)) operand.span().bytes = graph.storages[operand.span().buffer].bytes();
        }
      }
    }
  }
  return graph;
}

class Sampler {
 public:
  Sampler(const Request& request, const Graph& recorded, Recompute recompute)
      : request_(request),
        graph_(with_recompute(without_fp8_padding(recorded),
                              {.recompute = std::vector(recorded.stages.size(), recompute)})),
        lives_(graph_.storages.size()) {}

  const std::vector<Visit>& visits() const { return graph_.visits; }

  Sample sample(int visit) {
    std::vector<double> starts = {0};  // of each op, and the end of the last
    std::vector<int32_t> used;
    double weight_seconds = 0;
    graph_.visits[visit].for_each_op(graph_, [&](const Op& op) {
      if (quantizes_a_weight(op, graph_)) {
        weight_seconds += seconds_of(op);
        return;
      }
      const size_t index = starts.size() - 1;
      for (const auto& operand : operands(op)) {
        const int32_t id = operand.span().buffer;
        if (graph_.storages[id].role != Role::activation && graph_.storages[id].role != Role::scratch) continue;
        if (lives_[id].visit != visit) {
          lives_[id] = {visit, index};
          used.push_back(id);
        }
        lives_[id].last_op = index;
      }
      starts.push_back(starts.back() + seconds_of(op));
    });

    Sample sample{.seconds = starts.back(), .after_last_fetch = starts.back(), .weight_seconds = weight_seconds};
    sample.touched.resize(starts.size());
    sample.own.resize(starts.size());
    for (const int32_t id : used) add_storage(sample, visit, id, starts);
    for (std::vector<double>* changes : {&sample.touched, &sample.own})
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
  double seconds_of(const Op& op) const {
    const Rates& rates = request_.targets.device.rates;
    if (is_collective(op)) return collective_seconds(wire_bytes(op, request_.rank.count), rates);
    // A plan runs an op's first variant, which may move fewer bytes than the one that was recorded.
    const std::vector<KernelVariant> variants = request_.targets.device.variants(op);
    return variants.empty() ? op_seconds(op, rates) : op_seconds(with_variant(op, variants.front()), rates);
  }

  void add_storage(Sample& sample, int visit, int32_t id, const std::vector<double>& starts) const {
    const auto [first, last] = graph_.uses[id];
    const Life& life = lives_[id];
    const auto bytes = static_cast<double>(graph_.storages[id].bytes());
    const auto add_to = [&](std::vector<double>& changes) {
      changes[first < visit ? 0 : life.first_op] += bytes;
      changes[last > visit ? changes.size() - 1 : life.last_op + 1] -= bytes;
    };
    add_to(sample.touched);
    if (first == last) add_to(sample.own);
    if (first == visit) return;

    const double after_fetch = starts.back() - starts[life.first_op];
    sample.after_last_fetch = std::min(sample.after_last_fetch, after_fetch);
    const Visit& here = graph_.visits[visit];
    const auto stage = static_cast<int>(here.stage);  // also the index of its forward visit
    if (first + 1 == visit) sample.received += bytes;
    const bool is_saved = !here.forward && last == visit && (first == stage || first + 1 == stage);
    if (is_saved) (first == stage ? sample.saved : sample.saved_input) += bytes;
    if (is_saved || here.forward) sample.after_first_fetch = std::max(sample.after_first_fetch, after_fetch);
  }

  const Request& request_;
  VisitedGraph graph_;
  std::vector<Life> lives_;  // of each storage
};

Linear through(double of_one, double of_two) { return {2 * of_one - of_two, of_two - of_one}; }

size_t peak_within(const std::vector<double>& bytes, size_t begin, size_t end) {
  const std::span some = std::span(bytes).subspan(begin, end - begin);
  return begin + (std::max_element(some.begin(), some.end()) - some.begin());
}

// The bytes at any one op are linear in the sequences, and never more than the peak.
VisitCosts costs_from(const Sample& one, const Sample& two, size_t touched_op, size_t own_op) {
  return {through(one.seconds, two.seconds),
          through(one.after_first_fetch, two.after_first_fetch),
          through(one.after_last_fetch, two.after_last_fetch),
          through(one.touched.at(touched_op), two.touched.at(touched_op)),
          through(one.own.at(own_op), two.own.at(own_op)),
          through(one.received, two.received),
          through(one.saved, two.saved),
          through(one.saved_input, two.saved_input),
          one.weight_seconds};
}

}  // namespace

ModelCosts model_costs(const Request& request) {
  const Mode mode = request.modes().front();
  const int64_t length = request.length;
  const Graph of_one = graph_for_rank(request, 1, length, mode), of_two = graph_for_rank(request, 2, 2 * length, mode);
  const int head = static_cast<int>(of_one.stages.size()) - 1;
  const Sample in_two_chunks = Sampler(request, graph_for_rank(request, 2, length, mode), Recompute::none).sample(head);

  ModelCosts costs{};
  for (const Recompute recompute : {Recompute::none, Recompute::cheap, Recompute::all}) {
    Sampler ones(request, of_one, recompute), twos(request, of_two, recompute);
    costs.visits = ones.visits();
    std::vector<VisitCosts>& of_visits = costs.by_recompute[static_cast<size_t>(recompute)];
    for (int visit = 0; visit < std::ssize(costs.visits); ++visit) {
      const Sample one = ones.sample(visit), two = twos.sample(visit);
      const size_t ops = two.own.size();
      if (visit != head) {
        of_visits.push_back(costs_from(one, two, peak_within(two.touched, 0, ops), peak_within(two.own, 0, ops)));
        continue;
      }
      // Up to the end of the first chunk, all three recordings have the same ops.
      const size_t chunk_begin =
          std::mismatch(two.own.begin(), two.own.end() - 1, in_two_chunks.own.begin()).first - two.own.begin();
      const size_t chunk_ops = std::max<size_t>(in_two_chunks.own.size() - ops, 1);
      const size_t op = peak_within(two.own, chunk_begin, std::min(chunk_begin + chunk_ops, ops));
      of_visits.push_back(costs_from(one, two, op, op));
      costs.chunk_seconds = in_two_chunks.seconds - two.seconds;
      costs.row_bytes = (two.own[op] - in_two_chunks.own[op]) / static_cast<double>(length);
    }
  }
  return costs;
}

}  // namespace snug
