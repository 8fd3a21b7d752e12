#include "store/hub.hpp"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <future>
#include <map>
#include <set>

#include "base/log.hpp"
#include "base/units.hpp"
#include "tests/store/loopback_server.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/temp_folder.hpp"

namespace snug {
namespace {

using test::content_of;
using test::Reply;
using test::Request;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

struct Blob {
  std::string content, hash;
};

// The hashes come from `git hash-object`.
const Blob kConfig{"{}", "9e26dfeeb6e641a33dae4961196235bdb965b21b"};
const Blob kTokenizer{"{\"model\":{}}", "fb7f2f10feada12cdd2b8cda7d85084fb1a7aa50"};
const Blob kIndex{R"({"weight_map":{"a":"one.safetensors","b":"two words.safetensors"}})",
                  "47e1724c91bc372e906c22062f62137ad5e0860a"};
const Blob kEscapingIndex{R"({"weight_map":{"a":"../../../../escaped"}})", "7f9c9e21ba569a038f4bdf259d9c32ddf7b209e2"};
const Blob kEmpty{"", "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"};
// The numbers from 1 to 100,000, a line each, so that a misplaced piece shows. `seq 100000 | sha256sum` gives the hash.
const Blob kWeights{[] {
                      std::string text;
                      for (int number = 1; number <= 100'000; ++number) text += std::to_string(number) + "\n";
                      return text;
                    }(),
                    "b2bc7d3f8b652d2ec96865b68ad8f80e22cca174abe1aed7889e242a747d590f"};
const std::string kCommit(40, 'c');
const std::string kWeightsName = "model.safetensors";

std::string log_of(const std::function<void()>& action) {
  testing::internal::CaptureStderr();
  EXPECT_NO_THROW(action());
  return testing::internal::GetCapturedStderr();
}

// Sets variables, or with nullptr unsets them, until its end.
class Environment {
 public:
  ~Environment() {
    for (const auto& [name, value] : before_) value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }
  void set(const char* name, const char* value) {
    const char* const old = std::getenv(name);
    before_.emplace(name, old == nullptr ? std::nullopt : std::optional<std::string>(old));
    value != nullptr ? setenv(name, value, 1) : unsetenv(name);
  }

 private:
  std::map<std::string, std::optional<std::string>> before_;
};

// A hub that sends small files on to itself, and large ones to a storage on another port.
class Hub : public testing::Test {
 protected:
  Hub() { environment_.set("no_proxy", "*"); }

  fs::path resolve(Wanted wanted = Wanted::model, const std::string& name = "org/tiny") {
    return resolve_location(name, folder_ / "nothing", wanted, settings_);
  }
  bool gets_the_weights() { return content_of(resolve() / kWeightsName) == kWeights.content; }
  fs::path in_cache(const std::string& path) const { return settings_.cache / "models--org--tiny" / path; }
  fs::path partial() const { return in_cache("blobs/" + kWeights.hash + ".incomplete"); }

  static std::set<std::string> names_in(const fs::path& folder) {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
    return names;
  }
  std::vector<std::string> ranges() {
    std::vector<std::string> asked;
    for (const Request& request : storage_.requests()) asked.push_back(request.header("Range"));
    return asked;
  }

  static Reply deliver(const Request& request, const Blob& blob) {
    const std::string range = request.header("Range");
    if (range.empty()) return {.body = blob.content};
    const size_t from = std::stoul(range.substr(range.find('=') + 1)), size = blob.content.size();
    return {206, {fmt::format("Content-Range: bytes {}-{}/{}", from, size - 1, size)}, blob.content.substr(from)};
  }

  Reply answer(const Request& request) {
    const std::string name = fs::path(request.path).filename(), commit = "X-Repo-Commit: " + commit_;
    const auto file = files_.find(name);
    if (file == files_.end()) return {404, {commit, "X-Error-Code: EntryNotFound"}};
    const Blob& blob = file->second;
    if (blob.hash == kWeights.hash) {
      return {302,
              {commit, "X-Linked-Etag: \"" + blob.hash + "\"", fmt::format("X-Linked-Size: {}", blob.content.size()),
               "ETag: \"other\"", "Location: " + storage_.url() + "/signed?secret"}};
    }
    if (!request.path.starts_with("/cache/")) return {307, {commit, "Location: /cache/" + name}, "Moved"};
    Reply reply = deliver(request, blob);
    reply.headers.insert(reply.headers.end(), {commit, "etag: W/\"" + blob.hash + "\""});
    return reply;
  }

  Environment environment_;
  test::TempFolder folder_;
  std::string commit_ = kCommit;
  std::map<std::string, Blob> files_ = {{"config.json", kConfig},
                                        {"generation_config.json", kConfig},
                                        {"merges.txt", kEmpty},
                                        {"tokenizer.json", kTokenizer},
                                        {kWeightsName, kWeights}};
  // Each may spoil a reply, and is told how many came before it.
  std::function<void(Reply&, int)> at_hub_ = [](Reply&, int) {}, at_storage_ = at_hub_;
  int hub_replies_ = 0, storage_replies_ = 0;
  test::LoopbackServer storage_{[this](const Request& request) {
    Reply reply = deliver(request, kWeights);
    at_storage_(reply, storage_replies_++);
    return reply;
  }};
  test::LoopbackServer hub_{[this](const Request& request) {
    Reply reply = answer(request);
    at_hub_(reply, hub_replies_++);
    return reply;
  }};
  HubSettings settings_{.endpoint = hub_.url() + "/", .cache = folder_ / "hub", .first_pause_seconds = 0.001};
};

TEST_F(Hub, WritesTheStandardCache) {
  EXPECT_EQ(resolve(), in_cache("snapshots/" + kCommit));
  EXPECT_EQ(content_of(in_cache("refs/main")), kCommit);
  for (const auto& [name, blob] : files_) {
    EXPECT_EQ(fs::read_symlink(in_cache("snapshots/" + kCommit) / name), "../../blobs/" + blob.hash);
    EXPECT_TRUE(content_of(in_cache("blobs/" + blob.hash)) == blob.content) << name;
  }
  EXPECT_TRUE(fs::exists(in_cache(".no_exist/" + kCommit + "/vocab.json")));
  EXPECT_THAT(hub_.requests("", "/resolve/main/config.json"), SizeIs(1));
  EXPECT_THAT(hub_.requests("HEAD", "/org/tiny/resolve/" + kCommit + "/tokenizer.json"), SizeIs(1));
}

TEST_F(Hub, FetchesOnlyWhatIsWanted) {
  EXPECT_THAT(names_in(resolve(Wanted::config)), ElementsAre("config.json"));
  EXPECT_THAT(names_in(resolve(Wanted::tokenizer, "other")),
              ElementsAre("config.json", "merges.txt", "tokenizer.json"));
  EXPECT_THAT(names_in(resolve(Wanted::without_weights)),
              ElementsAre("config.json", "generation_config.json", "merges.txt", "tokenizer.json"));
  EXPECT_THAT(hub_.requests("", kWeightsName), IsEmpty());
}

TEST_F(Hub, AsksOnlyWhetherABranchHasMoved) {
  resolve();
  const size_t before = hub_.requests().size();
  resolve(Wanted::model, "org/tiny@" + kCommit);
  EXPECT_THAT(hub_.requests(), SizeIs(before));
  resolve();
  EXPECT_THAT(hub_.requests(), SizeIs(before + 2));  // one question, redirected once

  commit_ = std::string(40, 'd');
  EXPECT_EQ(resolve(Wanted::model, "org/tiny@refs/pr/1"), in_cache("snapshots/" + commit_));
  EXPECT_THAT(hub_.requests("HEAD", "/resolve/refs%2Fpr%2F1/config.json"), SizeIs(1));
  EXPECT_EQ(content_of(in_cache("refs/refs/pr/1")), commit_);
  EXPECT_THAT(storage_.requests(), SizeIs(1));
}

TEST_F(Hub, ABranchLeavesAWholeSnapshotOnlyForAnother) {
  resolve();
  commit_ = std::string(40, 'd');
  for (const Wanted part : {Wanted::config, Wanted::tokenizer, Wanted::without_weights}) {
    EXPECT_EQ(resolve(part), in_cache("snapshots/" + commit_));
    EXPECT_EQ(content_of(in_cache("refs/main")), kCommit);
  }
  resolve();
  EXPECT_EQ(content_of(in_cache("refs/main")), commit_);
}

TEST_F(Hub, AsksAgainAfterAMirrorsBare404) {
  at_hub_ = [](Reply& reply, int) {
    if (reply.status == 302) reply = {404};
  };
  EXPECT_BAD_INPUT(resolve(), "has no weights");
  at_hub_ = [](Reply&, int) {};
  EXPECT_TRUE(gets_the_weights());
}

TEST_F(Hub, FetchesShards) {
  files_ = {{"config.json", kConfig}, {"model.safetensors.index.json", kIndex}, {"one.safetensors", kWeights}};
  EXPECT_BAD_INPUT(resolve(), "lacks two words.safetensors");
  commit_ = std::string(40, 'd');
  files_["two%20words.safetensors"] = kTokenizer;
  EXPECT_THAT(names_in(resolve()),
              ElementsAre("config.json", "model.safetensors.index.json", "one.safetensors", "two words.safetensors"));
  fs::remove(in_cache("blobs/" + kTokenizer.hash));
  settings_.offline = true;
  EXPECT_BAD_INPUT(resolve(), "has no two words.safetensors");
}

TEST_F(Hub, RefusesAShardOver50GbBeforeItDownloadsAny) {
  files_ = {{"config.json", kConfig}, {"model.safetensors.index.json", kIndex}, {"one.safetensors", kWeights}};
  files_["two%20words.safetensors"] = kTokenizer;
  at_hub_ = [&](Reply& reply, int) {
    if (reply.headers.back() != "Location: /cache/two%20words.safetensors") return;
    reply = {302,
             {"X-Repo-Commit: " + kCommit, "X-Linked-Etag: " + std::string(64, 'a'), "X-Linked-Size: 50000000001",
              "Location: " + storage_.url()}};
  };
  EXPECT_BAD_INPUT(resolve(),
                   "two words.safetensors of org/tiny has 50.0 GB, and the Hub serves files over 50 GB only");
  EXPECT_THAT(storage_.requests(), IsEmpty());
}

TEST_F(Hub, SendsTheTokenToTheHubAlone) {
  settings_.token = "hf_secret";
  resolve();
  for (const Request& request : hub_.requests()) EXPECT_EQ(request.header("Authorization"), "Bearer hf_secret");
  ASSERT_THAT(storage_.requests(), SizeIs(1));
  EXPECT_THAT(storage_.requests()[0].text, testing::Not(HasSubstr("hf_secret")));
}

TEST_F(Hub, ResumesForAsLongAsBytesArrive) {
  settings_.attempts = 2;
  at_storage_ = [](Reply& reply, int) { reply.cut_after = 150'000; };
  EXPECT_TRUE(gets_the_weights());
  EXPECT_THAT(ranges(), ElementsAre("", "bytes=150000-", "bytes=300000-", "bytes=450000-"));
}

TEST_F(Hub, ResumesInTheNextCommand) {
  at_storage_ = [](Reply& reply, int count) { reply.cut_after = count == 0 ? 1000 : 0; };
  EXPECT_RUN_FAILED(resolve(), "cannot download model.safetensors", "goes on from");
  EXPECT_FALSE(fs::exists(in_cache("refs/main")));
  at_storage_ = [](Reply&, int) {};
  EXPECT_TRUE(gets_the_weights());
  EXPECT_EQ(ranges().back(), "bytes=1000-");
}

TEST_F(Hub, ResumesAfterAStall) {
  settings_.stall_seconds = 0.5;
  at_storage_ = [](Reply& reply, int count) {
    if (count == 0) reply = {.body = reply.body, .cut_after = 1000, .stalls = true};
  };
  settings_.attempts = 20;
  EXPECT_TRUE(gets_the_weights());
  EXPECT_EQ(ranges().at(1), "bytes=1000-");
}

TEST_F(Hub, StartsOverWhereRangeIsIgnored) {
  at_storage_ = [](Reply& reply, int) { reply = {.body = kWeights.content, .cut_after = 1000}; };
  EXPECT_RUN_FAILED(resolve(), "cannot download");
  at_storage_ = [](Reply& reply, int) { reply = {.body = kWeights.content}; };
  EXPECT_TRUE(gets_the_weights());
  EXPECT_THAT(ranges(), SizeIs(settings_.attempts + 1));
}

TEST_F(Hub, RetriesPassingFaults) {
  at_hub_ = at_storage_ = [](Reply& reply, int count) {
    const int statuses[] = {429, 500, 502, 503, 504};
    if (count < 5) reply = {statuses[count], {"Retry-After: 0"}, "busy"};
  };
  EXPECT_TRUE(gets_the_weights());
  at_hub_ = [](Reply& reply, int) { reply = {503}; };
  EXPECT_RUN_FAILED(resolve(Wanted::config, "org/other"), "HTTP status 503");
  EXPECT_THAT(hub_.requests("HEAD", "/other/resolve/main/config.json"), SizeIs(settings_.attempts));
}

TEST_F(Hub, WaitsForAsLongAsItIsAsked) {
  const std::pair<std::string, bool> cases[] = {{R"(RateLimit: "resolvers"; r=0; t=1)", true},
                                                {"Retry-After: 1", true},
                                                {R"(RateLimit: "resolvers";r=10;t=1)", false}};
  for (const auto& row : cases) {
    at_hub_ = [&, first = hub_replies_](Reply& reply, int count) {
      if (count == first) reply = {429, {row.first}};
    };
    fs::remove_all(settings_.cache);
    const std::string log = log_of([&] { resolve(Wanted::config); });
    EXPECT_THAT(log, HasSubstr(row.second ? "trying again in 1s" : "trying again in 0s")) << row.first;
  }
}

TEST_F(Hub, KeepsNoFileWithAWrongHash) {
  files_["config.json"].content = "[]";
  EXPECT_RUN_FAILED(resolve(), "config.json", "damaged", kConfig.hash);
  files_["config.json"] = kConfig;
  at_storage_ = [](Reply& reply, int) { reply.body[7] ^= 1; };
  EXPECT_RUN_FAILED(resolve(), kWeightsName, "damaged", kWeights.hash);
  EXPECT_FALSE(fs::exists(in_cache("blobs/" + kWeights.hash)) || fs::exists(partial()));

  at_storage_ = [](Reply&, int) {};
  folder_.write(partial(), "left by a crash");
  EXPECT_TRUE(gets_the_weights());
}

TEST_F(Hub, RefusesRepliesThatAreNotTheFile) {
  const Reply page{200, {"Content-Type: text/html; charset=utf-8"}, "<html>Sign in</html>"};
  const std::pair<Reply, std::string> cases[] = {
      {page, "a web page"},
      {{.body = kWeights.content + "more"}, "more than the file's size"},
      {{206, {"Content-Range: bytes 5-9/10"}, "12345"}, "another part"},
      {{.body = "1\n"}, "ends before"},
      {{302, {"Location: /again"}}, "in a circle"},
      {{302, {"Location: file://" + folder_.write("private", "1").string()}}, "no web address"}};
  for (const auto& row : cases) {
    at_storage_ = [&](Reply& reply, int) { reply = row.first; };
    EXPECT_RUN_FAILED(resolve(), row.second);
  }
  at_hub_ = [&](Reply& reply, int) { reply = page; };
  EXPECT_RUN_FAILED(resolve(), "a web page", "HF_ENDPOINT");
}

TEST_F(Hub, RefusesOversizedReplies) {
  at_hub_ = [](Reply& reply, int) { reply.headers.push_back(fmt::format("X-Linked-Size: {}", 256 * kMiB + 1)); };
  EXPECT_BAD_INPUT(resolve(), "config.json", "no file over 256");
  at_hub_ = [](Reply& reply, int) { reply.headers.resize(300, "Padding: " + std::string(1000, 'a')); };
  EXPECT_RUN_FAILED(resolve(), "over 256", "of headers");
  EXPECT_THAT(hub_.requests("GET"), IsEmpty());
}

TEST_F(Hub, GivesEachRefusalItsCure) {
  files_.erase(kWeightsName);
  EXPECT_BAD_INPUT(resolve(), "has no weights", "model.init");
  files_["pytorch_model.bin"] = kWeights;
  EXPECT_BAD_INPUT(resolve(), "pickle", "save_pretrained");
  EXPECT_THAT(storage_.requests(), IsEmpty());

  const std::pair<Reply, std::string> cases[] = {
      {{401, {"X-Error-Code: GatedRepo"}}, "is gated. Ask for access at " + hub_.url() + "/org/tiny, and set HF_TOKEN"},
      {{401}, "has no model org/tiny"},
      {{401, {"X-Error-Message: Invalid credentials in Authorization header"}}, "refuses the token"},
      {{404, {"X-Error-Code: RepoNotFound"}}, "has no model org/tiny"},
      {{404, {"X-Error-Code: RevisionNotFound"}}, "no branch, tag or commit named main"},
      {{404}, "no config.json"},
      {{403, {"X-Error-Message: not today"}}, "403 (not today)"},
      {{403, {"X-Error-Message: \x1b[2Jnot\a now"}}, "403 ([2Jnot now)"}};
  for (const auto& row : cases) {
    at_hub_ = [&](Reply& reply, int) { reply = row.first; };
    EXPECT_BAD_INPUT(resolve(), row.second, "there is no " + (folder_ / "nothing").string());
  }
}

TEST_F(Hub, StaysInsideTheCache) {
  for (const char* name : {"../up", "/root", "a/b/c", "./a", "a--b", "a b", "a/", "", "a@../../up", "a@", "x/t.json"}) {
    EXPECT_BAD_INPUT(resolve(Wanted::model, name), "is not a hub id") << name;
  }
  EXPECT_EQ(resolve_location("org/tiny", folder_.path(), Wanted::model, settings_), folder_.path());
  EXPECT_THAT(hub_.requests(), IsEmpty());

  commit_ = "../../../escaped";
  EXPECT_RUN_FAILED(resolve(), "no valid commit");
  commit_ = kCommit;
  files_["config.json"].hash = "../../../escaped";
  EXPECT_RUN_FAILED(resolve(), "no valid commit, hash");
  files_ = {{"config.json", kConfig}, {"model.safetensors.index.json", kEscapingIndex}};
  EXPECT_BAD_INPUT(resolve(), "not the name of a file");
  EXPECT_THAT(names_in(folder_.path()), ElementsAre("hub"));
}

TEST_F(Hub, TakesNoPathFromARef) {
  folder_.write("outside/config.json", "{}");
  folder_.write(in_cache("refs/main"), "../../../outside");
  fs::create_directories(in_cache("snapshots"));
  settings_.offline = true;
  EXPECT_BAD_INPUT(resolve(Wanted::config), "has no config.json");
}

TEST_F(Hub, WritesThroughNoLinkInTheCache) {
  const fs::path outside = folder_ / "outside";
  const auto link = [&](const fs::path& path) {
    fs::create_directories(path.parent_path());
    fs::create_symlink(outside, path);
  };
  for (const fs::path& path : {partial(), settings_.cache / ".locks/models--org--tiny" / (kWeights.hash + ".lock")}) {
    fs::remove_all(settings_.cache);
    link(path);
    EXPECT_RUN_FAILED(resolve(), "cannot write " + path.string());
  }
  fs::remove_all(settings_.cache);
  for (const std::string& path : {"blobs/" + kWeights.hash, "snapshots/" + kCommit + "/config.json",
                                  ".no_exist/" + kCommit + "/vocab.json", std::string("refs/main")}) {
    link(in_cache(path));
  }
  EXPECT_TRUE(gets_the_weights());
  EXPECT_FALSE(fs::exists(outside));
}

// `huggingface_hub` keeps one copy of a large file for all repositories.
TEST_F(Hub, UsesABlobThatRepositoriesShare) {
  fs::create_directories(in_cache("blobs"));
  fs::create_symlink(folder_.write("hub/blobs/ab/abc", kWeights.content), in_cache("blobs/" + kWeights.hash));
  EXPECT_TRUE(gets_the_weights());
  EXPECT_THAT(storage_.requests(), IsEmpty());
}

TEST_F(Hub, DoesWithoutARefThatItCannotWrite) {
  folder_.write(in_cache("refs"), "a file in the folder's place");
  EXPECT_THAT(log_of([&] { EXPECT_TRUE(gets_the_weights()); }), HasSubstr("will not find commit " + kCommit));
}

TEST_F(Hub, UsesAWholeSnapshotWithoutTheHub) {
  settings_.offline = true;
  EXPECT_BAD_INPUT(resolve(), "HF_HUB_OFFLINE", "no config.json");
  // Plain files, as `huggingface_hub` leaves them where it cannot link.
  folder_.write(in_cache("refs/main"), kCommit);
  const fs::path snapshot = folder_.write(in_cache("snapshots/" + kCommit + "/config.json"), "{}").parent_path();
  EXPECT_EQ(resolve(Wanted::config), snapshot);
  EXPECT_BAD_INPUT(resolve(), "no model.safetensors");
  EXPECT_THAT(hub_.requests(), IsEmpty());

  settings_.offline = false;
  at_hub_ = [](Reply& reply, int) { reply = {503}; };
  EXPECT_RUN_FAILED(resolve(), "503");
  folder_.write(snapshot / kWeightsName, kWeights.content);
  std::vector<std::string> warnings;
  log::forward_warnings([&](std::string_view warning) { warnings.emplace_back(warning); });
  EXPECT_EQ(resolve(), snapshot);
  log::forward_warnings(nullptr);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("using the cached org/tiny"), HasSubstr("no tokenizer")));
}

TEST_F(Hub, NamesTheProxyWhenNothingAnswers) {
  settings_.endpoint = test::LoopbackServer(nullptr).url();
  EXPECT_RUN_FAILED(resolve(), settings_.endpoint, "HTTPS_PROXY");
  environment_.set("no_proxy", nullptr);
  environment_.set("NO_PROXY", nullptr);
  environment_.set("http_proxy", hub_.url().c_str());
  at_hub_ = [](Reply& reply, int) { reply = {407}; };
  EXPECT_BAD_INPUT(resolve(), "407", "proxy");
  EXPECT_EQ(hub_.requests().at(0).path, settings_.endpoint + "/org/tiny/resolve/main/config.json");
}

TEST_F(Hub, DownloadsOnceForManyWhoAsk) {
  std::vector<std::future<bool>> ranks(8);
  for (auto& rank : ranks) rank = std::async(std::launch::async, [&] { return gets_the_weights(); });
  for (auto& rank : ranks) EXPECT_TRUE(rank.get());
  EXPECT_THAT(storage_.requests(), SizeIs(1));
  EXPECT_THAT(hub_.requests("GET", "/cache/tokenizer.json"), SizeIs(1));
}

TEST_F(Hub, SaysWhenTheDiskIsFull) {
  settings_.largest_file = INT64_MAX;
  at_hub_ = [](Reply& reply, int) {
    if (reply.status == 302) reply.headers.push_back(fmt::format("X-Linked-Size: {}", int64_t{1} << 62));
  };
  EXPECT_TRUE(test::fails([&] { resolve(); }, ExitStatus::does_not_fit, {kWeightsName, "free", "HF_HOME"}));
  at_hub_ = [](Reply&, int) {};

  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{400'000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const auto refused = test::fails([&] { resolve(); }, ExitStatus::failed, {partial().string(), "HF_HOME"});
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(refused);
  EXPECT_TRUE(gets_the_weights());
  EXPECT_THAT(ranges(), ElementsAre("", "bytes=400000-"));
}

TEST_F(Hub, ReadsTheStandardVariables) {
  for (const char* name :
       {"XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH", "HF_ENDPOINT", "HF_HUB_OFFLINE",
        "HF_HUB_DOWNLOAD_TIMEOUT", "HUGGINGFACE_HUB_CACHE", "HUGGING_FACE_HUB_TOKEN", "TRANSFORMERS_OFFLINE",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN", "UNSET"}) {
    environment_.set(name, nullptr);
  }
  const auto with = [&](const char* name, const std::string& value) {
    environment_.set(name, value.c_str());
    return HubSettings::from_environment();
  };
  EXPECT_EQ(with("HOME", folder_.path()).cache, folder_ / ".cache/huggingface/hub");
  EXPECT_EQ(with("XDG_CACHE_HOME", folder_ / "x").cache, folder_ / "x/huggingface/hub");
  folder_.write("home/token", "hf_file\r\n");
  EXPECT_EQ(with("HF_HOME", "~/home").cache, folder_ / "home/hub");
  environment_.set("DISK", "disk");
  EXPECT_EQ(with("HUGGINGFACE_HUB_CACHE", "~/$DISK/${DISK}2/$UNSET/${DISK/$").cache,
            folder_ / "disk/disk2/$UNSET/${DISK/$");
  EXPECT_EQ(with("HF_HUB_CACHE", folder_ / "models").cache, folder_ / "models");
  EXPECT_EQ(with("HF_TOKEN", "").token, "hf_file");
  EXPECT_EQ(with("HUGGING_FACE_HUB_TOKEN", "hf_older").token, "hf_older");
  EXPECT_EQ(with("HF_TOKEN", "hf_variable").token, "hf_variable");
  EXPECT_EQ(with("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1").token, "");
  EXPECT_EQ(with("HF_ENDPOINT", hub_.url()).endpoint, hub_.url());
  EXPECT_TRUE(with("TRANSFORMERS_OFFLINE", "1").offline);
  EXPECT_FALSE(with("HF_HUB_OFFLINE", "0").offline);
  EXPECT_TRUE(with("HF_HUB_OFFLINE", "True").offline);
  EXPECT_EQ(with("HF_HUB_DOWNLOAD_TIMEOUT", "90").stall_seconds, 90);
  EXPECT_BAD_INPUT(with("HF_HUB_DOWNLOAD_TIMEOUT", "soon"), "seconds");
  settings_.endpoint = "mirror.example";
  EXPECT_BAD_INPUT(resolve(), "HF_ENDPOINT", "https://");
}

}  // namespace
}  // namespace snug
