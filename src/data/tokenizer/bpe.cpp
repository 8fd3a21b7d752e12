#include "data/tokenizer/bpe.hpp"

#include <algorithm>
#include <bit>
#include <functional>

#include "base/text.hpp"

namespace snug {
namespace {

size_t slots_for(size_t entries) { return std::bit_ceil(2 * entries + 1); }

}  // namespace

Bpe::Bpe(BpeModel model)
    : model_(std::move(model)),
      ranks_(slots_for(model_.merges.size())),
      whole_words_(slots_for(model_.tokens.size()), kNoToken) {
  for (int32_t rank = 0; rank < std::ssize(model_.merges); ++rank) {
    const auto [left, right, result] = model_.merges[rank];
    ranks_[rank_slot(left, right)] = {left, right, rank};
    if (tokens()[left].empty() || tokens()[right].empty()) continue;
    joins_.insert(tokens()[left].back(), tokens()[right].front());
  }
  for (int byte = 0; byte < 256; ++byte) {
    if (model_.byte_ids[byte] != kNoToken) continue;
    joins_.insert_all_before(byte);
    joins_.insert_all_after(byte);
  }

  Scratch scratch;
  std::vector<int32_t> ids;
  for (int32_t id = 0; id < std::ssize(tokens()); ++id) {
    ids.clear();
    if (!model_.ignores_merges) merge(tokens()[id], scratch, ids);
    if (model_.ignores_merges || (ids.size() == 1 && ids.front() == id)) whole_words_[word_slot(tokens()[id])] = id;
  }
}

size_t Bpe::rank_slot(int32_t left, int32_t right) const {
  const uint64_t pair = static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
  for (size_t slot = pair * 0x9e3779b97f4a7c15 >> 36;; ++slot) {
    slot &= ranks_.size() - 1;
    if ((ranks_[slot].left == left && ranks_[slot].right == right) || ranks_[slot].rank < 0) return slot;
  }
}

size_t Bpe::word_slot(std::string_view word) const {
  for (size_t slot = std::hash<std::string_view>()(word);; ++slot) {
    slot &= whole_words_.size() - 1;
    if (whole_words_[slot] == kNoToken || tokens()[whole_words_[slot]] == word) return slot;
  }
}

void Bpe::encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const {
  const int32_t id = whole_words_[word_slot(word)];
  id == kNoToken ? merge(word, scratch, ids) : ids.push_back(id);
}

void Bpe::spell(std::string_view word, std::vector<Scratch::Symbol>& symbols) const {
  symbols.clear();
  const auto add = [&](int32_t id) {
    const auto at = static_cast<int32_t>(symbols.size());
    symbols.push_back({id, at - 1, at + 1});
  };
  bool follows_unknown = false;
  while (!word.empty()) {
    if (!model_.character_ids.empty()) {
      const Character next = first_character(word);
      if (const auto found = model_.character_ids.find(next.code);
          next.bytes > 0 && found != model_.character_ids.end()) {
        add(found->second);
        word.remove_prefix(next.bytes);
        continue;
      }
    }
    const int32_t id = model_.byte_ids[static_cast<unsigned char>(word.front())];
    if (id != kNoToken) {
      add(id);
    } else if (model_.unknown != kNoToken && !(follows_unknown && model_.fuses_unknown)) {
      add(model_.unknown);
    }
    follows_unknown = id == kNoToken;
    word.remove_prefix(1);
  }
}

void Bpe::merge(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const {
  std::vector<Scratch::Symbol>& symbols = scratch.symbols;
  std::vector<uint64_t>& queue = scratch.queue;
  spell(word, symbols);
  const auto count = static_cast<int32_t>(symbols.size());
  const auto offer = [&](int32_t at) {
    if (at < 0 || symbols[at].next == count) return;
    const int32_t rank = ranks_[rank_slot(symbols[at].id, symbols[symbols[at].next].id)].rank;
    if (rank < 0) return;
    queue.push_back(static_cast<uint64_t>(rank) << 32 | at);
    std::push_heap(queue.begin(), queue.end(), std::greater<>());
  };
  for (int32_t at = 0; at < count; ++at) offer(at);

  while (!queue.empty()) {
    std::pop_heap(queue.begin(), queue.end(), std::greater<>());
    const BpeModel::Merge& best = model_.merges[queue.back() >> 32];
    const auto at = static_cast<int32_t>(queue.back());
    queue.pop_back();
    Scratch::Symbol& left = symbols[at];
    // Either side may have merged with another since the pair was offered.
    if (left.id != best.left || left.next == count || symbols[left.next].id != best.right) continue;
    symbols[left.next].id = kNoToken;
    left.id = best.result;
    left.next = symbols[left.next].next;
    if (left.next < count) symbols[left.next].previous = at;
    offer(left.previous);
    offer(at);
  }
  for (int32_t at = 0; at < count; at = symbols[at].next) ids.push_back(symbols[at].id);
}

}  // namespace snug
