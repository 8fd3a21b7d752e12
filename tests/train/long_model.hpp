#pragma once

#include "base/json.hpp"
#include "tests/support/launchers.hpp"

namespace snug::test {

// An MLP's tile has a multiple of 128 rows of each sequence, so this is three tiles at most, and the last is short.
inline constexpr int64_t kLongLength = 270;

// The family's fixture with that context, and weights drawn at random. Each is made once.
inline std::filesystem::path long_model(const std::string& family) {
  static std::map<std::string, Training> drawn;
  const TempFolder sizes;
  Json config = Json::parse(content_of(fixture_of(family) / "model/config.json"));
  config[family == "gpt2" ? "n_positions" : "max_position_embeddings"] = kLongLength;
  sizes.write("config.json", config.dump());
  const Words settings = {"model.from=" + sizes.path().string(), "model.init=random", "optimizer.lr=0",
                          "train.device=cpu"};
  return drawn.try_emplace(family, settings, Words{}, kShortRun).first->second.path("final");
}

inline Words on_long_sequences(const std::string& family) {
  return {"model.from=" + long_model(family).string(), "data.seq_len=" + std::to_string(kLongLength),
          "train.batch_size=3"};
}

}  // namespace snug::test
