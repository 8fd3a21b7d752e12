#include "weights/side_files.hpp"

#include <algorithm>
#include <cctype>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/units.hpp"
#include "data/chat/chat_template.hpp"

namespace snug {
namespace {

constexpr const char* kTemplateFile = "chat_template.jinja";
constexpr const char* kTokenizerSettingsFile = "tokenizer_config.json";
constexpr std::array kSpecialIds = {"bos_token_id", "eos_token_id", "pad_token_id"};
constexpr int64_t kMostBytesBesideWeights = 256 * kMiB;  // in one file

std::string read_whole(const fs::path& path) {
  const InputFile file(path);
  if (file.size() > kMostBytesBesideWeights) {
    bad_input("{} has {}, and snug takes up to {}. Download the model again.", path.string(), format_bytes(file.size()),
              format_bytes(kMostBytesBesideWeights));
  }
  return file.read_up_to(0, file.size());
}

// Whether the name contains a hash, as file names do in the caches of the Hub, DVC and git-annex, and in Nix's store.
bool holds_a_hash(const std::string& name) {
  constexpr int kShortestHash = 30;
  const auto matches = [](char c, bool wanted) { return (std::isalnum(static_cast<unsigned char>(c)) != 0) == wanted; };
  return std::search_n(name.begin(), name.end(), kShortestHash, true, matches) != name.end();
}

// A cloned model may hold a link to any file of its user's, which a copy would put into a model that gets published.
// Honest links lead to a neighbour, to a file of the same name, or into a cache that names its files by their hashes.
void refuse_stray_link(const fs::path& folder, const fs::path& name) {
  std::error_code absent;
  const fs::path target = fs::canonical(folder / name, absent);
  const std::string end = target.filename().string();
  if (absent || holds_a_hash(end) || end == name.filename() || fs::equivalent(target.parent_path(), folder, absent))
    return;
  bad_input("{} is a link to {}, which would be copied into the trained model. Remove it, or put a copy in its place.",
            (folder / name).string(), target.string());
}

// A wrapper's special ids may be under its text_config alone, where `transformers` finds them too.
Json special_ids(const Json& config) {
  Json ids = Json::object();
  for (const Json& section : {config.value("text_config", Json()), config}) {
    for (const char* key : kSpecialIds) {
      if (section.contains(key) && !section.at(key).is_null()) ids[key] = section.at(key);
    }
  }
  return ids;
}

std::string dump(const Json& fields) { return fields.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

}  // namespace

std::optional<int32_t> foreign_end_of_text(const Job& job) {
  if (!job.config.data.tokenizer) return std::nullopt;
  const auto has = [&](const char* name) { return is_there(job.folder->tokenizer_folder() / name); };
  const bool is_checked = job.config.model.reads_weights() && (has("tokenizer.json") || has("vocab.json"));
  return is_checked ? std::nullopt : std::optional(job.tokenizer->end_of_text());
}

SideFiles::SideFiles(const ModelFolder& folder, const Model& model) {
  copy_all(folder);
  std::unique_ptr<Tokenizer> tokenizer;
  try {
    tokenizer = load_tokenizer(folder.tokenizer_folder());
  } catch (const Error&) {
    return;  // snug cannot have trained with a tokenizer that it cannot run
  }
  if (!tokenizer) return;
  keep_ids(*tokenizer, model);
  stop_on({tokenizer->end_of_text()}, model, std::nullopt);
}

void SideFiles::copy_all(const ModelFolder& folder) {
  copy(folder.tokenizer_folder(), folder.tokenizer_files());
  copy(folder.generation_folder(), folder.generation_files());
  copy(folder.generation_folder(), folder.processor_files());
  if (contents_.contains(kTemplateFile)) use_template(contents_.at(kTemplateFile));
}

SideFiles::SideFiles(const Job& job) {
  if (const std::optional<Location>& named = job.config.data.tokenizer) {
    if (job.folder) copy(job.folder->generation_folder(), job.folder->generation_files());
    if (job.folder) copy(job.folder->generation_folder(), job.folder->processor_files());
    use_tokenizer(*named, *job.tokenizer, *job.model);
  } else if (job.folder) {
    copy_all(*job.folder);
    if (job.tokenizer) keep_ids(*job.tokenizer, *job.model);
  }
  if (!job.tokenizer) return;

  std::vector<int32_t> taught = job.ends_of_replies;
  std::optional<ChatTemplate> chat;
  if (job.config.data.chat_template) taught.push_back(chat.emplace(job.config, *job.tokenizer).end_of_reply());
  taught.push_back(job.tokenizer->end_of_text());
  stop_on(taught, *job.model, foreign_end_of_text(job));
  if (chat) {
    // The model's other templates, such as those for tools, write turns in the format that this training replaces.
    std::erase_if(contents_, [](const auto& file) { return file.first.extension() == ".jinja"; });
    use_template(chat->jinja());
  }
}

void SideFiles::copy(const fs::path& folder, const std::vector<fs::path>& names) {
  for (const fs::path& name : names) {
    refuse_stray_link(folder, name);
    contents_[name] = read_whole(folder / name);
  }
}

void SideFiles::use_tokenizer(const Location& named, const Tokenizer& tokenizer, const Model& model) {
  const bool is_file = named.path.filename() == "tokenizer.json" || named.path.filename() == "vocab.json";
  const fs::path folder = is_file ? named.path.parent_path() : named.path;
  for (const TokenizerFile& file : tokenizer.files()) refuse_stray_link(folder.empty() ? "." : folder, file.name);
  use_files_of(tokenizer, model);
}

// `AutoTokenizer` may read a model's own files in another way than training did.
void SideFiles::keep_ids(const Tokenizer& tokenizer, const Model& model) {
  if (!tokenizer.can_be_copied(model.config_json(DType::f32, std::nullopt))) use_files_of(tokenizer, model);
}

void SideFiles::use_files_of(const Tokenizer& tokenizer, const Model& model) {
  for (TokenizerFile& file : tokenizer.files(model.config_json(DType::f32, std::nullopt))) {
    contents_[file.name] = std::move(file.content);
  }
  if (contents_.contains(kTemplateFile)) use_template(contents_.at(kTemplateFile));
}

// `transformers` prefers the template's own file, and other programs read tokenizer_config.json.
void SideFiles::use_template(const std::string& jinja) {
  contents_[kTemplateFile] = jinja;
  contents_.erase("chat_template.json");
  const auto file = contents_.find(kTokenizerSettingsFile);
  if (file == contents_.end()) return;
  Json settings = parse_json_object(file->second, kTokenizerSettingsFile);
  if (settings.value("chat_template", Json(jinja)) == jinja) return;
  settings["chat_template"] = jinja;
  file->second = dump(settings);
}

void SideFiles::stop_on(const std::vector<int32_t>& taught, const Model& model, std::optional<int32_t> foreign) {
  const Json config = special_ids(Json::parse(model.config_json(DType::f32, foreign)));
  const auto file = contents_.find(kGenerationFile);
  const Json before = file == contents_.end() ? Json::object() : parse_json_object(file->second, kGenerationFile);

  // Once this file exists, `transformers` no longer looks for these ids in config.json.
  Json fields = before;
  for (const char* key : kSpecialIds) {
    if (foreign) fields.erase(key);
    if ((foreign || file == contents_.end()) && config.contains(key)) fields[key] = config.at(key);
  }
  const Json known = fields.value("eos_token_id", config.value("eos_token_id", Json()));
  Json stops = Json::array();
  for (const Json& ids : {Json(taught), known}) {
    for (const Json& id : ids) {
      if (std::find(stops.begin(), stops.end(), id) == stops.end()) stops.push_back(id);
    }
  }
  if (stops.size() > known.size() || !fields.contains("eos_token_id")) fields["eos_token_id"] = stops;
  if (fields == before) return;
  fields.erase("_from_model_config");  // or transformers would make it again from config.json
  contents_[kGenerationFile] = dump(fields);
}

void SideFiles::write(const fs::path& folder) const {
  for (const auto& [name, content] : contents_) {
    fs::create_directories((folder / name).parent_path());
    write_file(folder / name, content);
  }
}

}  // namespace snug
