#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "graph/layers.hpp"

namespace snug {

struct ModelSizes {
  int64_t layers, width, heads, vocab, context;
};

// Its other sizes and switches. A field is empty if the model has no such thing.
struct ModelDetails {
  int64_t head_size, inner;
  bool tied_head;
  std::optional<int64_t> kv_heads, experts, experts_per_token;
};

// An architecture at given sizes: its maths, and how Hugging Face files describe it.
class Model {
 public:
  virtual ~Model() = default;

  virtual std::string_view family() const = 0;
  virtual const ModelSizes& sizes() const = 0;
  virtual ModelDetails details() const = 0;

  // Records the forward pass of one micro-batch, stage by stage, and leaves the head's stage open for an objective.
  virtual ModelOutput record(Recorder& recorder) const = 0;

  // The settings of its config.json that ask for dropout, which snug does not apply.
  virtual std::vector<std::string> dropout_settings() const = 0;
  // The names that files store a parameter under.
  virtual std::vector<std::string> stored_names(const std::string& parameter) const = 0;
  // The one that snug writes.
  virtual std::string saved_name(const std::string& parameter) const { return parameter; }
  // Whether a stored tensor is a leftover that holds nothing learned.
  virtual bool is_leftover(const std::string& stored_name) const = 0;
  // Whether it is the language model of a multimodal one. The other tensors of its files then pass into what is saved.
  virtual bool is_wrapped() const { return false; }
  // `end_of_text` replaces the special ids, for a model that was trained with another tokenizer than its own.
  virtual std::string config_json(DType dtype, std::optional<int32_t> end_of_text) const = 0;

  // If bitsandbytes has quantised its files. config_json() leaves that out.
  std::optional<Nf4Settings> stored_nf4;
  bool is_merged_into_nf4 = false;
};

// A field of config.json. It marks weights that are adapters added to expanded NF4, most of which would round back to
// the same codes if they were quantised again.
inline constexpr const char* kMergedIntoNf4Key = "snug_merged_into_nf4";
// The config.json of a folder that snug writes, from the text of Model::config_json.
std::string saved_config(const std::string& config_json, bool is_merged_into_nf4);
// The same parameters under their saved names.
std::vector<Parameter> as_saved(const Model& model, std::vector<Parameter> parameters);

// In the model's order. Without `lora`, they are those of its own files.
std::vector<Parameter> parameters_of(const Model& model, const Lora& lora = {},
                                     const std::optional<Nf4Settings>& nf4 = {});

// `file` names the text in messages. What changes the maths and is not supported is refused.
// A `balance_coefficient` takes the place of the file's own.
std::unique_ptr<Model> model_from_json(const std::string& config_json, const std::string& file,
                                       std::optional<double> balance_coefficient = {});
// `sizes` are those of the config, with their defaults filled in.
std::unique_ptr<Model> model_from_sizes(const Config& config, const ModelSizes& sizes);

}  // namespace snug
