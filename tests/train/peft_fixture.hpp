// Two tiny bases with adapters of `peft`'s; tests/fixtures/make_peft.py makes them.
#pragma once

#include <cmath>

#include "base/files.hpp"
#include "base/json.hpp"
#include "tests/support/training.hpp"

namespace snug::test {

inline const fs::path kPeft = "tests/fixtures/peft";

inline Json read_json(const fs::path& file) { return Json::parse(content_of(file)); }

inline void change_json(const fs::path& file, const Json& changes) {
  Json fields = read_json(file);
  fields.update(changes);
  write_file(file, fields.dump());
}

// Not a number if the evaluation failed.
inline double loss_in(const Outcome& evaluation) {
  EXPECT_TRUE(ended(evaluation, 0));
  return evaluation.status == 0 ? Json::parse(evaluation.out).at("loss").get<double>() : NAN;
}

inline Outcome evaluate_on_tokens(const fs::path& model, const Words& settings = {}) {
  const Words usual = {"model.from=" + model.string(), "data.val=" + (kPeft / "tokens.bin").string(),
                       "train.device=cpu"};
  return run_snug(Words{"eval", kPeft / "llama/run.toml", "--json"} + set(usual + settings));
}

inline double loss_on_tokens(const fs::path& model, const Words& settings = {}) {
  return loss_in(evaluate_on_tokens(model, settings));
}

}  // namespace snug::test
