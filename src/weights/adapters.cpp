#include "weights/adapters.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/json.hpp"
#include "graph/layers.hpp"
#include "job/lora.hpp"
#include "kernels/cpu/threads.hpp"
#include "runtime/host.hpp"

namespace snug {
namespace {

constexpr std::string_view kPeftPrefix = "base_model.model.";

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

// peft takes a layer's whole name, or its last part for all layers that end in it. An expert's layer may end like a
// dense layer, and so may a vision tower's. Then the whole name is needed.
std::set<std::string> target_modules(const Model& model, const std::vector<Parameter>& parameters) {
  std::set<std::string> adapted = adapted_layers(parameters);
  if (model.is_wrapped()) return adapted;
  std::set<std::string> spared_ends, targets;
  for (const Parameter& parameter : parameters) {
    if (const std::string layer = parameter.layer(); !adapted.contains(layer)) spared_ends.emplace(last_part(layer));
  }
  for (const std::string& layer : adapted) {
    const std::string end(last_part(layer));
    targets.insert(spared_ends.contains(end) ? layer : end);
  }
  return targets;
}

std::vector<float> read_matrix(const StoredTensor& stored, bool transposed) {
  std::vector<float> values(stored.elements);
  stored.read(0, values);
  if (!transposed) return values;
  const int64_t rows = stored.shape[0];
  const int64_t columns = stored.shape[1];
  std::vector<float> flipped(values.size());
  for (int64_t at = 0; at < stored.elements; ++at) flipped[at % columns * rows + at / columns] = values[at];
  return flipped;
}

// Calls visit(row, column, values) for each row that `values` reach, which are a matrix's elements from `first` on.
template <class Visit>
void for_each_row(int64_t columns, int64_t first, std::span<float> values, const Visit& visit) {
  while (!values.empty()) {
    const int64_t count = std::min(columns - first % columns, std::ssize(values));
    visit(first / columns, first % columns, values.first(count));
    first += count;
    values = values.subspan(count);
  }
}

class StoredAdapters {
 public:
  explicit StoredAdapters(const fs::path& folder) : config_(read_adapter_config(folder)), file_(folder / kAdapterFile) {
    if (!is_there(file_)) {
      bad_input("{} has no {}, and snug reads no pickle. Load the adapters with `peft`, and call save_pretrained().",
                folder.string(), kAdapterFile);
    }
    tensors_ = open_safetensors(file_);
  }

  const AdapterConfig& config() const { return config_; }
  const StoredTensors& tensors() const { return tensors_; }

  // Null if it is not there.
  const StoredTensor* find(const std::string& name) const {
    auto found = tensors_.find(std::string(kPeftPrefix) + name);
    // Adapters may have been trained on a wrapper's language model alone, which AutoModelForCausalLM can load.
    if (constexpr std::string_view kWrapped = "model.language_model.";
        found == tensors_.end() && name.starts_with(kWrapped))
      found = tensors_.find(fmt::format("{}model.{}", kPeftPrefix, name.substr(kWrapped.size())));
    return found == tensors_.end() ? nullptr : &found->second;
  }

  const StoredTensor& require(const std::string& name, const std::vector<int64_t>& shape) const {
    const StoredTensor* tensor = find(name);
    if (tensor != nullptr && tensor->shape == shape) return *tensor;
    bad_input("{} has no {}{} of the shape [{}], which {} and the model call for. Are they from the same model?",
              file_.string(), kPeftPrefix, name, fmt::join(shape, ", "), kAdapterConfigFile);
  }

  // `values` are a weight's elements from `first` on. Overwrites those that lie in trained token rows.
  void put_token_rows(const Parameter& weight, int64_t first, std::span<float> values) const {
    const std::string layer = weight.layer();
    const StoredTensor* rows = find(fmt::format("{}.{}", layer, kTokenRows));
    const auto entry = std::find_if(config_.tokens.begin(), config_.tokens.end(),
                                    [&](const auto& table) { return layer.ends_with(table.first); });
    if (rows == nullptr || entry == config_.tokens.end()) return;
    const std::vector<int32_t>& ids = entry->second;
    const int64_t width = weight.shape.back();
    for_each_row(width, first, values, [&](int64_t id, int64_t column, std::span<float> row) {
      const auto found = std::find(ids.begin(), ids.end(), id);
      if (found != ids.end()) rows->read((found - ids.begin()) * width + column, row);
    });
  }

 private:
  AdapterConfig config_;
  fs::path file_;
  StoredTensors tensors_;
};

class Merger {
 public:
  Merger(WeightSource base, const fs::path& folder) : base_(std::move(base)), stored_(folder) {}

  void operator()(const Parameter& parameter, int64_t first, std::span<float> values) {
    base_(parameter, first, values);
    stored_.put_token_rows(parameter, first, values);
    if (parameter.name != loaded_) load_factors(parameter);
    if (left_.empty()) return;
    cpu::for_each_share(cpu::split_elements(threads_, std::ssize(values)), [&](cpu::Share share) {
      add_low_rank_update(parameter.shape[1], first + share.begin, values.subspan(share.begin, share.size()));
    });
  }

 private:
  void load_factors(const Parameter& weight) {
    loaded_ = weight.name;
    left_.clear();
    const std::string layer = weight.layer() + ".";
    if (weight.shape.size() != 2 || stored_.find(layer + std::string(kAdapterA)) == nullptr) return;
    const bool flipped = weight.inputs_first;
    const StoredTensor& a = stored_.require(layer + std::string(kAdapterA), {rank_, weight.shape[flipped ? 0 : 1]});
    const StoredTensor& b = stored_.require(layer + std::string(kAdapterB), {weight.shape[flipped ? 1 : 0], rank_});
    left_ = read_matrix(flipped ? a : b, flipped);
    right_ = read_matrix(flipped ? b : a, flipped);
  }

