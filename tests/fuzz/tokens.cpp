// The input: a token file.
#include <algorithm>

#include "data/batches.hpp"
#include "data/token_file.hpp"
#include "tests/fuzz/target.hpp"

namespace snug::fuzz {
namespace {

std::vector<int32_t> ids_in(const Corpus& corpus) {
  std::vector<int32_t> ids(corpus.tokens());
  corpus.read(0, ids);
  return ids;
}

}  // namespace

void fuzz_tokens(std::string_view input, const Folder& folder) {
  const fs::path path = folder.write("tokens.bin", input);
  // Below and above what 16 bits hold, by the file's length.
  const int64_t vocab = input.size() % 8 == 0 ? 151'936 : 50'257;
  Corpus corpus;
  corpus.append(open_token_file(path, vocab));
  const std::vector<int32_t> ids = ids_in(corpus);
  require(std::all_of(ids.begin(), ids.end(), [&](int32_t id) { return id >= 0 && id < vocab; }),
          "every id is in the vocab");

  require_to_pass("ids that were read can be written as shards and read again", [&] {
    ShardWriter writer(folder / "copy.bin", vocab, std::ssize(ids) / 2 + 1);
    writer.write(ids);
    Corpus copy;
    for (const fs::path& shard : writer.finish()) copy.append(open_token_file(shard, vocab));
    require(ids_in(copy) == ids, "shards keep their ids");

    constexpr int64_t kLength = 7;
    if (copy.tokens() <= kLength) return;
    const Batches batches({Content{.text = copy}}, {}, kLength, std::nullopt);
    const Batch epoch = batches.batch({0, batches.sequences()});
    const std::vector<int32_t>&tokens = epoch.at(kTokens), &targets = epoch.at(snug::kTargets);
    require(std::equal(tokens.begin(), tokens.end(), ids.begin()) &&
                std::equal(targets.begin(), targets.end(), ids.begin() + 1),
            "an epoch is the file's ids in order");
  });
}

}  // namespace snug::fuzz
