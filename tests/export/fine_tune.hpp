// Short fine-tunes of a small bf16 model with a chat tokenizer.
#pragma once

#include <fmt/format.h>

#include "base/json.hpp"
#include "tests/support/launchers.hpp"

namespace snug::test {

namespace fs = std::filesystem;

inline const fs::path kChatTokenizer = fs::absolute("tests/fixtures/chat/chatml");
inline constexpr int kEndOfText = 311, kEndOfTurn = 313;

inline Json json_in(const fs::path& file) { return Json::parse(content_of(file)); }
inline std::string weights_in(const fs::path& model) { return content_of(model / "model.safetensors"); }

class FineTune : public testing::Test {
 protected:
  void SetUp() override {
    std::string rows;
    for (const char* thing : {"lamp", "door", "well", "roof", "path", "gate"}) {
      rows +=
          fmt::format(R"({{"prompt": "Where is the {0}?", "completion": " The {0} is by the barn."}})", thing) + "\n";
    }
    folder_.write("rows.jsonl", rows);
    // The noise of stochastic rounding falls with the root of the number of weights.
    const Words sizes = {"model.family=llama", "model.layers=2", "model.width=128", "model.heads=2"};
    const Words untrained = {"optimizer.lr=0", "train.steps=1", "output.dtype=bf16", "output.dir=" + path("base")};
    const fs::path config = folder_.write("base.toml", "[data]\ntrain = 'rows.jsonl'\nseq_len = 64\n");
    const Words tokenizer = {"data.tokenizer=" + kChatTokenizer.string(), "train.batch_size=1", "train.device=cpu"};
    ASSERT_TRUE(ended(run_snug(Words{"train", config} + set(sizes + untrained + tokenizer)), 0));
    fs::rename(path("base/final"), path("model"));
    folder_.write("run.toml", fmt::format(R"(
      model = {{ from = "model" }}
      data = {{ train = "rows.jsonl", val = "rows.jsonl", seq_len = 64 }}
      train = {{ steps = 6, batch_size = 2, threads = 1, device = "cpu" }}
      optimizer = {{ lr = 3e-6, schedule = "constant" }}
      output = {{ dir = "{}" }})",
                                          path("run")));
  }

  std::string path(const std::string& name) const { return folder_ / name; }

  Outcome train(const Words& settings = {}, const Words& launcher = {}, const Words& flags = {}) const {
    return run_snug(Words{"train", path("run.toml")} + set(settings) + flags, launcher);
  }
  // Of the files, in fp32 on the CPU.
  double loss_of(const std::string& model, const Words& settings = {}) const {
    const Outcome outcome =
        run_snug(Words{"eval", path("run.toml"), "--json"} + set(Words{"model.from=" + path(model)} + settings));
    EXPECT_TRUE(ended(outcome, 0));
    return Json::parse(outcome.out).at("loss");
  }
  std::vector<Json> metrics(const std::string& run = "run") const {
    std::vector<Json> lines;
    std::ifstream file(path(run + "/metrics.jsonl"));
    for (std::string line; std::getline(file, line);) lines.emplace_back(Json::parse(line)).erase("tokens_per_s");
    return lines;
  }

  TempFolder folder_;
};

}  // namespace snug::test
