// Tokenizes files of text and rows, through the token cache.
#pragma once

#include <cstdint>
#include <span>

#include "data/data_files.hpp"
#include "data/document_encoder.hpp"
#include "data/packed_rows.hpp"
#include "data/stored_pairs.hpp"

namespace snug {

// A file of text is one document, and so is each "text" row. Other rows are bad input.
void add_documents(const DataFile& file, const Columns& columns, DocumentEncoder& encoder);

struct Documents {
  TokenArray tokens;
  DocumentCounts counts;
};
// Concatenates all the documents into one cache entry.
Documents tokenize_documents(std::span<const DataFile> files, const Config& config, const Tokenizer& tokenizer,
                             int threads);

// All of the data, or one side of the split by data.val_fraction.
enum class Share { whole, kept, held_out };

// For rows of prompts, messages or ids. The last need no tokenizer.
PackedRows pack_rows(std::span<const DataFile> files, Share share, const Config& config, const Tokenizer* tokenizer,
                     int threads);
// For rows of a chosen and a rejected reply.
StoredPairs store_pairs(std::span<const DataFile> files, Share share, const Config& config, const Tokenizer* tokenizer,
                        int threads);

}  // namespace snug
