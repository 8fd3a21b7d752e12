// The leak check on sound and on leaking devices, and the search for held-out text.
#include "base/json.hpp"
#include "data/dataset.hpp"
#include "data/overlap.hpp"
#include "diagnosis/leak_check.hpp"
#include "diagnosis/output_probe.hpp"
#include "runtime/cpu_device.hpp"
#include "tests/support/config_with.hpp"
#include "tests/support/cuda_for_tests.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/training.hpp"

namespace snug::test {
namespace {

// The CPU, where one op does not know where documents start.
template <class Blind>
class WithoutDocuments final : public ForwardingDevice {
 public:
  using ForwardingDevice::ForwardingDevice;

  void run(Stream stream, const Op& op, const Addresses& at) override {
    Op changed = op;
    if (auto* blind = std::get_if<Blind>(&changed)) blind->first_visible = {};
    ForwardingDevice::run(stream, changed, at);
  }
};

// The CPU, with a fault in its attention.
class FaultyAttention final : public ForwardingDevice {
 public:
  using After = std::function<void(float* out, int64_t rows, int64_t width)>;
  FaultyAttention(Device& cpu, After after) : ForwardingDevice(cpu), after_(std::move(after)) {}

  void run(Stream stream, const Op& op, const Addresses& at) override {
    ForwardingDevice::run(stream, op, at);
    const auto* attention = std::get_if<op::Attention<>>(&op);
    if (attention == nullptr || !after_) return;
    const AttentionShape& shape = attention->shape;
    after_(at(attention->out), shape.sequences * shape.length, shape.heads * shape.head_size);
  }

