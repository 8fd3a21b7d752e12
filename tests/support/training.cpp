#include "tests/support/training.hpp"

#include <algorithm>
#include <cmath>

#include "base/json.hpp"
#include "store/safetensors.hpp"

namespace snug::test {
namespace {

Json expected(const Fixture& fixture) { return Json::parse(content_of(fixture.file("expected.json"))); }

}  // namespace

std::vector<float> update_of(const fs::path& trained, const fs::path& model) {
  const Tensors after = read_tensors(trained / "model.safetensors");
  std::vector<float> update;
  for (const auto& [name, before] : read_tensors(model / "model.safetensors")) {
    if (name.ends_with("c_attn.bias")) continue;
    std::transform(before.begin(), before.end(), after.at(name).begin(), std::back_inserter(update), std::minus());
  }
  return update;
}

Tensors read_tensors(const fs::path& file) {
  Tensors tensors;
  for (const auto& [name, stored] : open_safetensors(file)) {
    tensors[name].resize(stored.elements);
    stored.read(0, tensors[name]);
  }
  return tensors;
}

double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(static_cast<double>(actual[i]) - expected[i], 2);
    size += std::pow(static_cast<double>(expected[i]), 2);
  }
  return std::sqrt(error / size);
}

Training::Training(const Words& settings, const Words& launcher, const fs::path& config)
    : outcome(run_snug(Words{"train", config} + set(Words{"output.dir=" + (folder / "run").string()} + settings),
                       launcher)) {}

std::vector<Metrics> Training::metrics() const {
  std::vector<Metrics> steps;
  std::ifstream file(path("metrics.jsonl"));
  for (std::string line; std::getline(file, line);) {
    const Json fields = Json::parse(line);
    steps.push_back({fields.at("loss"), fields.at("grad_norm"), fields.at("lr"), fields.value("aux_loss", 0.0)});
    EXPECT_EQ(fields.at("step"), steps.size());
    EXPECT_GT(fields.at("tokens_per_s"), 0);
  }
  return steps;
}

::testing::AssertionResult same_bits(const Training& first, const Training& second) {
  for (const Training* run : {&first, &second}) {
    if (run->outcome.status != 0) return ended(run->outcome, 0);
  }
  if (first.metrics() != second.metrics()) return ::testing::AssertionFailure() << "the metrics differ";
  if (first.weights() != second.weights()) return ::testing::AssertionFailure() << "the final weights differ";
  return ::testing::AssertionSuccess();
}

Rounding difference(const Training& run, const Training& plain, const fs::path& model) {
  const std::vector<Metrics> actual = run.metrics();
  const std::vector<Metrics> wanted = plain.metrics();
  EXPECT_GT(wanted.size(), 1);
  EXPECT_EQ(actual.size(), wanted.size());
  Rounding worst{0, 0, relative_error(update_of(run.path("final"), model), update_of(plain.path("final"), model))};
  for (size_t step = 0; step < std::min(actual.size(), wanted.size()); ++step) {
    worst.loss = std::max(worst.loss, std::abs(actual[step].loss / wanted[step].loss - 1));
    worst.grad_norm = std::max(worst.grad_norm, std::abs(actual[step].grad_norm / wanted[step].grad_norm - 1));
  }
  return worst;
}

void expect_the_same_to_rounding(const Training& run, const Training& plain, const Rounding& rounding,
                                 const fs::path& model) {
  ASSERT_TRUE(ended(run.outcome, 0));
  ASSERT_TRUE(ended(plain.outcome, 0));
  const Rounding found = difference(run, plain, model);
  EXPECT_LE(found.loss, rounding.loss);
  EXPECT_LE(found.grad_norm, rounding.grad_norm);
  EXPECT_LE(found.update, rounding.update);
}

void expect_steps(const Training& run, const Fixture& fixture, double loss_error, double norm_error) {
  const std::vector<Metrics> metrics = run.metrics();
  const Json steps = expected(fixture)["steps"];
  ASSERT_EQ(metrics.size(), steps.size());
  for (size_t step = 0; step < metrics.size(); ++step) {
    const Json& torch = steps[step];
    EXPECT_NEAR(metrics[step].loss / torch["loss"].get<double>(), 1, loss_error) << "step " << step + 1;
    EXPECT_NEAR(metrics[step].grad_norm / torch["grad_norm"].get<double>(), 1, norm_error) << "step " << step + 1;
    const double aux_loss = torch.value("aux_loss", 0.0);
    EXPECT_NEAR(metrics[step].aux_loss, aux_loss, aux_loss * loss_error) << "step " << step + 1;
    EXPECT_DOUBLE_EQ(metrics[step].lr, torch["lr"].get<double>());
  }
}

// What the five steps did to each matrix. AdamW turns the rounding noise in a gradient that should be zero, as that of
// the keys' bias is, into whole steps, so the vectors are compared as they stand.
void expect_update(const Training& run, const Fixture& fixture, double error) {
  const Tensors start = read_tensors(fixture.folder / "model/model.safetensors");
  Tensors torch = read_tensors(fixture.file("final.safetensors"));
  Tensors weights = run.weights();
  ASSERT_EQ(weights.size(), torch.size());
  for (const auto& [name, before] : start) {
    if (!name.ends_with("c_attn.bias")) {
      for (Tensors* after : {&torch, &weights}) {
        std::transform(before.begin(), before.end(), after->at(name).begin(), after->at(name).begin(), std::minus());
      }
    }
    EXPECT_LE(relative_error(weights.at(name), torch.at(name)), error) << name;
  }
}

void expect_pytorch_in_fp32(const Training& run, const Fixture& fixture) {
  ASSERT_TRUE(ended(run.outcome, 0));
  const Tensors gradients = run.gradients();
  const Tensors torch = read_tensors(fixture.file("gradients.safetensors"));
  ASSERT_EQ(gradients.size(), torch.size());
  for (const auto& [name, values] : torch) EXPECT_LE(relative_error(gradients.at(name), values), 1e-5) << name;
  expect_steps(run, fixture, 1e-6, 1e-5);
  expect_update(run, fixture, 1e-3);
}

void expect_as_close_as_autocast(const std::map<std::string, double>& errors, const Fixture& fixture) {
  const Json autocast_errors = expected(fixture)["autocast_error"];
  std::vector<double> ours, autocast;
  for (const auto& [name, error] : errors) {
    ours.push_back(error);
    autocast.push_back(autocast_errors.at(name));
    EXPECT_LE(error, 4 * std::max(autocast.back(), 0x1p-8)) << name;
  }
  const auto median = [](std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
  };
  EXPECT_LE(median(ours), 2 * median(autocast));
  std::printf("median gradient error %.2e, autocast's %.2e\n", median(ours), median(autocast));
}

void expect_pytorch_in_bf16(const Training& run, const Fixture& fixture) {
  ASSERT_TRUE(ended(run.outcome, 0));
  const Tensors gradients = run.gradients();
  std::map<std::string, double> errors;
  for (const auto& [name, values] : read_tensors(fixture.file("gradients.safetensors"))) {
    errors[name] = relative_error(gradients.at(name), values);
  }
  expect_as_close_as_autocast(errors, fixture);
  expect_steps(run, fixture, 0x1p-8, 0x1p-5);
  expect_update(run, fixture, 0.1);
}

}  // namespace snug::test
