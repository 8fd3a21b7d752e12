#include "store/hub_datasets.hpp"

#include <gmock/gmock.h>

#include <future>
#include <map>
#include <regex>
#include <set>

#include "tests/store/loopback_server.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/temp_folder.hpp"

namespace snug {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

// Every file has this content. The hash comes from `git hash-object`.
const std::string kRow = "{}", kRowHash = "9e26dfeeb6e641a33dae4961196235bdb965b21b";
const std::string kDataset = "hf://datasets/org/rows";

std::string percent_decoded(std::string text) {
  for (size_t at = 0; (at = text.find('%', at)) != std::string::npos; ++at) {
    text.replace(at, 3, 1, static_cast<char>(std::stoi(text.substr(at + 1, 2), nullptr, 16)));
  }
  return text;
}

// A hub that lists two entries a page.
class Datasets : public testing::Test {
 protected:
  Datasets() { setenv("no_proxy", "*", 1); }

  HubDataset open(const std::string& rest = "") const { return HubDataset(kDataset + rest, settings_); }
  fs::path fetch(const std::string& rest) const {
    const HubDataset dataset = open(rest);
    return dataset.download(dataset.names());
  }
  fs::path in_cache(const std::string& path) const { return settings_.cache / "datasets--org--rows" / path; }
  fs::path snapshot() const { return in_cache("snapshots/" + commit_); }
  void spoil_page_two(const std::function<void(test::Reply&)>& spoil) {
    spoil_ = [spoil](const test::Request& request, test::Reply& reply) {
      if (request.path.ends_with("cursor=2")) spoil(reply);
    };
  }

  test::Reply list(const std::string& address, const std::string& folder, bool is_recursive, size_t cursor) {
    if (cursor == 0) listed_.push_back(folder);
    std::set<std::string> entries;
    for (const fs::path file : files_) {
      for (fs::path path = file; !path.empty(); path = path.parent_path()) {
        const bool is_below = folder.empty() || path.string().starts_with(folder + "/");
        if (!(is_recursive ? is_below : path.parent_path() == folder)) continue;
        entries.insert(
            fmt::format(R"({{"path":"{}","type":"{}"}})", path.string(), path == file ? "file" : "directory"));
      }
    }
    if (entries.empty()) return {404, {"X-Error-Code: EntryNotFound"}};
    auto entry = std::next(entries.begin(), static_cast<int>(cursor));
    test::Reply reply{.body = "[" + *entry};
    reply.body += ++entry == entries.end() ? "]" : "," + *entry + "]";
    if (cursor + 2 < entries.size()) {
      reply.headers = {fmt::format(R"(Link: <{}{}&cursor={}>; rel="next")", pages_at_, address, cursor + 2),
                       R"(Link: </elsewhere>; rel="first")"};
    }
    return reply;
  }

  test::Reply answer(const test::Request& request) {
    static const std::regex kTree(
        R"((/api/datasets/org/rows/tree/\w{40}/?([^/?]*)\?recursive=(\w+)&expand=false)(?:&cursor=(\d+))?)");
    if (std::smatch parts; std::regex_match(request.path, parts, kTree)) {
      return list(parts[1], percent_decoded(parts[2]), parts[3] == "true", parts[4].matched ? std::stoul(parts[4]) : 0);
    }
    if (request.path.starts_with("/api/datasets/org/rows/revision/")) return {.body = R"({"sha":")" + commit_ + "\"}"};
    const std::string files = "/datasets/org/rows/resolve/" + commit_ + "/";
    if (!request.path.starts_with(files)) return {401, {"X-Error-Code: RepoNotFound"}};
    if (!files_.contains(percent_decoded(request.path.substr(files.size()))))
      return {404, {"X-Error-Code: EntryNotFound"}};
    return {200, {"X-Repo-Commit: " + commit_, "ETag: \"" + kRowHash + "\""}, kRow};
  }

  test::TempFolder folder_;
  std::string commit_ = std::string(40, 'c'), pages_at_;
  std::set<std::string> files_ = {".gitattributes",  "README.md",          "data/.hidden/a.csv", "data/2023/a.csv",
                                  "data/2024/a.csv", "data/2024/b c.json", "data/top.csv",       "extra/a.csv"};
  std::vector<std::string> listed_;
  std::function<void(const test::Request&, test::Reply&)> spoil_ = [](const test::Request&, test::Reply&) {};
  test::LoopbackServer hub_{[this](const test::Request& request) {
    test::Reply reply = answer(request);
    spoil_(request, reply);
    return reply;
  }};
  HubSettings settings_{
      .endpoint = hub_.url(), .cache = folder_ / "hub", .token = "secret", .first_pause_seconds = 0.001};
};