 private:
  After after_;
};

template <class Faulty, class... Faults>
LeakReport check_on(const std::string& family, Faults... faults) {
  const World world;
  Job job(config_with(fixture_of(family) / "run.toml", {"data.seq_len=80", "train.micro_batch=2"}), world);
  const std::unique_ptr<Device> cpu = open_cpu(job.threads);
  Faulty device(*cpu, std::move(faults)...);
  return check_for_leaks(job, device);
}

LeakReport check_faulty(FaultyAttention::After after) { return check_on<FaultyAttention>("gpt2", std::move(after)); }

// One row takes in a little of the next.
FaultyAttention::After peek_from(int64_t row) {
  return [=](float* out, int64_t, int64_t width) { out[row * width] += 1e-3f * out[(row + 1) * width]; };
}

TEST(LeakCheck, FindsOnePositionThatSeesTheNext) {
  EXPECT_FALSE(check_faulty(nullptr).leak);
  for (const int64_t position : {0, 15, 63, 78, 79}) {  // the last sees the next sequence
    const std::optional<Leak> leak = check_faulty(peek_from(position)).leak;
    ASSERT_TRUE(leak) << position;
    EXPECT_EQ(std::pair(leak->sequence, leak->position), std::pair(int64_t{0}, position));
  }
}

TEST(LeakCheck, FindsDocumentsThatSeeEachOther) {
  for (const LeakReport& report : {check_on<WithoutDocuments<op::Attention<>>>("gpt2"),
                                   check_on<WithoutDocuments<op::DeltaRule<>>>("qwen3_5_text"),
                                   check_on<WithoutDocuments<op::CausalConv<>>>("qwen3_5_text")}) {
    ASSERT_TRUE(report.leak);
    EXPECT_EQ(report.leak->position, 5);
    EXPECT_EQ(report.leak->change, "the document at positions 0 to 4 of sequence 0");
  }
}

TEST(LeakCheck, FailsWhereItCouldSeeNoLeak) {
  const auto silence = [](float* out, int64_t rows, int64_t width) { std::fill_n(out, rows * width, 0.0f); };
  EXPECT_RUN_FAILED(check_faulty(silence), "position 79 of sequence 0 did not change");
  const auto drift = [calls = 0](float* out, int64_t, int64_t) mutable { out[0] += static_cast<float>(++calls); };
  EXPECT_RUN_FAILED(check_faulty(drift), "the same tokens gave other bits at position 0");
}

Json doctor_says(const Words& arguments) {
  const Outcome outcome = run_snug(Words{"doctor", "--json"} + arguments);
  EXPECT_TRUE(ended(outcome, 0));
  return Json::parse(outcome.out);
}

void expect_no_leak(const std::string& family, const Words& settings) {
  const Json leaks = doctor_says(Words{fixture_of(family) / "run.toml"} + set(settings))["leaks"];
  EXPECT_TRUE(leaks.at("first").is_null()) << family;
  EXPECT_GT(leaks.at("kept"), 0);
  EXPECT_GT(leaks.at("changed"), 0);
}

TEST(Doctor, FindsNoLeakInAnyFamily) {
  expect_no_leak("gpt2", {"train.device=cpu", "data.seq_len=1"});
  for (const std::string& family : kLlamaFamilies) {
    expect_no_leak(family, {"train.device=cpu", "data.seq_len=40", "kernels.vocab_rows=24", "train.micro_batch=1",
                            "memory.offload=all", "model.lora_rank=2"});
  }
}

TEST(Doctor, OnCudaFindsNoLeakThroughRouting) {
  SNUG_NEEDS_CUDA();
  expect_no_leak("mixtral", {"train.device=cuda", "data.seq_len=33"});
}

TEST(Doctor, OnCudaFindsNoLeakThroughDeltaNet) {
  SNUG_NEEDS_CUDA();
  expect_no_leak("qwen3_5_text", {"train.device=cuda", "data.seq_len=70"});
}

TEST(Doctor, OnCudaListsTheCard) {
  SNUG_NEEDS_CUDA();
  EXPECT_EQ(doctor_says({})["devices"][1]["name"], cuda_for_tests().device->info().name);
}

TEST(Doctor, ShowsTheMachineWithoutAConfig) {
  const Json report = doctor_says({});
  EXPECT_EQ(report["devices"][0]["kind"], "cpu");
  EXPECT_GT(report["limits"]["host_free_bytes"], 0);
  EXPECT_TRUE(ended(run_snug({"doctor", "--set", "train.seed=2"}), 2, {"--set"}));
}

// Numbers in a row, so that no range of any length comes twice.
std::string counting(int first, int count) {
  std::string text;
  for (int number = first; number < first + count; ++number) text += std::to_string(number) + " ";
  return text;
}

Words data_in(const fs::path& train, const fs::path& val) {
  return {"data.train=" + train.string(), "data.val=" + val.string(), "data.tokenizer=bytes"};
}

TEST(Doctor, NamesHeldOutTextThatIsTrainedOn) {
  const TempFolder folder;
  const std::string copied = counting(1100, 12);  // 60 bytes, and so 11 passages
  const fs::path train = folder.write("train.txt", counting(1000, 400));
  const fs::path val = folder.write("val.txt", counting(5000, 20) + "<" + copied + ">" + counting(6000, 20));
  const Json overlap =
      doctor_says(Words{kFixture / "run.toml"} + set(data_in(train, val) + Words{"train.device=cpu", "data.seq_len=16",
                                                                                 "data.shuffle=true"}))["overlap"];
  EXPECT_EQ(overlap["found"], 11);
  EXPECT_EQ(overlap["first"]["held_out_token"], 101);
  EXPECT_EQ(overlap["first"]["training_token"], 500);
  EXPECT_EQ(overlap["first"]["text"], copied.substr(0, 50));
}

Overlap overlap_of(const fs::path& train, const fs::path& val, int64_t most_passages) {
  const Config config = config_with(kFixture / "run.toml", data_in(train, val));
  const Dataset data = load_dataset(config, byte_tokenizer().get(), 257, 1, Parts::both);
  return find_overlap(*data.val, *data.train, config.data.seq_len, most_passages);
}

TEST(Overlap, SamplesLargeHeldOutData) {
  const TempFolder folder;
  const Overlap overlap =
      overlap_of(folder.write("train.txt", counting(1000, 4000)), folder.write("val.txt", counting(3000, 4000)), 1000);
  EXPECT_LE(overlap.passages, 1000);
  EXPECT_NEAR(static_cast<double>(overlap.found) / static_cast<double>(overlap.passages), 0.5, 0.1);
}

TEST(Overlap, TakesAShortRowWholeWhereverItIsPacked) {
  const TempFolder folder;
  const auto row = [](const char* prompt, const char* completion) {
    return Json{{"prompt", prompt}, {"completion", completion}}.dump() + "\n";
  };
  const Overlap overlap =
      overlap_of(folder.write("train.jsonl", row("one ", "two") + row("red ", "blue") + row("up ", "down")),
                 folder.write("val.jsonl", row("red ", "blue") + row("in ", "down")), 1000);
  EXPECT_EQ(overlap.passages, 2);
  ASSERT_EQ(overlap.found, 1);
  EXPECT_EQ(overlap.first->ids, (std::vector<int32_t>{'r', 'e', 'd', ' ', 'b', 'l', 'u', 'e', 256}));
}

}  // namespace
}  // namespace snug::test
