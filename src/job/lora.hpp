// Which adapters a job trains: those that its config asks for, or those that model.from holds.
#pragma once

#include "job/job.hpp"

namespace snug {

// The embedding table and the LM head. They are the same parameter if the model ties them.
struct VocabTables {
  Parameter embedding, head;
  int64_t padding_id;  // as in EmbeddingShape

  bool are_tied() const { return embedding.name == head.name; }
};
VocabTables vocab_tables(const Model& model);

// The names of the layers that have an adapter among these parameters.
std::set<std::string> adapted_layers(const std::vector<Parameter>& parameters);

// The adapters that `peft` would create from this config on this model.
Lora lora_of(const AdapterConfig& adapters, const Model& model);

// Sets the job's `lora` and `start_adapters`, and the rank and alpha of its config. Every rank calls it.
void choose_adapters(Job& job, Job::Use use);

// The ids of added tokens. Only these may be untrained: all others come from text, which the model has seen too.
std::vector<int32_t> added_ids(const Tokenizer& tokenizer);

// For a job that is planned without its data and weights: assumes the most trainable token rows that its run could
// have.
void allow_for_token_rows(Job& job);

}  // namespace snug
