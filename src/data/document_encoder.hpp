#pragma once

#include <string>
#include <vector>

#include "data/length_spread.hpp"
#include "data/token_file.hpp"
#include "data/tokenizer/tokenizer.hpp"

namespace snug {

struct DocumentCounts {
  LengthSpread lengths;
  int64_t largest_id = 0;
};

// The last id that is not white space. If that is the end-of-text token, the text needs no second one.
std::optional<int32_t> last_visible_id(std::span<const int32_t> ids, const Tokenizer& tokenizer);

// Encodes documents of any size on several threads, a few MiB at a time. The sink gets their ids in order, on the
// caller's thread. Each document gets the tokenizer's BOS (first_id) and end-of-text tokens, unless its text already
// has them.
class DocumentEncoder {
 public:
  DocumentEncoder(const Tokenizer& tokenizer, int threads, TokenSink sink);

  void add_text(std::string_view text);
  void add_file(const fs::path& text_file);
  // Encodes what is still waiting. Call it after the last document.
  void flush();

  DocumentCounts counts() const { return {lengths_.spread(), largest_id_}; }

 private:
  struct Piece {
    std::string text;
    bool opens, closes;  // whether it is its document's first piece, and its last
    std::vector<int32_t> ids;
  };

  void add_document(std::string_view name, const std::function<bool(std::string&)>& append_more);
  void add_piece(Piece piece);

  const Tokenizer& tokenizer_;
  int threads_;
  TokenSink sink_;
  std::vector<Piece> waiting_;
  int64_t waiting_bytes_ = 0;
  LengthCounter lengths_;
  int64_t length_ = 0;        // so far, of the document that the sink is getting
  bool has_its_end_ = false;  // likewise
  int32_t largest_id_ = 0;
};

}  // namespace snug
