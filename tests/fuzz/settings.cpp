// The input: a TOML config, the arguments of --set one a line, and a model's config.json.
#include <sstream>

#include "base/text.hpp"
#include "config/config.hpp"
#include "models/model.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/support/config_with.hpp"

namespace snug::fuzz {
namespace {

bool is_utf8(std::string_view text) {
  while (const int bytes = first_character(text).bytes) text.remove_prefix(bytes);
  return text.empty();
}

void require_same_when_printed(const Config& config, const Folder& folder) {
  std::vector<std::string> printed;
  for (const Option& option : config.options()) {
    if (!is_utf8(option.value)) return;  // a path may be any bytes, which TOML cannot spell
    if (config.settings->is_given(option.key)) printed.push_back(option.key + "=" + option.value);
  }
  require_to_pass("printed values can be given again", [&] {
    const Config again = config_with(folder.write("run.toml", ""), printed);
    require(format_settings(again.options()) == format_settings(config.options()), "printed values stay the same");
  });
}

void use_model(const Model& model) {
  model.dropout_settings();
  const std::string written = model.config_json(DType::f32, std::nullopt);
  require_to_pass("a model's config.json can be read again", [&] {
    require(model_from_json(written, "config.json")->config_json(DType::f32, std::nullopt) == written,
            "a model's config.json stays the same");
  });
  constexpr int64_t kMostBlocks = 8;  // more take time, and show nothing new
  if (model.sizes().layers * model.details().experts.value_or(1) > kMostBlocks) return;
  Recorder recorder({});
  model.record(recorder);
  require(recorder.finish().parameter_count() > 0, "a model has parameters");
}

}  // namespace

void fuzz_settings(std::string_view input, const Folder& folder) {
  const std::vector<std::string> files = files_in(input, 3);
  if (!files[2].empty()) return use_model(*model_from_json(files[2], "config.json"));

  std::vector<std::string> overrides;
  std::istringstream lines(files[1]);
  for (std::string line; std::getline(lines, line);) overrides.push_back(line);
  const Config config = config_with(folder.write("run.toml", files[0]), overrides);
  require_same_when_printed(config, folder);
  if (const ModelConfig& model = config.model; !model.from) {
    use_model(*model_from_sizes(config, {model.layers.value(), model.width.value(), model.heads.value(),
                                         model.vocab.value_or(257), model.context.value_or(config.data.seq_len)}));
  }
}

}  // namespace snug::fuzz
