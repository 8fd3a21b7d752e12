// Which adapters a job trains: those that its config asks for, or those that model.from holds.
#pragma once

#include "job/job.hpp"

namespace snug {

// The same parameter, if they are tied.
struct VocabTables {
  Parameter embedding, head;
  int64_t padding_id;  // as in EmbeddingShape

  bool are_tied() const { return embedding.name == head.name; }
};
VocabTables vocab_tables(const Model& model);

// What `peft` makes of this config on this model.
Lora lora_of(const AdapterConfig& adapters, const Model& model);

// Sets the job's `lora` and `start_adapters`, and the rank and alpha of its config. Every rank calls it.
void choose_adapters(Job& job, Job::Use use);

// The ids that a run may find unlearned: a tokenizer learns all others from text, and so has the model.
std::vector<int32_t> added_ids(const Tokenizer& tokenizer);

// For a job that is planned without its data and weights: gives it as many rows of tokens as its run could train.
void allow_for_token_rows(Job& job);

}  // namespace snug
