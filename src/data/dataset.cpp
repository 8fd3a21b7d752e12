#include "data/dataset.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "data/row_encoder.hpp"
#include "data/row_files.hpp"

namespace snug {
namespace {

// One list of files: its text as tokens, and its rows still to be packed.
struct Source {
  std::string key;  // the option that names it
  Content content;
  std::vector<DataFile> row_files;
};

class Loader {
 public:
  Loader(const Config& config, const Tokenizer* tokenizer, int64_t vocab, int threads)
      : config_(config), tokenizer_(tokenizer), vocab_(vocab), threads_(threads) {}

  Source open(const std::string& key, const std::vector<DataFile>& files) const {
    Source source{key};
    std::vector<DataFile> documents;  // those between two token files share one cache entry
    for (const DataFile& file : files) {
      if (file.holds == DataFile::Holds::masked_rows || file.holds == DataFile::Holds::pairs)
        source.row_files.push_back(file);
      if (file.holds == DataFile::Holds::documents) documents.push_back(file);
      if (file.holds != DataFile::Holds::tokens) continue;
      add_documents(std::exchange(documents, {}), source);
      source.content.text.append(open_token_file(file.path, vocab_));
      ++source.content.token_files;
    }
    add_documents(documents, source);
    return source;
  }

  Content cut(const Source& source, Share share) const {
    Content content = share == Share::held_out ? Content{} : source.content;
    const std::string origin = config_.blame(share == Share::held_out ? "data.val_fraction" : source.key);
    if (source.content.text.tokens() > 0 || source.row_files.empty()) {
      content.text = share_of(source.content.text, share);
      if (content.text.tokens() <= config_.data.seq_len) {
        bad_input(
            "{}: too little data. One sequence takes {} tokens ({}), and the {} has {}. Give more, or lower seq_len.",
            origin, config_.data.seq_len + 1, config_.blame("data.seq_len"), name_of_text(source, share),
            content.text.tokens());
      }
    }
    if (!source.row_files.empty()) {
      const bool has_pairs = source.row_files[0].holds == DataFile::Holds::pairs;
      if (has_pairs) content.pairs = store_pairs(source.row_files, share, config_, tokenizer_, threads_);
      if (!has_pairs) content.rows = pack_rows(source.row_files, share, config_, tokenizer_, threads_);
      const RowSummary& summary = has_pairs ? content.pairs.summary() : content.rows.summary();
      require_enough_kept(summary, origin);
      require_in_vocab(summary.largest_id, source.key);
    }
    return content;
  }

 private:
  static const char* name_of_text(const Source& source, Share share) {
    if (share != Share::whole) return share == Share::kept ? "text that val_fraction leaves" : "held-out text";
    return source.row_files.empty() ? "data" : "text beside the rows";
  }

  Corpus share_of(const Corpus& text, Share share) const {
    if (share == Share::whole) return text;
    const int64_t held_out = std::llround(config_.data.val_fraction.value_or(0) * static_cast<double>(text.tokens()));
    const int64_t kept = text.tokens() - held_out;
    return share == Share::kept ? text.slice(0, kept) : text.slice(kept, held_out);
  }

  void add_documents(const std::vector<DataFile>& files, Source& source) const {
    if (files.empty()) return;
    const Tokenizer& tokenizer = require_tokenizer(config_, tokenizer_, files[0].path.string());
    const Documents documents = tokenize_documents(files, config_, tokenizer, threads_);
    require_in_vocab(documents.counts.largest_id, source.key);
    source.content.text.append(documents.tokens);
    source.content.documents.push_back(documents.counts.lengths);
  }

  // A tokenizer may have tokens past the embedding, such as one for padding, as long as the data has none of them.
  void require_in_vocab(int64_t id, const std::string& key) const {
    if (id < vocab_) return;
    const std::string_view token = tokenizer_ != nullptr ? tokenizer_->bytes_of(static_cast<int32_t>(id)) : "";
    bad_input(
        "{}: the data has the id {}{}, but the model's vocab has only {} ids ({}). Use the model's own tokenizer.",
        config_.blame(key), id, token.empty() ? "" : fmt::format(" (\"{:.40}\")", token), vocab_,
        config_.blame(config_.model.from ? "model.from" : "model.vocab"));
  }

