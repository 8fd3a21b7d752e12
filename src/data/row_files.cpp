#include "data/row_files.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/progress_bar.hpp"
#include "base/units.hpp"
#include "data/on_threads.hpp"
#include "data/row_encoder.hpp"
#include "data/token_cache.hpp"

namespace snug {
namespace {

// `settings` must cover everything that the ids depend on, besides the files and the columns.
ContentKey cache_key(std::span<const DataFile> files, const Config& config, std::string settings) {
  std::vector<fs::path> paths;
  settings += Columns(config).describe();
  for (const DataFile& file : files) {
    paths.push_back(file.path);
    settings += name_of(file.format);
  }
  return {std::move(paths), fingerprint(settings)};
}

// The rows from `first` up to `end`, counted over all files.
struct RowRange {
  int64_t first = 0;
  int64_t end = std::numeric_limits<int64_t>::max();
};

int64_t count_rows(const DataFile& file, const Columns& columns) {
  int64_t count = 0;
  for (RowReader rows(file.path, file.format, columns); rows.skip();) ++count;
  return count;
}

RowRange find_range(std::span<const DataFile> files, Share share, const Config& config) {
  if (share == Share::whole) return {};
  const Columns columns(config);
  int64_t count = 0;
  for (const DataFile& file : files) count += count_rows(file, columns);
  const int64_t held_out =
      std::max<int64_t>(1, std::llround(config.data.val_fraction.value_or(0) * static_cast<double>(count)));
  if (held_out >= count) {
    bad_input("{} leaves none of {} rows to train on. Give more rows, or lower it.", config.blame("data.val_fraction"),
              format_count(count));
  }
  return share == Share::kept ? RowRange{0, count - held_out} : RowRange{count - held_out, count};
}

int64_t bytes_in(const Record& value) {
  int64_t bytes = value.is_string() ? std::ssize(value.get_ref<const std::string&>()) : 0;
  if (!value.is_structured()) return bytes;
  for (const Record& inner : value) bytes += int64_t{sizeof(Record)} + bytes_in(inner);
  return bytes;
}

int64_t bytes_in(const Row& row) {
  if (const auto* const pair = std::get_if<Completion>(&row))
    return std::ssize(pair->prompt) + std::ssize(pair->completion);
  if (const auto* const ids = std::get_if<MaskedIds>(&row)) return std::ssize(ids->ids) * int64_t{sizeof(int32_t)};
  const auto& chat = std::get<Conversation>(row);
  return bytes_in(chat.messages) + bytes_in(chat.variables);
}

// Encodes a few MiB of rows at a time on several threads. The sink gets them in order, on the caller's thread.
class ParallelEncoder {
 public:
  ParallelEncoder(const Config& config, const Tokenizer* tokenizer, int threads, const RowSink& sink)
      : encoder_(config, tokenizer), tokenizer_(tokenizer), threads_(threads), sink_(sink) {}

  void add(Row row, std::string place) {
    constexpr int64_t kMostBytes = 2 * kMiB, kMostRows = 4096;
    encoder_.prepare_for(row, place);
    waiting_bytes_ += bytes_in(row);
    waiting_.push_back({std::move(row), std::move(place)});
    if (waiting_bytes_ >= kMostBytes || std::ssize(waiting_) == kMostRows) flush();
  }

  void flush() {
    on_threads(threads_, waiting_.size(), [&](size_t at) {
      Waiting& one = waiting_[at];
      try {
        one.encoded = encoder_.encode(one.row, one.place);
      } catch (const Error&) {
        one.error = std::current_exception();  // so that the first bad row is named, whichever thread met it
      }
    });
    for (const Waiting& one : waiting_) {
      if (one.error) std::rethrow_exception(one.error);
      if (std::holds_alternative<Conversation>(one.row)) note_ends_of_replies(one.encoded);
      sink_(one.encoded);
    }
    waiting_.clear();
    waiting_bytes_ = 0;
  }

  const std::vector<int32_t>& ends_of_replies() const { return ends_; }

 private:
  struct Waiting {
    Row row;
    std::string place;
    MaskedIds encoded;
    std::exception_ptr error;
  };

