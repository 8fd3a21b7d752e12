// NF4 against bitsandbytes, and QLoRA against `peft` (tests/fixtures/make_nf4.py).
#include "kernels/cpu/nf4.hpp"

#include <cstring>
#include <numeric>

#include "store/safetensors.hpp"
#include "tests/support/cuda_for_tests.hpp"
#include "tests/train/peft_fixture.hpp"

namespace snug::test {
namespace {

const fs::path kNf4 = "tests/fixtures/nf4";

// As make_nf4.py builds it.
std::vector<float> matrix_to_quantize(int64_t elements) {
  std::vector<float> all;
  for (const auto& [name, values] : read_tensors(kFixture / "model/model.safetensors"))
    all.insert(all.end(), values.begin(), values.end());
  all.resize(elements);
  std::fill_n(all.begin() + 64, 64, 0);
  return all;
}

TEST(Nf4, HasTheBitsOfBitsandbytes) {
  const StoredTensors stored = open_safetensors(kNf4 / "matrix.safetensors");
  for (const std::string name : {"nested", "plain"}) {
    SCOPED_TRACE(name);
    const Nf4Layout layout{int64_t{1667} * 24, name == "nested"};
    const std::vector<float> matrix = matrix_to_quantize(layout.elements);
    cpu::Nf4Quantizer quantizer(layout, 3);
    quantizer.append(std::span(matrix).first(int64_t{100} * kNf4Block));
    quantizer.append(std::span(matrix).subspan(int64_t{100} * kNf4Block));
    const std::vector<std::byte> ours = quantizer.finish();
    const auto expect_part = [&](const std::string& suffix, int64_t offset) {
      const StoredTensor& part = stored.at(name + suffix);
      const std::string theirs = part.file->read_up_to(part.offset, part.bytes());
      EXPECT_EQ(std::memcmp(&ours[offset], theirs.data(), theirs.size()), 0) << suffix;
    };
    expect_part("", Nf4Layout::codes());
    expect_part(".absmax", layout.scales());
    expect_part(".quant_map", offsetof(Nf4Header, values));
    if (!layout.is_nested) continue;
    expect_part(".nested_quant_map", offsetof(Nf4Header, nested_values));

    // The offset is the mean of the scales. PyTorch sums them in fp32, in an order that depends on the machine, so its
    // last bit is not to be had. A group's scale is a distance from the offset, and moves with it.
    const auto numbers_of = [&](const char* part) {
      std::vector<float> numbers(stored.at(part).elements);
      stored.at(part).read(0, numbers);
      return numbers;
    };
    const std::vector<float> scales = numbers_of("plain.absmax"), groups = numbers_of("nested.nested_absmax");
    const float offset = reinterpret_cast<const Nf4Header*>(ours.data())->offset;
    const double sum = std::accumulate(scales.begin(), scales.end(), 0.0);
    EXPECT_EQ(offset, static_cast<float>(sum / static_cast<double>(scales.size())));
    const StoredTensor& state = stored.at("nested.quant_state.bitsandbytes__nf4");
    const float their_offset = Json::parse(state.file->read_up_to(state.offset, state.bytes())).at("nested_offset");
    const auto ulp = [](float x) { return std::nextafter(x, INFINITY) - x; };
    EXPECT_NEAR(offset, their_offset, ulp(offset));
    const auto* our_groups = reinterpret_cast<const float*>(&ours[layout.group_scales()]);
    ASSERT_EQ(groups.size(), 3);
    for (size_t at = 0; at < groups.size(); ++at)
      EXPECT_NEAR(our_groups[at], groups[at], std::max(ulp(offset), ulp(groups[at]))) << at;
  }
}

struct QLoraCase {
  std::string family, folder;
  bool is_stored;  // or else snug quantises the base as it loads

  std::string name() const { return folder + (is_stored ? "_stored" : "_as_it_loads"); }
  fs::path base() const { return (is_stored ? kNf4 / folder : kPeft / family) / "model"; }
  Words settings() const { return is_stored ? Words{} : Words{"model.frozen_dtype=nf4"}; }
};

void PrintTo(const QLoraCase& row, std::ostream* out) { *out << row.name(); }

// Goes on from adapters whose B is not zero.
class QLora : public ::testing::TestWithParam<QLoraCase> {
 protected:
  Training train(const Words& settings) const {
    fs::copy(kNf4 / GetParam().family / "adapter", adapters_.path());
    change_json(adapters_ / "adapter_config.json", {{"base_model_name_or_path", fs::absolute(GetParam().base())}});
    const Words usual = {"model.from=" + adapters_.path().string(), "debug.gradients=true", "debug.poison=true"};
    return Training(usual + GetParam().settings() + settings, {}, kPeft / "llama/run.toml");
  }

