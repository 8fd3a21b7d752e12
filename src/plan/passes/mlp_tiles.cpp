#include "plan/passes/mlp_tiles.hpp"

#include <map>
#include <optional>
#include <span>
#include <utility>

#include "base/units.hpp"

namespace snug {
namespace {

constexpr int64_t kRowMultiple = 128;  // so that a tile of any width starts on 256 bytes

// A tile's rows are in proportion to the sequences, as the search assumes of all sizes.
int64_t rows_of_a_sequence(int64_t tiles, int64_t length) { return round_up(ceil_div(length, tiles), kRowMultiple); }

// The size of an op that grows with the tokens, and the operands that have a row for each.
struct RowWise {
  int64_t* size;
  std::vector<Span*> operands;
};
using IfRowWise = std::optional<RowWise>;

IfRowWise only_if(bool holds, RowWise rows) { return holds ? IfRowWise(std::move(rows)) : std::nullopt; }

template <class Other>
IfRowWise row_wise(Other&) {
  return std::nullopt;
}

IfRowWise row_wise(op::Add<>& o) { return RowWise{&o.count, {&o.x, &o.y, &o.out}}; }
IfRowWise row_wise(op::ColumnSum<>& o) { return RowWise{&o.shape.rows, {&o.x}}; }
IfRowWise row_wise(op::AdapterBackward<>& o) { return RowWise{&o.shape.rows, {&o.d_out, &o.low, &o.d_low}}; }
IfRowWise row_wise(op::MatmulGelu<>& o) { return RowWise{&o.shape.m, {&o.a, &o.addend, &o.inner, &o.out}}; }
IfRowWise row_wise(op::MatmulGeluBackward<>& o) { return RowWise{&o.shape.m, {&o.a, &o.addend, &o.inner, &o.d_inner}}; }
IfRowWise row_wise(op::MatmulLowRank<>& o) { return RowWise{&o.shape.m, {&o.a, &o.low_a, &o.residual, &o.out}}; }
IfRowWise row_wise(op::MatmulSwiGlu<>& o) { return RowWise{&o.shape.m, {&o.a, &o.low_a, &o.inner, &o.out}}; }
IfRowWise row_wise(op::MatmulSwiGluBackward<>& o) {
  return RowWise{&o.shape.m, {&o.a, &o.low_a, &o.inner, &o.d_inner}};
}

IfRowWise row_wise(op::Matmul<>& o) { return only_if(!o.shape.a_transposed, {&o.shape.m, {&o.a, &o.addend, &o.out}}); }

IfRowWise row_wise(op::MatmulAdd<>& o) {
  return only_if(o.shape.a_transposed && !o.shape.b_transposed, {&o.shape.k, {&o.a, &o.b}});
}

IfRowWise row_wise(op::Gelu<>& o) { return only_if(!o.maximum, {&o.count, {&o.x, &o.out}}); }
IfRowWise row_wise(op::GeluBackward<>& o) { return only_if(!o.maximum, {&o.count, {&o.d_out, &o.x, &o.d_x}}); }
IfRowWise row_wise(op::SwiGlu<>& o) { return only_if(!o.maximum && !o.scales, {&o.shape.rows, {&o.x, &o.out}}); }

IfRowWise row_wise(op::SwiGluBackward<>& o) {
  return only_if(!o.maximum && !o.scales, {&o.shape.rows, {&o.d_out, &o.x, &o.d_x}});
}

IfRowWise row_wise(op::Norm<>& o) {
  return only_if(!o.maximum, {&o.shape.rows, {&o.x, &o.residual, &o.sum, &o.out, &o.statistics}});
}

IfRowWise row_wise(op::NormBackward<>& o) {
  return only_if(!o.maximum, {&o.shape.rows, {&o.d_out, &o.d_residual, &o.x, &o.statistics, &o.d_x}});
}

IfRowWise rows_of(Op& op) {
  IfRowWise rows = std::visit([](auto& one) { return row_wise(one); }, op);
  if (rows) std::erase_if(rows->operands, [](const Span* span) { return !*span; });
  return rows;
}

template <class... Ops>
bool is_one_of(const Op& op) {
  return (std::holds_alternative<Ops>(op) || ...);
}

// These lay out weights for the ops that follow, and run once for all tiles.
bool prepares_weights(const Op& op) { return is_one_of<op::Dequantize<>, op::BlockDiagonal<>, op::Fill<>>(op); }

bool is_activation_function(const Op& op) {
  return is_one_of<op::Gelu<>, op::GeluBackward<>, op::SwiGlu<>, op::SwiGluBackward<>, op::MatmulGelu<>,
                   op::MatmulGeluBackward<>, op::MatmulSwiGlu<>, op::MatmulSwiGluBackward<>>(op);
}

// Calls use(run, is_tiled) for consecutive runs that cover the ops.
template <class Use>
void for_each_run_of(std::vector<Op>& ops, const Use& use) {
  const auto ends_a_run = [](Op& op) { return !rows_of(op) && !prepares_weights(op); };
  for (auto begin = ops.begin(); begin != ops.end();) {
    const auto end = std::max(std::find_if(begin, ops.end(), ends_a_run), begin + 1);
    use(std::span<const Op>(begin, end), !ends_a_run(*begin) && std::any_of(begin, end, is_activation_function));
    begin = end;
  }
}

class Tiler {
 public:
  Tiler(Graph& graph, int64_t tokens, int64_t tile_rows)
      : graph_(graph), tokens_(tokens), tile_rows_(tile_rows), stays_whole_(graph.storages.size()) {}

