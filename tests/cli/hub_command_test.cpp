// The commands on a hub id. The hub is a server on loopback, which has the fixture's model in two shards.
#include <gmock/gmock.h>

#include <set>

#include "base/json.hpp"
#include "data/tokenizer/tokenizer.hpp"
#include "store/safetensors.hpp"
#include "tests/store/loopback_server.hpp"
#include "tests/support/launchers.hpp"

namespace snug::test {
namespace {

using testing::ElementsAre;
using testing::SizeIs;

class HubModel : public testing::Test {
 protected:
  HubModel() {
    fs::copy(kFixture / "model/config.json", repository_.path());
    Json index;
    for (const bool is_mlp : {false, true}) {
      const std::string shard = is_mlp ? "mlp.safetensors" : "rest.safetensors";
      std::vector<TensorDeclaration> declarations;
      std::vector<float> values;
      for (const auto& [name, tensor] : open_safetensors(kFixture / "model/model.safetensors")) {
        if ((name.find(".mlp.") != std::string::npos) != is_mlp) continue;
        index["weight_map"][name] = shard;
        declarations.push_back({name, tensor.shape});
        values.resize(values.size() + tensor.elements);
        tensor.read(0, std::span(values).last(tensor.elements));
      }
      SafetensorsWriter writer(repository_ / shard, declarations);
      writer.append(values);
      writer.finish();
    }
    repository_.write("model.safetensors.index.json", index.dump());
  }

  Reply answer(const Request& request) const {
    const TempFolder& repository = request.path.starts_with("/org/adapters/") ? adapters_ : repository_;
    const fs::path file = repository / fs::path(request.path).filename();
    if (!fs::exists(file)) return {404, {"X-Error-Code: EntryNotFound"}};
    const std::string hash = Process({"sha256sum", file}).wait().out.substr(0, 64);
    return {200, {"X-Repo-Commit: " + commit_, "ETag: " + hash}, content_of(file)};
  }

  Words environment(const char* offline = "0") const {
    return {"env",
            "no_proxy=*",
            "HF_ENDPOINT=" + hub_.url(),
            "HF_HUB_CACHE=" + cache_.path().string(),
            "HF_TOKEN=none",
            std::string("HF_HUB_OFFLINE=") + offline};
  }

  const Words settings_ = {"model.from=org/tiny", "train.device=cpu"};
  std::string commit_ = std::string(40, 'c');
  TempFolder repository_, adapters_, cache_;
  LoopbackServer hub_{[this](const Request& request) { return answer(request); }};
};

TEST_F(HubModel, PlanAndBenchAskForTheConfigAlone) {
  for (const char* command : {"plan", "bench"}) {
    EXPECT_TRUE(ended(run_snug(Words{command, kFixture / "run.toml"} + set(settings_), environment()), 0));
  }
  std::set<std::string> asked;
  for (const Request& request : hub_.requests()) asked.insert(fs::path(request.path).filename());
  EXPECT_THAT(asked, ElementsAre("config.json"));
}

TEST_F(HubModel, RanksDownloadEachShardOnceAndTheCacheServesOffline) {
  const Training ranks(settings_, environment() + mpirun(2));
  ASSERT_TRUE(ended(ranks.outcome, 0));
  EXPECT_THAT(hub_.requests("GET", ".safetensors"), SizeIs(2));

  const size_t requests = hub_.requests().size();
  const Training offline(settings_ + Words{"debug.gradients=true"}, environment("1"));
  expect_pytorch_in_fp32(offline);
  EXPECT_THAT(hub_.requests(), SizeIs(requests));
}

TEST_F(HubModel, AdaptersAndTheirBaseMayBothBeHubIds) {
  const Words lora = {"model.lora_rank=2", "optimizer.lr=0.03"};
  const Training first(settings_ + lora, environment());
  ASSERT_TRUE(ended(first.outcome, 0));
  for (const char* name : {"adapter_config.json", "adapter_model.safetensors"}) {
    fs::copy(first.path("final/adapter") / name, adapters_.path());
  }
  const Words from_hub = {"model.from=org/adapters", "train.device=cpu", "optimizer.lr=0"};
  ASSERT_TRUE(ended(run_snug(Words{"plan", kFixture / "run.toml"} + set(from_hub), environment()), 0));
  EXPECT_THAT(hub_.requests("GET", "adapter_model.safetensors"), SizeIs(0));
  for (const char* offline : {"0", "1"}) {
    const Training second(from_hub, environment(offline));
    ASSERT_TRUE(ended(second.outcome, 0));
    EXPECT_EQ(second.weights(), first.weights());
    const Json written = Json::parse(content_of(second.path("final/adapter/adapter_config.json")));
    EXPECT_EQ(written["base_model_name_or_path"], "org/tiny");
    EXPECT_EQ(written["revision"], commit_);
  }
}

TEST_F(HubModel, SampleTakesConfigAndWeightsFromOneCommit) {
  for (const TokenizerFile& file : byte_tokenizer()->files()) repository_.write(file.name, file.content);
  const Words command = {"sample", "org/tiny", "--prompt", "The", "--temperature", "0"};
  const Outcome before = run_snug(command, environment());
  ASSERT_TRUE(ended(before, 0));

  // The next commit has a deeper model, whose weights cannot be had.
  commit_ = std::string(40, 'd');
  Json config = Json::parse(content_of(repository_ / "config.json"));
  config["n_layer"] = config["n_layer"].get<int>() + 1;
  repository_.write("config.json", config.dump());
  fs::remove(repository_ / "mlp.safetensors");
  const Outcome after = run_snug(command, environment());
  EXPECT_TRUE(ended(after, 0, {"using the cached org/tiny"}));
  EXPECT_EQ(after.out, before.out);
}

}  // namespace
}  // namespace snug::test
