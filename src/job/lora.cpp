#include "job/lora.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "graph/linear.hpp"
#include "store/checkpoint.hpp"

namespace snug {
namespace {

using LayerNames = std::set<std::string>;

LayerNames adaptable_layers(const Model& model) { return adapted_layers(parameters_of(model, {.rank = 1})); }

std::string list_ends(const LayerNames& layers) {
  LayerNames ends;
  for (const std::string& layer : layers) ends.insert(layer.substr(layer.rfind('.') + 1));
  return fmt::format("{}", fmt::join(ends, ", "));
}

LayerNames targeted_layers(const Config& config, const Model& model) {
  if (config.model.lora_targets.empty()) return {};
  const LayerNames all = adaptable_layers(model);
  LayerNames chosen;
  for (const std::string& target : config.model.lora_targets) {
    const auto is_named = [&](const std::string& layer) { return names_layer(target, layer); };
    if (std::none_of(all.begin(), all.end(), is_named)) {
      bad_input("{}: this {} model has no layer \"{}\" that can take an adapter. Choose a list of: {}.",
                config.blame("model.lora_targets"), model.family(), target, list_ends(all));
    }
    std::copy_if(all.begin(), all.end(), std::inserter(chosen, chosen.end()), is_named);
  }
  return chosen;
}

TokenRows token_rows_of(const AdapterConfig& adapters, const Model& model) {
  if (adapters.tokens.empty()) return {};
  const VocabTables tables = vocab_tables(model);
  const std::string embedding = tables.embedding.layer(), head = "lm_head";
  const auto refuse = [&](const std::string& fault) {
    bad_input("{}: trainable_token_indices {}. Are the adapters from this model?", adapters.file.string(), fault);
  };
  TokenRows rows;
  for (const auto& [name, ids] : adapters.tokens) {
    if (!embedding.ends_with(name) && !head.ends_with(name)) refuse(fmt::format("names {}, which is no table", name));
    if (*std::max_element(ids.begin(), ids.end()) >= model.sizes().vocab) refuse("has an id outside the vocab");
    rows[embedding.ends_with(name) ? embedding : head] = ids;
  }
  if (const auto of_head = rows.find(head); tables.are_tied() && of_head != rows.end()) {
    if (rows[embedding] != of_head->second) refuse("gives a tied head other rows than the embedding");
    rows.erase(of_head);
  }
  return rows;
}

Json base_fingerprint(const fs::path& checkpoint) {
  const fs::path file = checkpoint / kBaseFile;
  if (!is_there(file)) return {};
  const Json base = Json::parse(read_text(file, kMiB), nullptr, false);
  return base.is_object() ? base.value("fingerprint", Json()) : Json();
}

// Earlier releases merged the adapters of a checkpoint in model.from into the weights. A run that began that way must
// resume that way. Its checkpoints give it away: they hold whole weights, or adapters whose base is the merged model.
bool began_by_merging(const Job& job) {
  const fs::path& from = job.folder.value().path();
  const fs::path& run = job.config.output.dir;
  int64_t merged = 0;
  if (std::error_code absent; job.world.is_first() && is_checkpoint(from) && fs::is_directory(run, absent)) {
    for (const int64_t step : checkpoint_steps(run)) {
      const fs::path checkpoint = checkpoint_path(run, step);
      const Json base = base_fingerprint(checkpoint);
      if (base.is_null() ? is_there(checkpoint / kWeightsFile) : base != base_fingerprint(from)) merged = 1;
    }
  }
  return job.world.sum(merged) > 0;
}

bool goes_on_with_adapters(const Job& job, Job::Use use) {
  const Settings& settings = *job.config.settings;
  const ModelConfig& model = job.config.model;
  if (!job.folder || !job.folder->holds_adapters()) return false;
  if (settings.is_given("model.init") && model.init == ModelInit::random) return false;
  if (settings.is_given("model.lora_rank") && model.lora_rank == 0) return false;
  return use == Job::Use::evaluation || !began_by_merging(job);
}

void require_agreement(const Job& job, const AdapterConfig& adapters) {
  const Config& config = job.config;
  const auto require = [&](const char* key, bool agrees, const std::string& theirs) {
    if (agrees || !config.settings->is_given(key)) return;
    bad_input(
        "{}: the adapters that you go on with have {} ({}). Remove it, as with --unset {}. To train new adapters, "
        "start from a merged model, such as a run's final/.",
        config.blame(key), theirs, config.blame("model.from"), key);
  };
  require("model.lora_rank", config.model.lora_rank == adapters.rank, fmt::format("rank {}", adapters.rank));
  require("model.lora_alpha", config.model.lora_alpha == adapters.alpha, fmt::format("alpha {}", adapters.alpha));
  require("model.lora_targets", targeted_layers(config, *job.model) == job.lora.layers,
          fmt::format("{} among {}", counted(std::ssize(job.lora.layers), "layer"), list_ends(job.lora.layers)));
}

void go_on_with_adapters(Job& job, Job::Use use) {
  const AdapterConfig& adapters = job.start_adapters.emplace(read_adapter_config(job.folder.value().path()));
  job.lora = lora_of(adapters, *job.model);
  // An evaluation trains nothing, so the config of any run can measure any adapters.
  if (use != Job::Use::evaluation) require_agreement(job, adapters);
  job.config.model.lora_rank = adapters.rank;
  job.config.model.lora_alpha = adapters.alpha;
  job.config.settings->set_default("model.lora_rank", std::to_string(adapters.rank));
  if (use == Job::Use::real && adapters.dropout > 0) {
    log::warn("{} asks for lora_dropout = {}, and snug applies none", adapters.file.string(), adapters.dropout);
  }
}

// Assumed when a hub model's tokenizer is not downloaded. Llama 3 has this many added tokens.
constexpr int64_t kAssumedAddedTokens = 256;

}  // namespace

LayerNames adapted_layers(const std::vector<Parameter>& parameters) {
  LayerNames layers;
  for (const Parameter& parameter : parameters) {
    const std::string& name = parameter.name;
    if (name.ends_with(kAdapterA)) layers.insert(name.substr(0, name.size() - kAdapterA.size() - 1));
  }
  return layers;
}

VocabTables vocab_tables(const Model& model) {
  Recorder recorder({.mode = Mode::evaluation});
  const Tensor head = model.record(recorder).head.weight.value;
  const Graph graph = recorder.finish();
  VocabTables tables{.head = graph.parameter_at(head)};
  for (const Op& op : graph.stages.front().forward) {
    if (const auto* embedding = std::get_if<op::Embedding<>>(&op)) {
      tables.embedding = graph.parameter_at(embedding->token_table);
      tables.padding_id = embedding->shape.padding_id;
    }
  }
  return tables;
}

Lora lora_of(const AdapterConfig& adapters, const Model& model) {
  const LayerNames all = adaptable_layers(model);
  Lora lora{.rank = adapters.rank, .scale = adapters.scale(), .tokens = token_rows_of(adapters, model)};
  std::copy_if(all.begin(), all.end(), std::inserter(lora.layers, lora.layers.end()), adapters.adapts);
  if (lora.layers.empty()) {
    bad_input("{}: target_modules names none of this {} model's layers that can take an adapter: {}.",
              adapters.file.string(), model.family(), list_ends(all));
  }
  return lora;
}

void choose_adapters(Job& job, Job::Use use) {
  if (goes_on_with_adapters(job, use)) return go_on_with_adapters(job, use);
  const Config& config = job.config;
  const int64_t rank = config.model.lora_rank;
  for (const char* key : {"model.lora_alpha", "model.lora_targets"}) {
    if (rank > 0 || !config.settings->is_given(key)) continue;
    bad_input("{}: no adapters are trained ({}). Give a rank, or remove it, as with --unset {}.", config.blame(key),
              config.blame("model.lora_rank"), key);
  }
  job.lora = {.rank = rank, .layers = targeted_layers(config, *job.model)};
  if (config.model.lora_alpha)
    job.lora.scale = static_cast<float>(*config.model.lora_alpha / static_cast<double>(rank));
}

std::vector<int32_t> added_ids(const Tokenizer& tokenizer) {
  std::vector<int32_t> ids;
  for (int32_t id = 0; id < tokenizer.vocab(); ++id) {
    if (tokenizer.find_added(tokenizer.bytes_of(id)) == id) ids.push_back(id);
  }
  return ids;
}

void allow_for_token_rows(Job& job) {
  const ModelConfig& model = job.config.model;
  if (job.lora.rank == 0 || !model.lora_tokens || !model.reads_weights()) return;
  int64_t added = kAssumedAddedTokens;
  if (job.folder) {
    const ModelFolder folder = open_model(model.from->name, model.from->path, Wanted::without_weights);
    const std::unique_ptr<Tokenizer> tokenizer = find_tokenizer(job.config, folder);
    added = tokenizer ? std::ssize(added_ids(*tokenizer)) : 0;
  }
  if (added == 0) return;
  const VocabTables tables = vocab_tables(*job.model);
  for (const std::string& table : std::set{tables.embedding.layer(), tables.head.layer()}) {
    std::vector<int32_t>& ids = job.lora.tokens[table];
    ids.resize(std::min(std::ssize(ids) + added, job.model->sizes().vocab));
    std::iota(ids.begin(), ids.end(), 0);
  }
  log::info("this allows for training the rows of {}. The run takes less if the model has learned those in its data.",
            counted(added, "added token"));
}

}  // namespace snug
