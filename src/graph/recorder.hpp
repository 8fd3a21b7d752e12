// What layers record their ops on.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/batch.hpp"
#include "graph/graph.hpp"

namespace snug {

// Token ids, keyed by the name of their table's layer, such as lm_head. No list is empty.
using TokenRows = std::map<std::string, std::vector<int32_t>>;

// With a rank above 0, the model's own parameters are frozen, and linear layers get adapters.
struct Lora {
  int64_t rank = 0;
  float scale = 1;               // of an adapter's result
  std::set<std::string> layers;  // the full names of the layers to adapt; if empty, all that can be
  TokenRows tokens;              // rows of the frozen tables that are trained too

  bool adapts(const std::string& layer) const { return rank > 0 && (layers.empty() || layers.contains(layer)); }
};

struct RecordSettings {
  DType dtype = DType::f32;  // of weights and activations
  int64_t sequences = 1;
  int64_t length = 1;
  int64_t vocab_rows = 2048;  // in a chunk of the loss
  bool packed = false;        // a sequence may hold several rows, which must not see each other
  float target_share = 1;     // as in VocabShape
  Lora lora;
  Mode mode = Mode::training;
  int64_t cache_length = 0;        // in generation: the tokens that the KV cache holds
  bool fp8 = false;                // for the matmuls of the linear layers
  std::optional<Nf4Settings> nf4;  // for the matrices of the blocks, which it freezes
  bool bf16_matrices = false;      // in generation on the CPU; see keep_matrices_in_bf16
};

// Each of several joined parameters starts on a multiple of this many elements.
inline constexpr int64_t kJoinMultiple = 8;

struct Weight {
  Tensor value;
  Tensor gradient;  // empty if it is frozen
};

class Recorder {
 public:
  explicit Recorder(const RecordSettings& settings);
  const RecordSettings& settings() const { return settings_; }

  bool trains() const { return settings_.mode == Mode::training; }
  bool generates() const { return is_generation(settings_.mode); }

  // The batch's array of that name, with a value for each token of the micro-batch. The first call declares it.
  Tensor input(const std::string& name, int32_t padding = 0);
  Tensor tokens() const { return inputs_.at(kTokens); }
  // Empty where it would be all zeros.
  Tensor first_visible() const { return settings_.packed || generates() ? inputs_.at(kFirstVisible) : Tensor{}; }
  Tensor scalars() const { return scalars_; }
  Tensor totals() const { return totals_; }

  Tensor tensor(std::string name, Role role, DType dtype, int64_t rows, int64_t columns);
  Tensor activation(std::string name, int64_t rows, int64_t columns);
  Weight parameter(Parameter parameter);
  // Several parameters in one tensor, for one matmul: matrices of one width stacked, or vectors end to end.
  Weight joined(const std::string& name, std::vector<Parameter> parts);
  // The same for matrices that the settings may put into NF4. Their tensor is then [out, in], even if they are not.
  Weight quantizable(const std::string& name, std::vector<Parameter> parts);
  bool is_nf4(const Weight& weight) const { return graph_.parameter_at(weight.value).nf4.has_value(); }

  void mark_head(const Weight& table) { graph_.head = graph_.storages[table.value.buffer].parameter; }

  void begin_stage(std::string name);
  void record(const Op& op);

  // `backward` records the layer's backward ops. In training, finish() calls these, the last one first.
  void on_backward(std::function<void()> backward);

  // The gradient that has reached `x` so far; empty if none has.
  Tensor gradient(const Tensor& x) const;
  // A new gradient tensor for `x`. The op that writes it must add in the previous one, so call gradient(x) first.
  Tensor replace_gradient(const Tensor& x);
  // For ops that cannot accumulate: sets the first gradient to reach `x`, to a new tensor or to an existing one.
  Tensor first_gradient(const Tensor& x);
  void first_gradient(const Tensor& x, const Tensor& gradient);

  Graph finish();

 private:
  RecordSettings settings_;
  Graph graph_;
  std::map<std::string, Tensor> inputs_;
  Tensor scalars_, totals_;
  std::vector<std::pair<size_t, std::function<void()>>> tape_;  // with the stage of each
  std::map<int32_t, Tensor> gradients_;
  std::vector<Op>* ops_ = nullptr;
};

// A recorder and a dotted name, such as transformer.h.3.attn.
class Scope {
 public:
  explicit Scope(Recorder& recorder, std::string name = "") : recorder_(&recorder), name_(std::move(name)) {}
  Scope operator/(std::string_view child) const { return Scope(*recorder_, name(child)); }

  Recorder& recorder() const { return *recorder_; }
  const std::string& name() const { return name_; }
  std::string name(std::string_view child) const {
    return name_.empty() ? std::string(child) : name_ + "." + std::string(child);
  }

 private:
  Recorder* recorder_;
  std::string name_;
};

}  // namespace snug