TEST_F(Datasets, NamesFilesFoldersAndGlobs) {
  const std::vector<fs::path> data = {"2023/a.csv", "2024/a.csv", "2024/b c.json", "top.csv"};
  const std::tuple<const char*, std::vector<fs::path>, bool, const char*> cases[] = {
      {"/data", data, true, "data"},
      {"/data/", data, true, "data"},
      {"/data/*", data, true, "data"},
      {"/data/**", data, true, "data"},
      {"/data/2024/b c.json", {"b c.json"}, false, "data/2024"},
      {"/data/*.csv", {"top.csv"}, false, "data"},
      {"/data/**/*.csv", {"2023/a.csv", "2024/a.csv", "top.csv"}, false, "data"},
      {"/data/202[4-9]", {"2024/a.csv", "2024/b c.json"}, false, "data"},
      {"/*/a.csv", {"extra/a.csv"}, false, "."},
      {"/README.md", {"README.md"}, false, "."}};
  for (const auto& [rest, names, is_folder, folder] : cases) {
    const HubDataset dataset = open(rest);
    EXPECT_EQ(dataset.names(), names) << rest;
    EXPECT_EQ(dataset.is_folder(), is_folder) << rest;
    const fs::path found = dataset.download(names);
    EXPECT_TRUE(fs::equivalent(found, snapshot() / folder)) << rest;
    for (const fs::path& name : names) EXPECT_EQ(test::content_of(found / name), kRow) << rest;
  }
  EXPECT_THAT(open().names(), SizeIs(6));
  EXPECT_TRUE(open().is_folder());
  EXPECT_BAD_INPUT(open("/nothing"), "matches no file");
  EXPECT_BAD_INPUT(open("/data/*.parquet"), "matches no file");
}

TEST_F(Datasets, WritesOnlyWhatIsAskedForIntoTheStandardCache) {
  EXPECT_EQ(open().download({"data/2024/a.csv"}), snapshot());
  EXPECT_EQ(fs::read_symlink(snapshot() / "data/2024/a.csv"), "../../../../blobs/" + kRowHash);
  EXPECT_EQ(test::content_of(in_cache("refs/main")), commit_);
  EXPECT_FALSE(fs::exists(snapshot() / "README.md"));
  EXPECT_THAT(hub_.requests("GET", "/data/2024/a.csv"), SizeIs(1));
}

TEST_F(Datasets, ListsOnlyWhatCanMatchAndOnlyOnce) {
  fetch("/data/*4/*.csv");
  fetch("/data/*4/*.csv");
  EXPECT_THAT(listed_, ElementsAre("data", "data/2024"));
}

TEST_F(Datasets, ReadsRevisions) {
  for (const std::string revision : {"refs/convert/parquet", "refs%2Fconvert%2Fparquet"}) {
    EXPECT_EQ(fetch("@" + revision + "/extra"), snapshot() / "extra");
  }
  EXPECT_THAT(hub_.requests("GET", "/revision/refs%2Fconvert%2Fparquet?expand=sha"), SizeIs(2));
  EXPECT_EQ(test::content_of(in_cache("refs/refs/convert/parquet")), commit_);
  fetch("@" + commit_ + "/extra");
  const size_t requests = hub_.requests().size();
  fetch("@" + commit_ + "/extra");
  EXPECT_THAT(hub_.requests(), SizeIs(requests));
}

TEST_F(Datasets, RefusesOtherAddressesBeforeAnyRequest) {
  EXPECT_FALSE(is_hub_address("org/rows"));
  for (const char* address :
       {"hf://", "hf://org/model/a.csv", "hf://datasets/rows", "hf://datasets/../rows", "hf://datasets/org/rows@",
        "hf://datasets/org/rows@..%2Fa", "hf://datasets/org/rows/../a"}) {
    EXPECT_TRUE(is_hub_address(address));
    EXPECT_BAD_INPUT(HubDataset(address, settings_), address, "hf://datasets/OWNER/NAME");
  }
  EXPECT_THAT(hub_.requests(), IsEmpty());
}

TEST_F(Datasets, SaysWhyTheHubRefuses) {
  EXPECT_BAD_INPUT(open("-of-others"), "no data set org/rows-of-others", "HF_TOKEN");
  spoil_ = [](const test::Request& request, test::Reply& reply) {
    if (request.method == "HEAD") reply = {403, {"X-Error-Code: GatedRepo"}};
    if (request.path.find("/v9") != std::string::npos) reply = {404, {"X-Error-Code: RevisionNotFound"}};
  };
  EXPECT_BAD_INPUT(fetch("/data"), "gated", hub_.url() + "/datasets/org/rows");
  EXPECT_BAD_INPUT(open("@v9"), "no branch", "v9");
}