  std::map<std::string, double> gradient_errors(const Training& run) const {
    const Tensors ours = run.gradients();
    std::map<std::string, double> errors;
    for (const auto& [name, values] : read_tensors(fixture_.file("gradients.safetensors")))
      errors[name] = relative_error(ours.at(name), values);
    EXPECT_EQ(errors.size(), ours.size());
    return errors;
  }

  Fixture fixture_{kNf4 / GetParam().folder};
  TempFolder adapters_;
};

TEST_P(QLora, MatchesPeft) {
  const Training run = train({"train.device=cpu"});
  ASSERT_TRUE(ended(run.outcome, 0));
  for (const auto& [name, error] : gradient_errors(run)) EXPECT_LE(error, 1e-5) << name;
  expect_steps(run, fixture_, 1e-6, 1e-5);
}

TEST_P(QLora, OnCudaIsAsCloseToPeftAsAutocast) {
  SNUG_NEEDS_CUDA();
  const Training run = train({"train.device=cuda", "kernels.tune=false"});
  ASSERT_TRUE(ended(run.outcome, 0));
  expect_as_close_as_autocast(gradient_errors(run), fixture_);
  expect_steps(run, fixture_, 0x1p-8, 0x1p-5);
}

// The run's validation computes with the adapters beside the NF4 weights, so it is a witness of the merge.
TEST_P(QLora, WritesAPlainModelThatHasTheLoggedLoss) {
  const fs::path base = GetParam().base();
  const Words settings = {"model.from=" + base.string(),
                          "model.lora_rank=2",
                          "optimizer.lr=0.03",
                          "output.dtype=fp32",
                          "data.val=" + (kPeft / "tokens.bin").string(),
                          "train.device=cpu"};
  const Training run(settings + GetParam().settings(), {}, kPeft / "llama/run.toml");
  ASSERT_TRUE(ended(run.outcome, 0));
  const double logged = read_json(run.path("final/validation.json"))["val_loss"];
  ASSERT_GT(std::abs(loss_on_tokens(base, GetParam().settings()) - logged), 0.1);
  for (const char* name : {"final", "final/adapter", "step-4"}) {
    EXPECT_NEAR(loss_on_tokens(run.path(name)), logged, 1e-5) << name;
    EXPECT_NEAR(loss_on_tokens(run.path(name), {"model.frozen_dtype=nf4"}), logged, 1e-5) << name;
  }
  EXPECT_FALSE(read_json(run.path("final/config.json")).contains("quantization_config"));

  const TempFolder exported;
  ASSERT_TRUE(ended(run_snug({"export", run.path("step-4"), "--out", exported.path(), "--dtype", "fp32"}), 0));
  EXPECT_EQ(read_tensors(exported / "model.safetensors"), run.weights());
  EXPECT_FALSE(read_json(exported / "config.json").contains("quantization_config"));

  for (const fs::path& merged : {run.path("final"), exported.path()}) {
    const Words again = {"model.from=" + merged.string(), "model.frozen_dtype=nf4"};
    EXPECT_TRUE(
        ended(Training(settings + again, {}, kPeft / "llama/run.toml").outcome, 2, {"round most of them away"}));
  }
}

INSTANTIATE_TEST_SUITE_P(, QLora,
                         ::testing::Values(QLoraCase{"llama", "llama", true}, QLoraCase{"llama", "llama", false},
                                           QLoraCase{"llama", "llama_fp32_scales", true},
                                           QLoraCase{"gpt2", "gpt2", true}, QLoraCase{"gpt2", "gpt2", false}),
                         [](const auto& row) { return row.param.name(); });

// With no learning, final/ holds the expanded weights. Plain LoRA on those must be the same run.
TEST(Nf4, ExpertsTrainAsOnTheirExpandedWeights) {
  const fs::path folder = fixture_of("mixtral"), config = folder / "run.toml";
  const Words lora = {"model.lora_rank=3", "train.device=cpu", "output.dtype=fp32"};
  const Training still(lora + Words{"model.frozen_dtype=nf4", "optimizer.lr=0", "train.steps=1"}, {}, config);
  ASSERT_TRUE(ended(still.outcome, 0));
  const Tensors expanded = still.weights();
  for (const auto& [name, values] : read_tensors(folder / "model/model.safetensors")) {
    // Sixteen values leave an error of about 9% on normal weights. The router stays as it is.
    const double error = relative_error(expanded.at(name), values);
    const bool is_quantized = name.find(".experts.") != std::string::npos || name.ends_with("_proj.weight");
    EXPECT_TRUE(is_quantized ? error > 0.05 && error < 0.15 : error == 0) << name << ": " << error;
  }
  const TempFolder plain;
  for (const char* name : {"config.json", "model.safetensors"}) fs::copy(still.path("final") / name, plain / name);
  EXPECT_TRUE(same_bits(Training(lora + Words{"model.frozen_dtype=nf4"}, {}, config),
                        Training(lora + Words{"model.from=" + plain.path().string()}, {}, config)));
}

// The config names no skipped module, as for the experts of a model that `transformers` has quantised.
TEST(Nf4, WhatAQuantizedFolderStoresPlainStaysSo) {
  const TempFolder folder;
  fs::copy(kPeft / "llama/model", folder.path());
  const Json quantization = read_json(kNf4 / "llama/model/config.json").at("quantization_config");
  change_json(folder / "config.json", {{"quantization_config", quantization}});
  EXPECT_EQ(loss_on_tokens(folder.path()), loss_on_tokens(kPeft / "llama/model"));
  EXPECT_NE(loss_on_tokens(folder.path()), loss_on_tokens(kPeft / "llama/model", {"model.frozen_dtype=nf4"}));
}

// A copy of the quantised Llama, to be changed.
class Nf4Refusal : public ::testing::Test {
 protected:
  Nf4Refusal() { fs::copy(kNf4 / "llama/model", model_.path()); }

