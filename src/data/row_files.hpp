// JSONL files as ids, by way of the token cache.
#pragma once

#include <cstdint>
#include <span>

#include "config/config.hpp"
#include "data/packed_rows.hpp"
#include "data/token_file.hpp"
#include "data/tokenizer/tokenizer.hpp"

namespace snug {

struct TextRows {
  TokenArray tokens;
  int64_t documents;
};

// For "text" rows, each of which is a document.
TextRows tokenize_text_rows(std::span<const fs::path> files, const Tokenizer& tokenizer, int threads);

// All of the data, or one side of the cut that data.val_fraction makes.
enum class Share { whole, kept, held_out };

// For rows of prompts or messages.
PackedRows pack_rows(std::span<const fs::path> files, Share share, const Config& config, const Tokenizer& tokenizer,
                     int threads);

}  // namespace snug