  void note_ends_of_replies(const MaskedIds& row) {
    for (size_t at = 0; at < row.ids.size(); ++at) {
      if (!row.has_loss[at] || (at + 1 < row.ids.size() && row.has_loss[at + 1])) continue;
      const int32_t id = row.ids[at];
      const bool is_new = std::find(ends_.begin(), ends_.end(), id) == ends_.end();
      if (is_new && tokenizer_->find_added(tokenizer_->bytes_of(id)) == id) ends_.push_back(id);
    }
  }

  RowEncoder encoder_;
  const Tokenizer* tokenizer_;
  int threads_;
  const RowSink& sink_;
  std::vector<Waiting> waiting_;
  int64_t waiting_bytes_ = 0;
  std::vector<int32_t> ends_;
};

// `Rows` is PackedRows or StoredPairs.
template <class Rows>
Rows tokenize_rows(const char* kind, std::span<const DataFile> files, Share share, const Config& config,
                   const Tokenizer* tokenizer, int threads) {
  const ContentKey key =
      cache_key(files, config,
                fmt::format("{}, share {} of {}, tokenizer {}, template {}", kind, static_cast<int>(share),
                            share == Share::whole ? 0 : config.data.val_fraction.value_or(0),
                            tokenizer != nullptr ? tokenizer->fingerprint() : 0,
                            tokenizer != nullptr ? template_fingerprint(config, *tokenizer) : 0));
  const auto produce = [&](const RowSink& sink) {
    const RowRange range = find_range(files, share, config);
    ProgressBar progress("tokenizing", std::nullopt, "rows");
    const Columns columns(config);
    ParallelEncoder encoder(config, tokenizer, threads, sink);
    int64_t index = 0;
    for (const DataFile& file : files) {
      RowReader rows(file.path, file.format, columns);
      // The first row is always parsed, so that a later one of the wrong kind is refused.
      std::optional<Row> row = rows.next();
      for (; row && index < range.end; ++index) {
        if (index >= range.first) {
          for (auto& [side, place] : sides_of(std::move(*row), rows.place()))
            encoder.add(std::move(side), std::move(place));
        }
        while (index + 1 < range.first && rows.skip()) ++index;
        row = rows.next();
        progress.show(index);
      }
    }
    encoder.flush();
    key.require_unchanged();
    return encoder.ends_of_replies();
  };
  return {key.value(), config.data.seq_len, config.data.long_rows == LongRows::drop, produce};
}

}  // namespace

void add_documents(const DataFile& file, const Columns& columns, DocumentEncoder& encoder) {
  if (!file.has_rows()) return encoder.add_file(file.path);
  RowReader rows(file.path, file.format, columns);
  while (const std::optional<Row> row = rows.next()) {
    const auto* const text = std::get_if<std::string>(&*row);
    if (text == nullptr) {
      bad_input(
          "{} holds a prompt or messages, and a token file cannot say which tokens have loss. Name the file itself in "
          "data.train.",
          rows.place());
    }
    encoder.add_text(*text);
  }
}

Documents tokenize_documents(std::span<const DataFile> files, const Config& config, const Tokenizer& tokenizer,
                             int threads) {
  const ContentKey key = cache_key(files, config, fmt::format("documents {}", tokenizer.fingerprint()));
  const auto [tokens, counts] =
      cached_tokens_with<DocumentCounts>(key.value(), tokenizer.vocab(), [&](const TokenSink& sink) {
        ProgressBar progress("tokenizing", std::nullopt, "tokens");
        int64_t count = 0;
        DocumentEncoder encoder(tokenizer, threads, [&](std::span<const int32_t> ids) {
          sink(ids);
          progress.show(count += std::ssize(ids));
        });
        const Columns columns(config);
        for (const DataFile& file : files) add_documents(file, columns, encoder);
        encoder.flush();
        key.require_unchanged();
        return encoder.counts();
      });
  return {tokens, counts};
}

PackedRows pack_rows(std::span<const DataFile> files, Share share, const Config& config, const Tokenizer* tokenizer,
                     int threads) {
  // Under "next_token", rows count that "auto" refuses.
  return tokenize_rows<PackedRows>(config.train.objective ? "rows for the next token" : "rows", files, share, config,
                                   tokenizer, threads);
}

StoredPairs store_pairs(std::span<const DataFile> files, Share share, const Config& config, const Tokenizer* tokenizer,
                        int threads) {
  return tokenize_rows<StoredPairs>(config.train.objective ? "pairs for DPO" : "pairs", files, share, config, tokenizer,
                                    threads);
}

}  // namespace snug
