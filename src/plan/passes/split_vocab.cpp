#include "plan/passes/split_vocab.hpp"

#include <numeric>
#include <utility>

#include "base/error.hpp"
#include "base/units.hpp"
#include "graph/parameter_group.hpp"

namespace snug {
namespace {

class VocabSplitter {
 public:
  VocabSplitter(Graph& graph, const Rank& rank) : graph_(graph), rank_(rank) {}

  void split() {
    cut_table();
    for (Stage& stage : graph_.stages) {
      for (std::vector<Op>* ops : {&stage.forward, &stage.backward}) {
        ops_ = ops;
        for (const Op& op : std::exchange(*ops, {})) std::visit([&](const auto& one) { rewrite(one); }, op);
      }
    }
  }

 private:
  void cut_table() {
    table_ = graph_.head;
    const int64_t vocab = graph_.parameters[table_].shape[0];
    width_ = graph_.parameters[table_].shape[1];
    dtype_ = std::ranges::find(graph_.storages, table_, &Storage::parameter)->dtype;
    // Slices begin on aligned elements, as shards do.
    const int64_t grain = kMemberAlignment / std::gcd(kMemberAlignment, width_);
    const int64_t grains = ceil_div(vocab, grain);
    if (grains < rank_.count) {
      bad_input(
          "parallel.vocab: a vocab of {} at width {} divides among at most {} ranks, and there are {}. Set it to "
          "false.",
          vocab, width_, grains, rank_.count);
    }
    const auto first_row = [&](int of) { return std::min(vocab, rank_.share_start(grains, of) * grain); };
    int64_t most_rows = 0;
    for (int of = 0; of <= rank_.count; ++of) {
      graph_.parameters[table_].split.push_back(first_row(of) * width_);
      if (of > 0) most_rows = std::max(most_rows, first_row(of) - first_row(of - 1));
    }
    first_id_ = first_row(rank_.index);
    ids_ = first_row(rank_.index + 1) - first_id_;
    padded_ids_ = round_up(most_rows + 1, kVocabMultiple);  // the first padding row stands for every other rank's ids
    for (Storage& storage : graph_.storages) {
      if (storage.parameter == table_) storage.rows = padded_ids_;
    }
  }

  bool is_table(const Span& span) const { return graph_.storages[span.buffer].parameter == table_; }
  Span whole(const Span& span) const {
    return span ? Span{.buffer = span.buffer, .dtype = span.dtype, .bytes = graph_.storages[span.buffer].bytes()}
                : span;
  }
  void emit(const Op& op) { ops_->push_back(op); }

  Tensor add(const std::string& name, DType dtype, int64_t rows, int64_t columns) {
    return graph_.add({name, Role::activation, dtype, rows, columns});
  }

  // The rows of all ranks, the first rank's first.
  Tensor gather(const Span& part, int64_t columns) {
    const Tensor all = add(graph_.storages[part.buffer].name + " of all ranks", part.dtype,
                           rank_.count * part.elements() / columns, columns);
    emit(op::AllGather<>{part, all});
    return all;
  }

  Tensor gather_ids(const Span& ids) {
    const Tensor all = gather(ids, 1);
    const Tensor in_slice = add(graph_.storages[ids.buffer].name + " in this slice", DType::i32, all.rows, 1);
    emit(op::SliceIds<>{all.rows, static_cast<int32_t>(first_id_), static_cast<int32_t>(ids_), all, in_slice});
    return in_slice;
  }

  // Calls use(shape, first row, rows, is this rank's) for the tokens of the ranks below, of this one, and of those
  // above. Only a token's own rank adds its position.
  template <class Use>
  void for_each_run_of_ranks(const EmbeddingShape& own, const Use& use) const {
    const int64_t tokens = own.sequences * own.length;
    const bool has_padding_id = own.padding_id >= first_id_ && own.padding_id < first_id_ + ids_;
    const int64_t padding_id = has_padding_id ? own.padding_id - first_id_ : -1;
    const std::array bounds = {0, rank_.index, rank_.index + 1, rank_.count};
    for (size_t run = 0; run < 3; ++run) {
      const int64_t ranks = bounds[run + 1] - bounds[run];
      if (ranks > 0)
        use(EmbeddingShape{ranks * own.sequences, own.length, width_, padded_ids_, padding_id}, bounds[run] * tokens,
            ranks * tokens, run == 1);
    }
  }

  // Every other rank adds zeros to a token's row, so the sum rounds as the unsplit lookup does.
  void rewrite(const op::Embedding<>& o) {
    if (!is_table(o.token_table)) return emit(o);
    const Tensor ids = embedded_ids_ = gather_ids(o.tokens);
    const Tensor rows = add("embeddings from this slice", dtype_, ids.rows, width_);
    for_each_run_of_ranks(o.shape, [&](const EmbeddingShape& shape, int64_t first, int64_t count, bool is_own) {
      emit(op::Embedding<>{shape, ids.row_range(first, count), is_own ? Span(o.first_visible) : Span{},
                           whole(o.token_table), is_own ? Span(o.position_table) : Span{},
                           rows.row_range(first, count)});
    });
    emit(op::ReduceScatter<>{rows, o.out});
  }