  Outcome train(const Words& settings = {}) const {
    const Words usual = {"model.from=" + model_.path().string(), "model.lora_rank=2", "train.device=cpu"};
    return Training(usual + settings, {}, kPeft / "llama/run.toml").outcome;
  }

  void change_quantization(const Json& changes) const {
    Json fields = read_json(kNf4 / "llama/model/config.json").at("quantization_config");
    fields.update(changes);
    change_json(model_ / "config.json", {{"quantization_config", fields}});
  }

  // Writes the weights again, with `change` applied to the values of one tensor. None leaves it out.
  void change_tensor(const std::string& changed, const std::function<void(std::vector<float>&)>& change) const {
    std::vector<TensorDeclaration> declarations;
    std::vector<float> all;
    for (const auto& [name, tensor] : open_safetensors(kNf4 / "llama/model/model.safetensors")) {
      std::vector<float> values(tensor.elements);
      if (tensor.dtype == "U8") {
        const std::string bytes = tensor.file->read_up_to(tensor.offset, tensor.bytes());
        std::ranges::transform(bytes, values.begin(), [](unsigned char byte) { return byte; });
      } else {
        tensor.read(0, values);
      }
      if (name == changed) change(values);
      if (values.empty()) continue;
      declarations.push_back({name, name == changed ? std::vector<int64_t>{std::ssize(values)} : tensor.shape,
                              tensor.dtype == "U8" ? DType::bytes : DType::f32});
      all.insert(all.end(), values.begin(), values.end());
    }
    fs::remove(model_ / "model.safetensors");
    SafetensorsWriter writer(model_ / "model.safetensors", declarations);
    writer.append(all);
    writer.finish();
  }

  TempFolder model_;
};

TEST_F(Nf4Refusal, OfOtherQuantisations) {
  for (const Json& changes : {Json{{"bnb_4bit_quant_type", "fp4"}}, Json{{"quant_method", "gptq"}, {"bits", 4}},
                              Json{{"load_in_4bit", false}, {"load_in_8bit", true}}}) {
    change_quantization(changes);
    EXPECT_TRUE(ended(train(), 2, {"quantization_config", "only bitsandbytes' NF4"})) << changes;
  }
  change_quantization({{"bnb_4bit_use_double_quant", false}});
  EXPECT_TRUE(ended(train(), 2, {"Set bnb_4bit_use_double_quant to true"}));
}

TEST_F(Nf4Refusal, OfDamagedTensors) {
  const std::string weight = "model.layers.1.mlp.up_proj.weight";
  const auto expect_refusal = [&](const char* suffix, void (*change)(std::vector<float>&), const char* fault) {
    change_tensor(weight + suffix, change);
    EXPECT_TRUE(ended(train(), 2, {"model.safetensors", weight, fault})) << suffix;
  };
  const auto remove = [](std::vector<float>& values) { values.clear(); };
  const auto shorten = [](std::vector<float>& values) { values.pop_back(); };
  expect_refusal(".absmax", remove, "has no valid .absmax");
  expect_refusal(".absmax", shorten, "has no valid .absmax");
  expect_refusal(".nested_quant_map", shorten, "has no valid .nested_quant_map");
  expect_refusal("", shorten, "does not have the size");
  expect_refusal(".quant_state.bitsandbytes__nf4", shorten, "has no valid shape");
  const auto spoil = [](std::vector<float>& values) { values[0] = NAN; };
  expect_refusal(".nested_absmax", spoil, "not finite");
}

TEST_F(Nf4Refusal, OfSettingsThatDoNotGoWithIt) {
  EXPECT_TRUE(ended(train({"model.frozen_dtype=nf4", "model.lora_rank=0"}), 2, {"frozen_dtype", "nothing is frozen"}));
  EXPECT_TRUE(ended(train({"train.matmul_dtype=fp8"}), 2, {"train.matmul_dtype", "NF4"}));
}

}  // namespace
}  // namespace snug::test