  void find_whole_storages(std::vector<Op>& ops) {
    for_each_run_of(ops, [&](std::span<const Op> run, bool is_tiled) {
      for (const Op& op : is_tiled ? std::span<const Op>() : run) {
        for (const auto& operand : operands(op)) stays_whole_[operand.span().buffer] = true;
      }
    });
  }

  void rewrite(std::vector<Op>& ops) {
    std::vector<Op> tiled;
    for_each_run_of(ops, [&](std::span<const Op> run, bool is_tiled) {
      if (!is_tiled) tiled.insert(tiled.end(), run.begin(), run.end());
      for (int64_t first = 0; is_tiled && first < tokens_; first += tile_rows_)
        append_tile(run, {first, std::min(tile_rows_, tokens_ - first)}, tiled);
    });
    ops = std::move(tiled);
  }

 private:
  void append_tile(std::span<const Op> run, const Range& rows, std::vector<Op>& ops) {
    for (Op op : run) {
      const IfRowWise by_row = rows_of(op);
      if (by_row) {
        *by_row->size = *by_row->size / tokens_ * rows.count;
        for (Span* span : by_row->operands) *span = tile_of(*span, rows);
      }
      if (by_row || rows.first == 0) ops.push_back(op);
    }
  }

  Span tile_of(const Span& whole, const Range& rows) {
    const int64_t row_bytes = whole.bytes / tokens_;
    if (stays_whole_[whole.buffer]) return whole.part(rows.first * row_bytes, rows.count * row_bytes);
    Span& tile = tiles_[{whole.buffer, rows.first}];
    if (!tile) {
      Storage storage = graph_.storages[whole.buffer];
      storage.name += " (tile " + std::to_string(rows.first / tile_rows_) + ")";
      storage.rows = rows.count;
      tile = graph_.add(std::move(storage));
    }
    return tile;
  }

  Graph& graph_;
  int64_t tokens_, tile_rows_;
  std::vector<bool> stays_whole_;                      // of each storage: whether an op that is not tiled uses it
  std::map<std::pair<int32_t, int64_t>, Span> tiles_;  // of the others, by storage and first row
};

}  // namespace

int64_t count_mlp_tiles(int64_t tiles, int64_t length) { return ceil_div(length, rows_of_a_sequence(tiles, length)); }

Graph with_mlp_tiles(Graph graph, int64_t tiles, int64_t length) {
  if (count_mlp_tiles(tiles, length) == 1) return graph;
  const int64_t tokens = std::ranges::find(graph.storages, kTokens, &Storage::name)->rows;
  Tiler tiler(graph, tokens, tokens / length * rows_of_a_sequence(tiles, length));
  for (const auto pass : {&Tiler::find_whole_storages, &Tiler::rewrite}) {
    for (Stage& stage : graph.stages) {
      (tiler.*pass)(stage.forward);
      (tiler.*pass)(stage.backward);
    }
  }
  return graph;
}

}  // namespace snug
