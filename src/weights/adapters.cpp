#include "weights/adapters.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "graph/linear.hpp"
#include "kernels/cpu/threads.hpp"
#include "runtime/host.hpp"

namespace snug {
namespace {

constexpr std::string_view kPeftPrefix = "base_model.model.";

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }
std::string layer_of(const Parameter& parameter) { return parameter.name.substr(0, parameter.name.rfind('.')); }

// peft takes a layer's whole name, or its last part for all layers that end so. Experts may end as a dense layer does.
std::set<std::string> target_modules(const std::vector<Parameter>& parameters) {
  std::set<std::string> adapted, spared_ends, targets;
  for (const Parameter& parameter : parameters) {
    const std::string& name = parameter.name;
    if (name.ends_with(kAdapterA)) adapted.insert(name.substr(0, name.size() - kAdapterA.size() - 1));
  }
  for (const Parameter& parameter : parameters) {
    if (const std::string layer = layer_of(parameter); !adapted.contains(layer)) spared_ends.emplace(last_part(layer));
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
  std::vector<float> turned(values.size());
  for (int64_t at = 0; at < stored.elements; ++at) turned[at % columns * rows + at / columns] = values[at];
  return turned;
}

class Merger {
 public:
  Merger(ModelState::WeightSource base, const fs::path& folder)
      : base_(std::move(base)), file_(folder / kAdapterFile), stored_(open_safetensors(file_)) {
    const fs::path path = folder / kAdapterConfigFile;
    const Json config = parse_json_object(read_text(path, 16 * kMiB), path.string());
    const Json rank = config.value("r", Json());
    const Json alpha = config.value("lora_alpha", Json());
    if (!rank.is_number_integer() || rank <= 0 || !alpha.is_number()) {
      bad_input("{} does not give r and lora_alpha. Use another checkpoint.", path.string());
    }
    rank_ = rank;
    scale_ = static_cast<float>(alpha.get<double>() / rank.get<double>());
  }

  void operator()(const Parameter& parameter, int64_t first, std::span<float> values) {
    base_(parameter, first, values);
    if (parameter.name != loaded_) load_factors(parameter);
    if (left_.empty()) return;
    cpu::for_each_share(cpu::split_elements(threads_, std::ssize(values)), [&](cpu::Share share) {
      add_product(parameter.shape[1], first + share.begin, values.subspan(share.begin, share.size()));
    });
  }

 private:
  void load_factors(const Parameter& weight) {
    loaded_ = weight.name;
    left_.clear();
    const std::string layer = fmt::format("{}{}.", kPeftPrefix, layer_of(weight));
    const auto a = stored_.find(layer + std::string(kAdapterA));
    const auto b = stored_.find(layer + std::string(kAdapterB));
    if (weight.shape.size() != 2 || a == stored_.end()) return;
    const bool turned = weight.inputs_first;
    if (b == stored_.end() || a->second.shape != std::vector{rank_, weight.shape[turned ? 0 : 1]} ||
        b->second.shape != std::vector{weight.shape[turned ? 1 : 0], rank_}) {
      bad_input("{}: the adapter of {} does not fit it. Are both from the same model?", file_.string(), weight.name);
    }
    left_ = read_matrix((turned ? a : b)->second, turned);
    right_ = read_matrix((turned ? b : a)->second, turned);
  }

  // The terms are summed before they meet the weight, which is much larger than each.
  void add_product(int64_t columns, int64_t first, std::span<float> values) const {
    std::vector<float> sums;
    for (; !values.empty(); first += std::ssize(sums), values = values.subspan(sums.size())) {
      sums.assign(std::min(columns - first % columns, std::ssize(values)), 0.0f);
      for (int64_t term = 0; term < rank_; ++term) {
        const float factor = left_[first / columns * rank_ + term];
        const float* row = &right_[term * columns + first % columns];
        for (size_t i = 0; i < sums.size(); ++i) sums[i] += factor * row[i];
      }
      for (size_t i = 0; i < sums.size(); ++i) values[i] += scale_ * sums[i];
    }
  }

  ModelState::WeightSource base_;
  fs::path file_;
  StoredTensors stored_;
  int64_t rank_;
  float scale_;
  int threads_ = host_threads();
  std::string loaded_;               // the weight that gains left_ * right_, unless those are empty
  std::vector<float> left_, right_;  // [its rows, rank] and [rank, its columns]
};

}  // namespace

ModelState::Tensors adapter_tensors(const ModelState& state) {
  ModelState::Tensors tensors = state.trained();
  for (ModelState::Tensor& tensor : tensors) tensor.about.name.insert(0, kPeftPrefix);
  return tensors;
}

std::string adapter_config(const Job& job, const BaseModel& base) {
  const std::vector<Parameter> parameters = job.record(DType::f32, 1).parameters;
  const ModelConfig& model = job.config.model;
  const Json config = {
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", base.name},
      {"revision", base.commit.empty() ? Json() : Json(base.commit)},
      {"r", model.lora_rank},
      {"lora_alpha", model.lora_alpha ? Json(*model.lora_alpha) : Json(model.lora_rank)},
      {"lora_dropout", 0.0},
      {"bias", "none"},
      {"fan_in_fan_out", std::any_of(parameters.begin(), parameters.end(), std::mem_fn(&Parameter::inputs_first))},
      {"target_modules", target_modules(parameters)},
      {"inference_mode", true}};
  return config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

ModelState::WeightSource merge_adapters(ModelState::WeightSource base, const fs::path& folder) {
  return Merger(std::move(base), folder);
}

}  // namespace snug
