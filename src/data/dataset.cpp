#include "data/dataset.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "data/io/find_files.hpp"
#include "data/json_rows.hpp"
#include "data/row_files.hpp"
#include "data/token_cache.hpp"

namespace snug {
namespace {

enum class FileKind { tokens, text, text_rows, masked_rows };

bool is_token_file(const fs::path& path) { return extension_of(path) == ".bin"; }

FileKind kind_of(const fs::path& path) {
  if (is_token_file(path)) return FileKind::tokens;
  if (!holds_json_rows(path)) return FileKind::text;
  return std::holds_alternative<std::string>(JsonRows(path).next().value()) ? FileKind::text_rows
                                                                            : FileKind::masked_rows;
}

std::vector<fs::path> list_files(const std::vector<fs::path>& patterns, const std::string& origin) {
  std::vector<fs::path> files;
  for (const fs::path& pattern : patterns) {
    const std::vector<fs::path> found = require_files(pattern, origin);
    // A prepared folder holds the text, its tokens and the script that made them.
    const auto tokens = std::find_if(found.begin(), found.end(), is_token_file);
    const auto text = std::find_if_not(found.begin(), found.end(), is_token_file);
    if (tokens != found.end() && text != found.end()) {
      bad_input("{}: this takes in both tokens ({}) and other files ({}). Narrow it with a glob such as *.bin.", origin,
                tokens->string(), text->string());
    }
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

void warn_of_overlap(const std::vector<fs::path>& train, const std::vector<fs::path>& val) {
  std::error_code ignored;
  std::set<fs::path> held_out;
  for (const fs::path& path : val) held_out.insert(fs::canonical(path, ignored));
  for (const fs::path& path : train) {
    if (held_out.contains(fs::canonical(path, ignored))) {
      return log::warn("{} is in both data.train and data.val, so the validation loss will be too low", path.string());
    }
  }
}

// One list of files: its text as tokens, and its rows still to be packed.
struct Source {
  std::string key;  // the option that names it
  Content content;
  std::vector<fs::path> row_files;
};

class Loader {
 public:
  Loader(const Config& config, const Tokenizer* tokenizer, int64_t vocab, int threads)
      : config_(config), tokenizer_(tokenizer), vocab_(vocab), threads_(threads) {}

  Source open(const std::string& key, const std::vector<fs::path>& files) const {
    std::vector<FileKind> kinds(files.size());
    std::transform(files.begin(), files.end(), kinds.begin(), kind_of);
    Source source{key};
    // Neighbours of one kind share an entry in the cache.
    for (size_t first = 0, end = 0; first < files.size(); first = end) {
      while (end < files.size() && kinds[end] == kinds[first]) ++end;
      add(kinds[first], std::span(files).subspan(first, end - first), source);
    }
    return source;
  }

  Batches serve(const Source& source, Share share, std::optional<int64_t> seed) const {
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
      content.rows = pack_rows(source.row_files, share, config_, tokenizer_for(source.row_files[0]), threads_);
      if (content.rows.sequences() == 0) {
        bad_input(
            "{}: none of its {} rows has a reply or completion that begins within a sequence ({}). Raise seq_len, or "
            "check that the rows have \"assistant\" messages.",
            origin, format_count(content.rows.counts().dropped), config_.blame("data.seq_len"));
      }
    }
    return {std::move(content), config_.data.seq_len, seed};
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

  void add(FileKind kind, std::span<const fs::path> files, Source& source) const {
    Content& content = source.content;
    if (kind == FileKind::tokens) {
      for (const fs::path& file : files) content.text.append(open_token_file(file, vocab_));
      content.token_files += std::ssize(files);
    } else if (kind == FileKind::text) {
      content.text.append(tokenize_documents(files, tokenizer_for(files[0]), threads_));
      content.documents += std::ssize(files);
    } else if (kind == FileKind::text_rows) {
      const TextRows rows = tokenize_text_rows(files, tokenizer_for(files[0]), threads_);
      content.text.append(rows.tokens);
      content.documents += rows.documents;
    } else {
      source.row_files.insert(source.row_files.end(), files.begin(), files.end());
    }
  }

  const Tokenizer& tokenizer_for(const fs::path& text) const {
    if (tokenizer_ == nullptr) {
      bad_input(
          "{} is text, and {}. Set data.tokenizer = \"bytes\" or name a model's tokenizer there, or give token files "
          "(.bin).",
          text.string(),
          config_.model.from ? config_.model.from->name + " has no tokenizer.json" : "no tokenizer is named");
    }
    if (tokenizer_->vocab() > vocab_) {
      bad_input("{}: the tokenizer has {} ids, but the model's vocab has only {}.",
                config_.blame(config_.model.from ? "model.from" : "model.vocab"), tokenizer_->vocab(), vocab_);
    }
    return *tokenizer_;
  }

  const Config& config_;
  const Tokenizer* tokenizer_;
  int64_t vocab_;
  int threads_;
};

}  // namespace

Dataset load_dataset(const Config& config, const Tokenizer* tokenizer, int64_t vocab, int threads, Parts which) {
  const DataConfig& data = config.data;
  const bool cuts = data.val_fraction.has_value();
  if (which == Parts::val && !cuts && data.val.empty()) {
    bad_input("{} is missing. Name the held-out data, or give data.val_fraction.", config.blame("data.val"));
  }
  const bool reads_train = which != Parts::val || cuts;
  if (reads_train && data.train.empty()) {
    bad_input("{} is missing. Name the text, JSONL or token files to train on.", config.blame("data.train"));
  }
  // Both lists are looked up first, so that a slip in a name shows before hours of tokenizing.
  std::vector<fs::path> train_files, val_files;
  if (reads_train) train_files = list_files(data.train, config.blame("data.train"));
  if (which != Parts::train) val_files = list_files(data.val, config.blame("data.val"));
  if (!val_files.empty()) warn_of_overlap(train_files, val_files);

  const Loader loader(config, tokenizer, vocab, threads);
  Dataset dataset;
  if (!val_files.empty()) dataset.val = loader.serve(loader.open("data.val", val_files), Share::whole, std::nullopt);
  if (!reads_train) return dataset;
  const Source source = loader.open("data.train", train_files);
  if (which != Parts::train && cuts) dataset.val = loader.serve(source, Share::held_out, std::nullopt);
  if (which != Parts::val) {
    dataset.train = loader.serve(source, cuts ? Share::kept : Share::whole,
                                 data.shuffle ? std::optional(config.train.seed) : std::nullopt);
  }
  return dataset;
}

}  // namespace snug
