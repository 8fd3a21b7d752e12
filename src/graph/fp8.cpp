#include "graph/fp8.hpp"

#include <map>
#include <set>
#include <utility>

namespace snug {
namespace {

// Calls `use` on each stage's forward ops, and then on the backward ops, in the order that they run.
template <class Use>
void for_each_op_list(Graph& graph, const Use& use) {
  for (Stage& stage : graph.stages) use(stage.forward);
  for (auto stage = graph.stages.rbegin(); stage != graph.stages.rend(); ++stage) use(stage->backward);
}

class Fp8Rewriter {
 public:
  explicit Fp8Rewriter(Graph& graph) : graph_(graph) {}

  void rewrite() {
    choose_layers();
    for (Stage& stage : graph_.stages) {
      stage_maxima_ = graph_.add({stage.name + " maxima", Role::activation, DType::f32, 1, 0}).buffer;
      rewrite(stage.forward);
    }
    is_backward_ = true;
    for (auto stage = graph_.stages.rbegin(); stage != graph_.stages.rend(); ++stage) rewrite(stage->backward);
  }

 private:
  struct Fp8Matrix {
    Span elements, scale;
  };

  void choose_layers() {
    for (const Stage& stage : graph_.stages) {
      std::map<int32_t, int> weight_of;  // by the layer's output
      for (const Op& op : stage.forward) {
        if (const auto* route = std::get_if<op::Route<>>(&op)) weight_of.erase(route->logits.buffer);
        const auto* matmul = std::get_if<op::Matmul<>>(&op);
        if (matmul == nullptr || parameter_in(matmul->b) < 0) continue;
        const bool is_aligned = matmul->shape.n % kFp8Multiple == 0 && matmul->shape.k % kFp8Multiple == 0;
        if (is_aligned && graph_.parameter_at(matmul->b).use != Parameter::Use::adapter)
          weight_of[matmul->out.buffer] = parameter_in(matmul->b);
      }
      for (const auto& [out, parameter] : weight_of) chosen_.insert(parameter);
    }
  }

  int parameter_in(const Span& span) const { return graph_.storages[span.buffer].parameter; }

  void rewrite(std::vector<Op>& ops) {
    for (const Op& op : std::exchange(ops, {})) {
      const auto* matmul = std::get_if<op::Matmul<>>(&op);
      const auto* adding = std::get_if<op::MatmulAdd<>>(&op);
      if (matmul != nullptr && chosen_.contains(parameter_in(matmul->b))) {
        auto fp8 = with_fp8_inputs<op::Fp8Matmul<>>(*matmul, ops);
        fp8.bias = matmul->bias;
        fp8.addend = matmul->addend;
        fp8.out = matmul->out;
        ops.emplace_back(fp8);
      } else if (adding != nullptr && chosen_.contains(parameter_in(adding->sum))) {
        auto fp8 = with_fp8_inputs<op::Fp8MatmulAdd<>>(*adding, ops);
        fp8.sum = adding->sum;
        ops.emplace_back(fp8);
      } else {
        ops.push_back(op);
      }
    }
  }

  // Both matrices need k along their rows, so one that is stored the other way round is read from its transposed copy.
  template <class Fp8Op, class Plain>
  Fp8Op with_fp8_inputs(const Plain& plain, std::vector<Op>& ops) {
    const MatmulShape& shape = plain.shape;
    const Fp8Matrix a = in_fp8(plain.a, shape.a_transposed, ops);
    const Fp8Matrix b = in_fp8(plain.b, !shape.b_transposed, ops);
    return {{shape.m, shape.n, shape.k, false, true}, a.elements, b.elements, a.scale, b.scale};
  }

  // A tensor is quantized once, for its first reader.
  Fp8Matrix in_fp8(const Span& x, bool transposed, std::vector<Op>& ops) {
    const auto [entry, is_new] = quantized_.try_emplace(x.buffer);
    op::Quantize<>& quantize = entry->second;
    if (is_new) {
      quantize = quantize_op(x);
      ops.emplace_back(op::Maximum<>{quantize.shape, x, Span(quantize.x_maximum)});
      ops.emplace_back(quantize);
    }
    return {transposed ? quantize.transposed : quantize.out, quantize.scale};
  }