  void require_enough_kept(const RowSummary& summary, const std::string& origin) const {
    const RowCounts& counts = summary.counts;
    const int64_t all_targets = counts.targets + counts.lost_targets;
    if (all_targets == 0) {
      bad_input("{}: none of its {} has a token with loss. Check that they have completions or \"assistant\" messages.",
                origin, counted(counts.dropped, "row"));
    }
    const bool loses_little = counts.lost_targets * 100 <= all_targets * kMostPercentCut;
    if (counts.targets > 0 && (loses_little || config_.data.long_rows)) return;
    const std::string shorter = fmt::format(", and {} keeps {}%", summary.length_for_most, 100 - kMostPercentCut);
    bad_input(
        "{}: {:.0f}% of the tokens with loss do not fit their sequences ({}). Raise seq_len: {} keeps all of them{}.{}",
        origin, 100 * static_cast<double>(counts.lost_targets) / static_cast<double>(all_targets),
        config_.blame("data.seq_len"), summary.length_for_all,
        summary.length_for_most < summary.length_for_all ? shorter : "",
        counts.targets > 0 ? R"( Or set data.long_rows to "cut" or "drop".)" : "");
  }

  const Config& config_;
  const Tokenizer* tokenizer_;
  int64_t vocab_;
  int threads_;
};

void require_one_objective(const DataFiles& files, const Config& config) {
  std::vector<DataFile> all = files.val;
  for (const std::vector<DataFile>& entry : files.train) all.insert(all.end(), entry.begin(), entry.end());
  const auto has_pairs = [](const DataFile& file) { return file.holds == DataFile::Holds::pairs; };
  const auto pairs = std::ranges::find_if(all, has_pairs), other = std::ranges::find_if_not(all, has_pairs);
  if (other == all.end()) return;
  if (pairs != all.end()) {
    bad_input("{} holds pairs for preference tuning, and {} does not. A run has one objective, so leave out one kind.",
              pairs->path.string(), other->path.string());
  }
  const bool has_beta = !config.train.objective && config.train.dpo_beta != Config().train.dpo_beta;
  if (config.train.objective != ObjectiveName::dpo && !has_beta) return;
  bad_input(
      R"({}: DPO needs rows with a "chosen" and a "rejected" reply, and {} has none. Name other data, or remove this.)",
      config.blame(has_beta ? "train.dpo_beta" : "train.objective"), other->path.string());
}

// Each entry is its own part if data.mix is given. Otherwise all entries form one part.
std::vector<std::vector<DataFile>> parts_of(const std::vector<std::vector<DataFile>>& entries, const Config& config) {
  std::vector<std::vector<DataFile>> parts;
  for (size_t at = 0; at < entries.size(); ++at) {
    if (!config.data.mix.empty() && entries[at].empty()) {
      bad_input("{}: all files of {} are held out or in an earlier entry, so it has none for its share. Remove it.",
                config.blame("data.mix"), config.data.train[at].string());
    }
    if (!config.data.mix.empty() || parts.empty()) parts.emplace_back();
    parts.back().insert(parts.back().end(), entries[at].begin(), entries[at].end());
  }
  return parts;
}

}  // namespace

float Dataset::target_share() const {
  constexpr double kSteps = 8;
  const double share = train ? train->target_share() : val ? val->target_share() : 1;
  return static_cast<float>(std::max(1.0, std::round(share * kSteps)) / kSteps);
}

Dataset load_dataset(const Config& config, const Tokenizer* tokenizer, int64_t vocab, int threads, Parts which) {
  const DataConfig& data = config.data;
  const bool cuts = data.val_fraction.has_value();
  if (which == Parts::val && !cuts && data.val.empty()) {
    bad_input("{} is missing. Name the held-out data, or give data.val_fraction.", config.blame("data.val"));
  }
  const bool reads_train = which != Parts::val || cuts;
  if (reads_train && data.train.empty()) {
    bad_input("{} is missing. Name the text, rows or token files to train on.", config.blame("data.train"));
  }
  Dataset dataset{.files = list_data_files(config, reads_train, which != Parts::train)};
  if (const std::vector<fs::path>& others = dataset.files.passed_over; !others.empty()) {
    log::info("not taken for data: {}{}", others[0].string(),
              others.size() > 1 ? fmt::format(" and {} more, which `snug data` lists", others.size() - 1) : "");
  }

  require_one_objective(dataset.files, config);
  const Loader loader(config, tokenizer, vocab, threads);
  std::vector<Content> train, val;
  if (!dataset.files.val.empty()) val.push_back(loader.cut(loader.open("data.val", dataset.files.val), Share::whole));
  for (const std::vector<DataFile>& files : parts_of(dataset.files.train, config)) {
    const Source source = loader.open("data.train", files);
    if (which != Parts::train && cuts) val.push_back(loader.cut(source, Share::held_out));
    if (which != Parts::val) train.push_back(loader.cut(source, cuts ? Share::kept : Share::whole));
  }
  if (!val.empty()) dataset.val = Batches(std::move(val), {}, data.seq_len, std::nullopt);
  if (!train.empty()) {
    dataset.train = Batches(std::move(train), data.mix, data.seq_len,
                            data.shuffle ? std::optional(config.train.seed) : std::nullopt, config.train.batch_size);
  }
  return dataset;
}

}  // namespace snug