TEST_F(Datasets, TheTokenGoesToNoOtherHostsPage) {
  test::LoopbackServer other([this](const test::Request& request) { return answer(request); });
  pages_at_ = other.url();
  EXPECT_THAT(open().names(), SizeIs(6));
  EXPECT_THAT(other.requests(), SizeIs(6));
  for (const test::Request& request : other.requests()) EXPECT_EQ(request.header("Authorization"), "");
  for (const test::Request& request : hub_.requests()) EXPECT_EQ(request.header("Authorization"), "Bearer secret");
}

TEST_F(Datasets, APageIsTriedAgainAndNeverLeftOut) {
  int faults = 0;
  spoil_page_two([&](test::Reply& reply) {
    if (++faults == 1) reply = {429};
    if (faults == 2) reply.cut_after = 9;
  });
  EXPECT_THAT(open().names(), SizeIs(6));
  spoil_page_two([](test::Reply& reply) { reply = {503}; });
  EXPECT_RUN_FAILED(open(), "list of files", "503");
  spoil_page_two([](test::Reply& reply) { reply = {404}; });
  EXPECT_BAD_INPUT(open(), "list of files", "404");
  spoil_page_two([](test::Reply& reply) { reply = {200, {"Content-Type: text/html"}, "<html>"}; });
  EXPECT_RUN_FAILED(open(), "a web page");
  spoil_page_two([](test::Reply& reply) { reply.headers = {"Link: <?recursive=true&expand=false>; rel=next"}; });
  EXPECT_RUN_FAILED(open(), "no end");
}

TEST_F(Datasets, NoNameLeadsOutOfTheCache) {
  for (const std::string path : {"../escaped", "/escaped", "data/../../escaped", "a\\u0000b", "a\\u001b[2J", ""}) {
    spoil_page_two([&](test::Reply& reply) { reply.body = R"([{"type":"file","path":")" + path + "\"}]"; });
    EXPECT_RUN_FAILED(fetch(""), "no path inside");
  }
  spoil_ = [](const test::Request&, test::Reply& reply) { reply.body = R"({"sha":"../../escaped"})"; };
  EXPECT_RUN_FAILED(fetch(""), "no valid commit");
  EXPECT_TRUE(fs::is_empty(folder_.path()));
}

TEST_F(Datasets, WithoutTheHubItGivesAllTheFilesOrNone) {
  open("/data").download({"top.csv"});
  const fs::path extra = fetch("/extra");
  // The branch moves, and only one address follows it.
  commit_ = std::string(40, 'd');
  files_.insert("data/2023/new.csv");
  EXPECT_THAT(open("/data/2023").names(), SizeIs(2));
  fetch("/data/2023");

  spoil_ = [](const test::Request&, test::Reply& reply) { reply = {503}; };
  EXPECT_EQ(fetch("/extra"), extra);
  EXPECT_RUN_FAILED(fetch("/data"), "503");
  EXPECT_RUN_FAILED(open(), "503");

  settings_.offline = true;
  const size_t requests = hub_.requests().size();
  EXPECT_EQ(fetch("/extra"), extra);
  EXPECT_EQ(fetch("/data/2023"), snapshot() / "data/2023");
  EXPECT_BAD_INPUT(fetch("/data"), "HF_HUB_OFFLINE", "3 files", "data/2023/a.csv");
  EXPECT_BAD_INPUT(open(), "HF_HUB_OFFLINE", "no list");
  EXPECT_THAT(hub_.requests(), SizeIs(requests));
}

TEST_F(Datasets, ReadsWhatHuggingfaceHubHasCached) {
  folder_.write(in_cache("refs/main"), commit_);
  folder_.write(in_cache("trees/" + commit_ + ".json"),
                R"({"format_version": 1, "files": {"a.csv": {}, "b.csv": {}}})");
  folder_.write(snapshot() / "a.csv", kRow);
  settings_.offline = true;
  EXPECT_BAD_INPUT(fetch(""), "b.csv");
  folder_.write(snapshot() / "b.csv", kRow);
  EXPECT_EQ(fetch(""), snapshot());
}

TEST_F(Datasets, OneOfManyRanksDownloads) {
  std::array<std::future<fs::path>, 4> ranks;
  for (auto& rank : ranks) rank = std::async(std::launch::async, [&] { return fetch("/extra"); });
  for (auto& rank : ranks) EXPECT_EQ(test::content_of(rank.get() / "a.csv"), kRow);
  EXPECT_THAT(hub_.requests("GET", "/extra/a.csv"), SizeIs(1));
}

}  // namespace
}  // namespace snug
