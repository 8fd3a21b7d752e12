#include "train/new_tokens.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/json.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "job/lora.hpp"
#include "weights/unlearned_rows.hpp"

namespace snug {
namespace {

constexpr int64_t kMostTokensSearched = 1 << 26;  // of larger data, in sequences spread over all of it
constexpr size_t kMostTokensNamed = 8;

// Indexed by token id.
struct TokenUses {
  std::vector<bool> as_input, as_target;
};

// An input counts only if a loss depends on it, which leaves out padding.
TokenUses uses_in(const Batches& data, int64_t length, int64_t vocab) {
  TokenUses uses{std::vector<bool>(vocab), std::vector<bool>(vocab)};
  std::vector<int32_t> tokens(length), targets(length), first_visible(length);
  const int64_t stride = ceil_div(data.sequences() * length, kMostTokensSearched);
  for (int64_t sequence = 0; sequence < data.sequences(); sequence += stride) {
    data.read(sequence, tokens.data(), targets.data(), first_visible.data());
    int64_t seen_from = length;
    for (int64_t at = length - 1; at >= 0; --at) {
      if (targets[at] != kNoTarget) {
        uses.as_target[targets[at]] = true;
        seen_from = first_visible[at];
      }
      if (at >= seen_from) uses.as_input[tokens[at]] = true;
    }
  }
  return uses;
}

// Adds the untrained rows that the data needs to `rows`. The embedding is judged for inputs and the head for targets: a
// token that only ever starts a text has a trained row in the embedding, and none in an untied head.
void add_unlearned(const Job& job, const Batches& data, const StartingWeights& start, TokenRows& rows) {
  const int64_t vocab = job.model->sizes().vocab;
  const TokenUses uses = uses_in(data, job.config.data.seq_len, vocab);
  std::vector<int32_t> ids = added_ids(*job.tokenizer);
  std::erase_if(ids, [&](int32_t id) { return id >= vocab || !(uses.as_input[id] || uses.as_target[id]); });

  const VocabTables tables = vocab_tables(*job.model);
  const std::vector<RowTraits> in_head = judge_rows(tables.head, start.source, ids, job.threads);
  const std::vector<RowTraits> in_embedding =
      tables.are_tied() ? in_head : judge_rows(tables.embedding, start.source, ids, job.threads);
  for (size_t at = 0; at < ids.size(); ++at) {
    const int32_t id = ids[at];
    // Only the head shows that a row is still random: a trained embedding row may well resemble no other.
    const auto add_if_unlearned = [&](const Parameter& table, const RowTraits& traits) {
      if (!traits.is_placeholder && !in_head[at].is_noise) return;
      std::vector<int32_t>& chosen = rows[table.layer()];
      if (std::find(chosen.begin(), chosen.end(), id) == chosen.end()) chosen.push_back(id);
    };
    if (uses.as_input[id] && id != tables.padding_id) add_if_unlearned(tables.embedding, in_embedding[at]);
    if (uses.as_target[id]) add_if_unlearned(tables.head, in_head[at]);
  }
}

void describe_token_rows(const Job& job) {
  std::set<int32_t> ids;
  for (const auto& [table, some] : job.lora.tokens) ids.insert(some.begin(), some.end());
  if (ids.empty()) return;
  std::vector<std::string> names;
  for (auto id = ids.begin(); id != ids.end() && names.size() < kMostTokensNamed; ++id) {
    names.push_back(job.tokenizer ? std::string(job.tokenizer->bytes_of(*id)) : std::to_string(*id));
  }
  log::info("LoRA also trains the rows of {}: {}{}", counted(std::ssize(ids), "token"), fmt::join(names, " "),
            names.size() < ids.size() ? " and more" : "");
}

}  // namespace

void choose_token_rows(Job& job, const Batches& data, const StartingWeights& start,
                       const std::optional<fs::path>& checkpoint) {
  if (job.lora.rank == 0) return;
  TokenRows& rows = job.lora.tokens;
  if (job.world.is_first() && checkpoint) {
    rows = lora_of(read_adapter_config(*checkpoint), *job.model).tokens;
  } else if (job.world.is_first() && job.config.model.lora_tokens && job.tokenizer) {
    add_unlearned(job, data, start, rows);
  }
  rows = Json::parse(job.world.all_gather(Json(rows).dump())[0]).get<TokenRows>();
  describe_token_rows(job);
}

}  // namespace snug