  void rewrite(const op::EmbeddingBackward<>& o) {
    if (!is_table(o.d_token_table)) return emit(o);
    const Tensor d_rows = gather(o.d_out, width_);
    const Tensor d_table{whole(o.d_token_table), padded_ids_, width_};
    for_each_run_of_ranks(o.shape, [&](const EmbeddingShape& shape, int64_t first, int64_t count, bool is_own) {
      emit(op::EmbeddingBackward<>{shape, embedded_ids_.row_range(first, count),
                                   is_own ? Span(o.first_visible) : Span{}, d_rows.row_range(first, count), d_table,
                                   is_own ? Span(o.d_position_table) : Span{}});
    });
    emit(op::Fill<>{std::byte{0}, d_table.row_range(ids_, 1)});
  }

  // Every rank keeps the op, so that all fetch the rows at the same points.
  void rewrite(op::PutRows<> o) {
    if (!is_table(o.table)) return emit(o);
    for (int32_t& id : std::span(o.list.ids, o.list.count)) {
      id = id >= first_id_ && id < first_id_ + ids_ ? static_cast<int32_t>(id - first_id_) : kNoTarget;
    }
    o.table = whole(o.table);
    emit(o);
  }

  void rewrite(const op::VocabStatistics<>& o) {
    if (!is_table(o.weight)) return emit(o);
    const int64_t rows = rank_.count * o.shape.rows;
    chunk_ = {.shape = {rows, width_, ids_, padded_ids_, o.shape.kernel, o.shape.target_share, o.shape.soft_cap},
              .hidden = gather(o.hidden, width_),
              .targets = gather_ids(o.targets),
              .logits = add("logits of this slice", dtype_, rows, padded_ids_),
              .log_sum_exp = add("log_sum_exp", DType::f32, rows, 1),
              .target_logit = add("target_logit", DType::f32, rows, 1)};
    const Tensor own = add("vocab statistics", DType::f32, 2, rows);
    emit(op::VocabStatistics<>{chunk_.shape, chunk_.hidden, whole(o.weight), chunk_.targets, chunk_.logits,
                               own.row_range(0, 1), own.row_range(1, 1)});
    const Tensor parts = gather(own, rows);
    emit(op::VocabMerge<>{rows, rank_.count, parts, chunk_.log_sum_exp, chunk_.target_logit});
    // With the op's own results in their places, the ops of any loss can read them unchanged.
    const int64_t first = rank_.index * o.shape.rows;
    emit(op::Copy<>{chunk_.log_sum_exp.row_range(first, o.shape.rows), o.log_sum_exp});
    emit(op::Copy<>{chunk_.target_logit.row_range(first, o.shape.rows), o.target_logit});
  }

  void rewrite(const op::VocabGradients<>& o) {
    // The rows that LoRA trains are whole on every rank, and take the gradient of its own tokens.
    if (!is_table(o.weight)) return emit(o);
    const Tensor row_weights = o.row_weights ? gather(o.row_weights, 1) : Tensor{};
    // In fp32: shares in bf16 would be rounded once for each rank.
    const Tensor share = add("hidden gradient from this slice", DType::f32, chunk_.shape.rows, width_);
    emit(op::VocabGradients<>{chunk_.shape,
                              chunk_.hidden,
                              whole(o.weight),
                              chunk_.targets,
                              chunk_.log_sum_exp,
                              o.scalars,
                              chunk_.logits,
                              share,
                              whole(o.d_weight),
                              {},
                              row_weights});
    if (dtype_ == DType::f32) return emit(op::ReduceScatter<>{share, o.d_hidden});
    const Tensor sum = add("hidden gradient", DType::f32, o.shape.rows, width_);
    emit(op::ReduceScatter<>{share, sum});
    emit(op::Convert<>{sum.elements(), sum, o.d_hidden});
  }

  // In generation all ranks have the same token, and each needs all of its logits.
  template <class Product>
  void gather_logits(Product of_slice) {
    const Span logits = std::exchange(of_slice.out, add("logits of this slice", dtype_, 1, padded_ids_));
    emit(of_slice);
    const Tensor all = gather(of_slice.out, padded_ids_);
    const std::vector<int64_t>& bounds = graph_.parameters[table_].split;
    for (int of = 0; of < rank_.count; ++of) {
      const int64_t first = bounds[of] / width_, count = bounds[of + 1] / width_ - first;
      emit(op::Copy<>{all.slice(of * padded_ids_, count), logits.slice(first, count)});
    }
  }

  void rewrite(op::Matmul<> o) {
    if (!is_table(o.b)) return emit(o);
    o.shape.n = padded_ids_;
    o.b = whole(o.b);
    gather_logits(o);
  }

  void rewrite(op::MatVec<> o) {
    if (!is_table(o.weight)) return emit(o);
    o.shape.rows = padded_ids_;
    o.weight = whole(o.weight);
    gather_logits(o);
  }

  template <class Other>
  void rewrite(const Other& op) {
    emit(op);
  }

  // The chunk of the loss that is being rewritten, with the rows of all ranks.
  struct Chunk {
    VocabShape shape;
    Tensor hidden, targets, logits, log_sum_exp, target_logit;
  };

  Graph& graph_;
  Rank rank_;
  std::vector<Op>* ops_ = nullptr;
  int table_ = -1;  // its parameter
  DType dtype_ = DType::f32;
  int64_t width_ = 0;
  int64_t first_id_ = 0, ids_ = 0, padded_ids_ = 0;  // this rank's slice
  Tensor embedded_ids_;
  Chunk chunk_{};
};

}  // namespace

Graph graph_for_rank(const Request& request, int64_t sequences, int64_t vocab_rows, Mode mode) {
  Graph graph = request.record(mode, sequences, vocab_rows);
  if (request.split_vocab && request.rank.has_collectives) VocabSplitter(graph, request.rank).split();
  return graph;
}

}  // namespace snug