  // B * A is summed on its own first: the weight is much larger than each term, and would round it away.
  void add_low_rank_update(int64_t columns, int64_t first, std::span<float> values) const {
    std::vector<float> sums;
    for_each_row(columns, first, values, [&](int64_t row, int64_t column, std::span<float> part) {
      sums.assign(part.size(), 0.0f);
      for (int64_t term = 0; term < rank_; ++term) {
        const float factor = left_[row * rank_ + term];
        const float* right = &right_[term * columns + column];
        for (size_t i = 0; i < sums.size(); ++i) sums[i] += factor * right[i];
      }
      for (size_t i = 0; i < sums.size(); ++i) part[i] += scale_ * sums[i];
    });
  }

  WeightSource base_;
  StoredAdapters stored_;
  int64_t rank_ = stored_.config().rank;
  float scale_ = stored_.config().scale();
  int threads_ = host_threads();
  std::string loaded_;               // the weight that gains left_ * right_, unless those are empty
  std::vector<float> left_, right_;  // [its rows, rank] and [rank, its columns]
};

WeightSource::Find stored_in(const WeightSource& base) {
  return [base](const Parameter& parameter) { return base.stored(parameter); };
}

}  // namespace

ModelState::Tensors adapter_tensors(const ModelState& state) {
  ModelState::Tensors tensors = state.trained();
  for (ModelState::Tensor& tensor : tensors) tensor.about.name.insert(0, kPeftPrefix);
  return tensors;
}

std::string adapter_config(const Job& job, const BaseModel& base) {
  const std::vector<Parameter> parameters = job.record(DType::f32, 1).parameters;
  const ModelConfig& model = job.config.model;
  Json config = {
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", base.name},
      {"revision", base.commit.empty() ? Json() : Json(base.commit)},
      {"r", model.lora_rank},
      {"lora_alpha", model.lora_alpha ? Json(*model.lora_alpha) : Json(model.lora_rank)},
      {"lora_dropout", 0.0},
      {"bias", "none"},
      {"fan_in_fan_out", std::any_of(parameters.begin(), parameters.end(), std::mem_fn(&Parameter::inputs_first))},
      {"target_modules", target_modules(*job.model, parameters)},
      {"inference_mode", true}};
  if (job.start_adapters && job.start_adapters->uses_rslora) config["use_rslora"] = true;
  for (const auto& [table, ids] : job.lora.tokens)
    config["trainable_token_indices"][std::string(last_part(table))] = ids;
  return config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

uint64_t check_adapters(const Model& model, const fs::path& folder) {
  const StoredAdapters stored(folder);
  const Lora lora = lora_of(stored.config(), model);
  StoredTensors unused = stored.tensors();
  uint64_t value = fingerprint(&lora.scale, sizeof lora.scale);
  for (const Parameter& adapter : parameters_of(model, lora)) {
    if (adapter.use != Parameter::Use::adapter) continue;
    const StoredTensor& tensor = stored.require(adapter.name, adapter.shape);
    const std::vector<float> values = read_matrix(tensor, false);
    if (!std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); })) {
      bad_input("{}: {} is not finite. The file is damaged, or comes from a run that diverged.",
                tensor.file->path().string(), tensor.name);
    }
    value = fingerprint(values.data(), std::ssize(values) * size_of(DType::f32), value);
    value = fingerprint(adapter.tokens.data(), std::ssize(adapter.tokens) * size_of(DType::i32), value);
    unused.erase(tensor.name);
  }
  if (unused.empty()) return value;
  bad_input(
      "{} holds {}{}, which snug has no place for: it adapts the linear layers of the blocks that target_modules "
      "names, "
      "and no router or expert. Merge these adapters with merge_and_unload() of `peft`, and start from the model that "
      "gives.",
      (folder / kAdapterFile).string(), unused.begin()->first,
      unused.size() > 1 ? fmt::format(" and {} more", unused.size() - 1) : "");
}

WeightSource with_new_adapters(const Job& job, const WeightSource& base) {
  const auto read = [base, seed = job.config.train.seed, tables = vocab_tables(*job.model)](
                        const Parameter& parameter, int64_t first, std::span<float> values) {
    if (parameter.use != Parameter::Use::adapter) return base(parameter, first, values);
    if (parameter.tokens.empty()) return initial_values(parameter, seed, first, values);
    const Parameter& table = parameter.name.starts_with(tables.head.layer()) ? tables.head : tables.embedding;
    const int64_t width = table.shape[1];
    for_each_row(width, first, values, [&](int64_t row, int64_t column, std::span<float> part) {
      base(table, parameter.tokens[row] * width + column, part);
    });
  };
  return {read, stored_in(base)};
}

WeightSource with_stored_adapters(const Job& job, const WeightSource& base, const fs::path& folder) {
  const auto read = [base, stored = StoredAdapters(folder),
                     of_tokens = with_new_adapters(job, merge_adapters(base, folder))](
                        const Parameter& parameter, int64_t first, std::span<float> values) {
    if (parameter.use != Parameter::Use::adapter) return base(parameter, first, values);
    if (!parameter.tokens.empty()) return of_tokens(parameter, first, values);
    stored.require(parameter.name, parameter.shape).read(first, values);
  };
  return {read, stored_in(base)};
}

WeightSource merge_adapters(WeightSource base, const fs::path& folder) { return Merger(std::move(base), folder); }

}  // namespace snug