  op::Quantize<> quantize_op(const Span& x) {
    const Storage source = graph_.storages[x.buffer];
    const bool is_weight = source.role == Role::weight;
    const auto add = [&](const char* suffix, DType dtype, int64_t rows, int64_t columns) -> Span {
      return graph_.add({source.name + suffix, is_weight ? Role::fp8_weight : Role::activation, dtype, rows, columns});
    };
    // The forward pass has quantized all the weights and activations, so what is new after it is a gradient.
    const DType dtype = is_backward_ ? DType::e5m2 : DType::e4m3;
    return {.shape = {source.rows, source.columns},
            .x = x,
            .x_maximum = is_weight || is_backward_ ? add(".maximum", DType::f32, 1, 1) : next_stage_maximum(),
            .out = add(".fp8", dtype, source.rows, source.columns),
            .transposed = add(".fp8.transposed", dtype, source.columns, padded_for_fp8(source.rows)),
            .scale = add(".scale", DType::f32, 1, 1)};
  }

  // Recompute keeps the activations' maxima. In one tensor, they are one copy when the activations are offloaded.
  Span next_stage_maximum() {
    const int64_t bytes = size_of(DType::f32);
    return {stage_maxima_, DType::f32, bytes * graph_.storages[stage_maxima_].columns++, bytes};
  }

  Graph& graph_;
  std::set<int> chosen_;                         // the parameters of the layers that get FP8
  std::map<int32_t, op::Quantize<>> quantized_;  // by the storage that it reads
  int32_t stage_maxima_ = -1;
  bool is_backward_ = false;
};

}  // namespace

void use_fp8_matmuls(Graph& graph) {
  Fp8Rewriter(graph).rewrite();
  drop_unread_fp8_copies(graph);
}

void fuse_maxima(Graph& graph) {
  // A block's gradient is written by the stage after it, so the writer may be in an earlier list than the op::Maximum.
  std::vector<Span*> free_operand(graph.storages.size());  // of the op that writes each storage
  std::set<std::pair<int32_t, int64_t>> fused;
  for_each_op_list(graph, [&](std::vector<Op>& ops) {
    for (Op& op : ops) {
      const auto [tensor, maximum] = maximum_operands(op);
      if (maximum == nullptr || tensor.bytes != graph.storages[tensor.buffer].bytes()) continue;
      if (!*maximum) {
        free_operand[tensor.buffer] = maximum;
      } else if (Span* operand = std::exchange(free_operand[tensor.buffer], nullptr)) {
        *operand = *maximum;
        fused.emplace(maximum->buffer, maximum->offset);
      }
    }
  });
  if (fused.empty()) return;
  for_each_op_list(graph, [&](std::vector<Op>& ops) {
    std::erase_if(ops, [&](const Op& op) {
      const auto* alone = std::get_if<op::Maximum<>>(&op);
      return alone != nullptr && fused.contains({alone->maximum.buffer, alone->maximum.offset});
    });
  });
}

void drop_unread_fp8_copies(Graph& graph) {
  std::vector<bool> is_read(graph.storages.size());
  std::vector<op::Quantize<>*> all;
  const auto note = [&](const auto* matmul) {
    if (matmul != nullptr) is_read[matmul->a.buffer] = is_read[matmul->b.buffer] = true;
  };
  for_each_op_list(graph, [&](std::vector<Op>& ops) {
    for (Op& op : ops) {
      if (auto* quantize = std::get_if<op::Quantize<>>(&op)) all.push_back(quantize);
      note(std::get_if<op::Fp8Matmul<>>(&op));
      note(std::get_if<op::Fp8MatmulAdd<>>(&op));
    }
  });
  for (op::Quantize<>* quantize : all) {
    for (auto* copy : {&quantize->out, &quantize->transposed}) {
      if (*copy && !is_read[copy->buffer]) *copy = {};
    }
  }
}

MaximumOperands maximum_operands(Op& op) {
  return std::visit(
      [](auto& one) -> MaximumOperands {
        if constexpr (!requires { one.maximum; }) {
          return {};
        } else if constexpr (requires { one.out; }) {
          return {one.out, &one.maximum};
        } else if constexpr (requires { one.d_x; }) {
          return {one.d_x, &one.maximum};
        } else {
          return {one.x, &one.maximum};
        }
      },
      op);
}

bool quantizes_a_weight(const Op& op, const Graph& graph) {
  const auto reads_a_weight = [&](const auto* one) {
    return one != nullptr && graph.storages[one->x.buffer].role == Role::weight;
  };
  return reads_a_weight(std::get_if<op::Maximum<>>(&op)) || reads_a_weight(std::get_if<op::Quantize<>>(&op));
}

}  // namespace snug
