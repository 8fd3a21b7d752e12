#pragma once

#include <string>
#include <vector>

#include "data/token_file.hpp"
#include "data/tokenizer/tokenizer.hpp"

namespace snug {

// Encodes documents of any size on several threads, a few MiB at a time. The sink gets the ids of
// Tokenizer::encode_document, in order and on the caller's thread.
class DocumentEncoder {
 public:
  DocumentEncoder(const Tokenizer& tokenizer, int threads, TokenSink sink);

  void add_text(std::string_view text);
  void add_file(const fs::path& text_file);
  // Encodes what is still waiting. Call it after the last document.
  void flush();

  int64_t documents() const { return documents_; }

 private:
  struct Piece {
    std::string text;
    bool opens, closes;  // its document
    std::vector<int32_t> ids;
  };

  void add_document(std::string_view name, const std::function<bool(std::string&)>& append_more);
  void add_piece(Piece piece);

  const Tokenizer& tokenizer_;
  int threads_;
  TokenSink sink_;
  std::vector<Piece> waiting_;
  int64_t waiting_bytes_ = 0;
  int64_t documents_ = 0;
};

}  // namespace snug
