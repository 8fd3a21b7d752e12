// A vocab in slices. One device plays every rank, and each op takes a range of rows that starts on an odd one.
#include <cmath>

#include "tests/ops/op_case.hpp"

namespace snug::test {
namespace {

constexpr double kExact = 1e-9;

Tensor scratch(Recorder& r, const std::string& name, DType dtype, int64_t rows, int64_t columns = 1) {
  return r.tensor(name, Role::scratch, dtype, rows, columns);
}

// Calls use(first, count) for rows [0, cut) and [cut, rows).
template <class Use>
void in_two_ranges(int64_t cut, int64_t rows, const Use& use) {
  use(0, cut);
  use(cut, rows - cut);
}

Tensor ids_in_slice(Recorder& r, const Tensor& ids, int32_t first, int32_t count) {
  const Tensor out = scratch(r, "ids in the slice", DType::i32, ids.rows);
  r.record(op::SliceIds<>{ids.rows, first, count, ids, out});
  return out;
}

OpCase slice_ids_case(const std::string& name, int32_t first, int32_t count) {
  const auto record = [=](Case& t) {
    t.use_vocab(12);
    ids_in_slice(t.recorder(), t.recorder().input(kTargets).row_range(1, 299), first, count);
  };
  return {"slice_ids_" + name, {.length = 300}, record, kExact, kExact};
}

OpCase merge_case(const std::string& name, int64_t rows, int64_t slices, Init init) {
  const auto record = [=](Case& t) {
    Recorder& r = t.recorder();
    const Tensor parts = t.given("parts", DType::f32, t.random(slices * 2 * rows, init));
    r.record(op::VocabMerge<>{rows, slices, parts, scratch(r, "log_sum_exp", DType::f32, rows),
                              scratch(r, "target_logit", DType::f32, rows)});
  };
  return {"vocab_merge_" + name, {}, record, 1e-6, 1e-6};
}

OpCase convert_case(const std::string& name, int64_t cut, int64_t count, DType from = DType::f32,
                    DType to = DType::bf16) {
  const auto record = [=](Case& t) {
    Recorder& r = t.recorder();
    std::vector<double> values = t.random(count, normal(1));
    for (double& value : values) value = static_cast<float>(value * (from == DType::f32 ? 1.37 : 1));
    const Tensor x = t.given("x", from, values), converted = scratch(r, "converted", to, count);
    in_two_ranges(cut, count, [&](int64_t first, int64_t size) {
      r.record(op::Convert<>{size, x.row_range(first, size), converted.row_range(first, size)});
    });
  };
  return {"convert_" + name, {}, record};
}

// Most tokens are in other slices, and so name the first padding row.
OpCase embedding_case(int64_t width) {
  constexpr int64_t kSequences = 3, kLength = 21;
  const auto record = [=](Case& t) {
    Recorder& r = t.recorder();
    t.use_vocab(40);
    const Weight table = vocab_table(t.scope(), 13, width, normal(1)).weight;
    const Tensor ids = ids_in_slice(r, r.tokens(), 5, 13);
    const Tensor out = r.activation("out", ids.rows, width);
    const auto for_each_run = [=](const auto& use) {
      in_two_ranges(kLength, ids.rows, [&](int64_t first, int64_t rows) {
        use(EmbeddingShape{rows / kLength, kLength, width, table.value.rows}, first, rows);
      });
    };
    for_each_run([&](const EmbeddingShape& shape, int64_t first, int64_t rows) {
      r.record(op::Embedding<>{shape, ids.row_range(first, rows), {}, table.value, {}, out.row_range(first, rows)});
    });
    r.on_backward([=, &r] {
      for_each_run([&](const EmbeddingShape& shape, int64_t first, int64_t rows) {
        r.record(op::EmbeddingBackward<>{
            shape, ids.row_range(first, rows), {}, r.gradient(out).row_range(first, rows), table.gradient});
      });
    });
    t.output(out);
  };
  return {"split_embedding_width_" + std::to_string(width), {.sequences = kSequences, .length = kLength}, record};
}

struct Slice {
  VocabTable table;
  Tensor targets;
  Tensor hidden;  // its own, so that no op has to sum the slices' gradients
};

void record_loss(Recorder& r, const std::vector<Slice>& slices, int64_t first, int64_t rows) {
  const Tensor parts = scratch(r, "parts", DType::f32, 2 * std::ssize(slices), rows);
  const Tensor log_sum_exp = scratch(r, "log_sum_exp", DType::f32, rows);
  const Tensor target_logit = scratch(r, "target_logit", DType::f32, rows);
  std::vector<op::VocabGradients<>> gradients;
  for (int64_t i = 0; i < std::ssize(slices); ++i) {
    const Weight& weight = slices[i].table.weight;
    const Tensor hidden = slices[i].hidden.row_range(first, rows), targets = slices[i].targets.row_range(first, rows);
    const VocabShape shape{rows,
                           hidden.columns,
                           slices[i].table.vocab,
                           weight.value.rows,
                           {},
                           r.settings().target_share,
                           slices[i].table.soft_cap};
    const Tensor logits = scratch(r, "logits", r.settings().dtype, rows, shape.padded_vocab);
    r.record(op::VocabStatistics<>{shape, hidden, weight.value, targets, logits, parts.row_range(2 * i, 1),
                                   parts.row_range(2 * i + 1, 1)});
    gradients.push_back({shape, hidden, weight.value, targets, log_sum_exp, r.scalars(), logits,
                         r.gradient(slices[i].hidden).row_range(first, rows), weight.gradient});
  }
  r.record(op::VocabMerge<>{rows, std::ssize(slices), parts, log_sum_exp, target_logit});
  in_two_ranges(1, rows, [&](int64_t from, int64_t count) {
    r.record(op::LossSum<>{count, r.input(kTargets).row_range(first + from, count), log_sum_exp.row_range(from, count),
                           target_logit.row_range(from, count), r.totals()});
  });
  for (const op::VocabGradients<>& one : gradients) r.record(one);
}

OpCase loss_case(const std::string& name, int64_t width, const std::vector<int32_t>& sizes, float soft_cap = 0) {
  constexpr int64_t kRows = 58;
  const auto record = [=](Case& t) {
    Recorder& r = t.recorder();
    const Init init = normal(1.5f / std::sqrt(static_cast<float>(width)));
    std::vector<Slice> slices;
    int32_t vocab = 0;
    for (const int32_t size : sizes) {
      slices.push_back({vocab_table(t.scope("slice" + std::to_string(slices.size())), size, width, init),
                        ids_in_slice(r, r.input(kTargets), vocab, size), t.input(width)});
      slices.back().table.soft_cap = soft_cap;
      vocab += size;
    }
    t.use_vocab(vocab);
    r.on_backward([=, &r] {
      for (const Slice& slice : slices) r.first_gradient(slice.hidden);
      in_two_ranges(21, kRows, [&](int64_t first, int64_t rows) { record_loss(r, slices, first, rows); });
    });
  };
  return {"split_loss_" + name, {.length = kRows}, record};
}

}  // namespace

std::vector<OpCase> split_vocab_cases() {
  std::vector<OpCase> cases = {
      slice_ids_case("first", 0, 4),
      slice_ids_case("one_id", 6, 1),
      slice_ids_case("last", 7, 5),

      merge_case("one_slice", 1, 1, normal(1)),
      merge_case("far_below_zero", 257, 3, {-200, 2}),
      merge_case("far_apart", 63, 64, normal(100)),

      convert_case("packs_and_a_tail", 4, 9003),
      convert_case("odd_start", 37, 2100),
      convert_case("half_a_pack_in", 2, 11),
      convert_case("bf16_to_fp32", 37, 2100, DType::bf16, DType::f32),
      convert_case("bf16_to_bf16", 4, 2101, DType::bf16, DType::bf16),
      convert_case("fp32_to_fp32", 4, 2101, DType::f32, DType::f32),

      embedding_case(37),
      embedding_case(12),
      embedding_case(40),
  };
  // A slice of 128 has no padding, so another slice's target lies past its logits.
  cases.push_back(loss_case("uneven", 40, {130, 1, 128}));
  cases.push_back(skipping(cases.back()));
  cases.push_back(loss_case("width_37", 37, {9, 7}));
  cases.push_back(loss_case("one_id_each", 12, {1, 1, 1}));
  cases.push_back(loss_case("capped", 24, {9, 7}, 2));
  return cases;
}

}  // namespace snug::test
