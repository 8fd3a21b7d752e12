// Training runs, and what they wrote.
#pragma once

#include <map>

#include "tests/support/command.hpp"
#include "tests/support/temp_folder.hpp"

namespace snug::test {

// A tiny GPT-2 with five steps of PyTorch's beside it; tests/fixtures/make_gpt2.py makes it.
inline const std::filesystem::path kFixture = "tests/fixtures/gpt2";

using Tensors = std::map<std::string, std::vector<float>>;
Tensors read_tensors(const std::filesystem::path& file);

// What training did to all the weights, between two model folders. The keys' bias is left out: its gradient is rounding
// noise, which both optimizers turn into whole steps.
std::vector<float> update_of(const std::filesystem::path& trained, const std::filesystem::path& model);

// |actual - expected| / |expected|, in the L2 norm.
double relative_error(const std::vector<float>& actual, const std::vector<float>& expected);

struct Metrics {
  double loss, grad_norm, lr;
  double aux_loss = 0;  // of a model with experts
  bool operator==(const Metrics&) const = default;
};

// `snug train`, into a folder of its own.
struct Training {
  explicit Training(const Words& settings, const Words& launcher = {},
                    const std::filesystem::path& config = kFixture / "run.toml");

  std::filesystem::path path(const char* name) const { return folder / "run" / name; }
  std::vector<Metrics> metrics() const;
  Tensors gradients() const { return read_tensors(path("gradients.safetensors")); }
  Tensors weights() const { return read_tensors(path("final/model.safetensors")); }

  TempFolder folder;
  Outcome outcome;
};

// Whether both runs succeeded, with the same losses, norms and final weights to the bit.
::testing::AssertionResult same_bits(const Training& first, const Training& second);

// Relative errors: of the worst step, and of what all steps did to the weights.
struct Rounding {
  double loss, grad_norm, update;
};
inline constexpr Rounding kFp32Rounding{1e-6, 1e-5, 1e-4};
inline constexpr Rounding kBf16Rounding{0x1p-10, 0x1p-8, 0x1p-5};

// Of two runs that both started from `model`.
Rounding difference(const Training& run, const Training& plain, const std::filesystem::path& model);
void expect_the_same_to_rounding(const Training& run, const Training& plain, const Rounding& rounding,
                                 const std::filesystem::path& model = kFixture / "model");

// A job on a folder's model, and what PyTorch computed on it. The folder's first job is run.toml, with expected.json,
// gradients.safetensors and final.safetensors. Another is NAME.toml, with NAME_ before those.
struct Fixture {
  std::filesystem::path folder = kFixture;
  std::string name;

  std::filesystem::path config() const { return folder / ((name.empty() ? "run" : name) + ".toml"); }
  std::filesystem::path file(const char* base) const { return folder / (name.empty() ? base : name + "_" + base); }
};
inline const Fixture kAdafactor{kFixture, "adafactor"};

void expect_steps(const Training& run, const Fixture& fixture, double loss_error, double norm_error);
void expect_update(const Training& run, const Fixture& fixture, double error);

// Holds each gradient's relative error, by name, to that of the fixture's job under PyTorch's bf16 autocast
// with a bf16 residual stream.
void expect_as_close_as_autocast(const std::map<std::string, double>& errors, const Fixture& fixture);

// The gradients, steps and final weights of the fixture's job, with debug.gradients.
void expect_pytorch_in_fp32(const Training& run, const Fixture& fixture = {});
void expect_pytorch_in_bf16(const Training& run, const Fixture& fixture = {});

// The families beside GPT-2. Each has a folder of that name, which tests/fixtures/make_llamas.py makes.
inline const std::string kLlamaFamilies[] = {
    "llama", "qwen2",   "qwen3", "qwen3_moe", "mixtral", "mistral",          "gemma2",      "gemma3_text",
    "phi3",  "smollm3", "olmo2", "olmo3",     "granite", "granitemoehybrid", "qwen3_5_text"};
inline std::filesystem::path fixture_of(const std::string& family) { return kFixture.parent_path() / family; }

// What the tests of memory settings and of ranks train.
struct Subject {
  std::string family = "gpt2";
  std::string method;  // a name for the settings
  Words settings;

  std::string name() const { return method.empty() ? family : family + "_" + method; }
  std::filesystem::path model() const { return fixture_of(family) / "model"; }
  Words words() const { return Words{"model.from=" + model().string()} + settings; }
};
// Beside plain GPT-2.
inline const Subject kOtherSubjects[] = {
    {"llama"},
    {"qwen2"},
    {"qwen3"},
    {"qwen3_moe"},
    {"mixtral"},
    {"llama", "lora", {"model.lora_rank=4", "model.lora_alpha=32"}},
    {"qwen3_moe", "lora", {"model.lora_rank=4", "model.lora_alpha=32"}},
    {"gpt2", "sam", {"optimizer.sam_rho=0.05"}},
    {"mixtral", "partial_sam", {"optimizer.sam_rho=0.05", "optimizer.sam_fraction=0.4"}},
    {"llama", "lora_partial_sam", {"model.lora_rank=4", "optimizer.sam_rho=0.05", "optimizer.sam_fraction=0.2"}},
    {"qwen3_5_text"},
};

// Adds to a table of settings one of `rows` for each other subject, in turn; or all of them for each.
template <class Row>
std::vector<Row> with_other_subjects(std::vector<Row> table, const std::vector<Row>& rows, bool takes_all) {
  size_t turn = 0;
  for (const Subject& subject : kOtherSubjects) {
    for (size_t count = takes_all ? rows.size() : 1; count > 0; --count) {
      table.emplace_back(rows[turn++ % rows.size()]).subject = subject;
    }
  }
  return table;
}

}  // namespace snug::test
