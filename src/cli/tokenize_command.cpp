#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/log.hpp"
#include "base/progress_bar.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "data/row_files.hpp"
#include "runtime/host.hpp"
#include "store/hub.hpp"

namespace snug {
namespace {

constexpr const char* kStandardInput = "-";

// Standard input as a file, which the readers need. The file is unlinked at once, so it vanishes with the process.
class InputCopy {
 public:
  explicit InputCopy(const fs::path& folder) {
    std::string name = (folder / ".standard-input-XXXXXX").string();
    descriptor_ = mkostemp(name.data(), O_CLOEXEC);
    if (descriptor_ < 0) run_failed("cannot copy standard input to {}: {}.", name, std::strerror(errno));
    OutputFile copy(name);
    unlink(name.c_str());
    ProgressBar progress("reading standard input", std::nullopt);
    std::string block(kMiB, '\0');
    int64_t size = 0;
    while (const ssize_t count = read(STDIN_FILENO, block.data(), block.size())) {
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) bad_input("cannot read standard input: {}.", std::strerror(errno));
      copy.write(block.data(), count);
      progress.show(size += count);
    }
    if (size == 0) bad_input("standard input is empty. Did the program that feeds it fail?");
    copy.finish();
  }
  InputCopy(InputCopy&&) = delete;
  ~InputCopy() { close(descriptor_); }

  std::string path() const { return fmt::format("/proc/self/fd/{}", descriptor_); }

 private:
  int descriptor_;
};

void add_file(DocumentEncoder& encoder, const fs::path& file, const Columns& columns) {
  try {
    FileInspector inspector(columns);
    const DataFile inspected = inspector.inspect(file);
    if (inspected.has_rows()) inspector.require_given_columns();
    add_documents(inspected, columns, encoder);
  } catch (const Error& error) {
    // The message may suggest a `columns = ` line, and this command has no config to put that line in.
    if (std::string_view(error.what()).find("columns = ") == std::string_view::npos) throw;
    bad_input("{}\n  With `snug tokenize`, name the column of the text with --column.", error.what());
  }
}

void add_standard_input(DocumentEncoder& encoder, const fs::path& folder, const Columns& columns) {
  const InputCopy copy(folder);
  try {
    add_file(encoder, copy.path(), columns);
  } catch (const Error& error) {
    std::string message = error.what();
    if (const size_t at = message.find(copy.path()); at != std::string::npos) {
      message.replace(at, copy.path().size(), "standard input");
    }
    throw Error(error.status(), message);
  }
}

// An empty path stands for standard input.
std::vector<fs::path> find_inputs(const TokenizeArguments& arguments) {
  std::vector<fs::path> files;
  for (const std::string& input : arguments.inputs) {
    if (input == kStandardInput) {
      files.emplace_back();
      continue;
    }
    const FoundFiles found = find_data(input, Split::train, "INPUT");
    for (const fs::path& file : found.passed_over) log::info("not taken for data: {}", file.string());
    for (const fs::path& file : found.files) {
      if (format_by_name(file) == FileFormat::tokens) {
        bad_input("{} is a token file already. Leave it out, or move it out of {}.", file.string(), input);
      }
      if (std::error_code absent; fs::equivalent(file, arguments.out, absent)) {
        bad_input("--out {} would overwrite an input. Choose another name.", arguments.out);
      }
      files.push_back(file);
    }
  }
  return files;
}

std::unique_ptr<Tokenizer> find_tokenizer(const std::string& name) {
  if (name == "bytes") return byte_tokenizer();
  auto tokenizer = load_tokenizer(resolve_location(name, name, Wanted::tokenizer));
  if (!tokenizer) bad_input("--tokenizer {}: there is no tokenizer.json there.", name);
  return tokenizer;
}

}  // namespace

void tokenize_command(const World& world, const TokenizeArguments& arguments) {
  if (world.size() > 1) bad_input("tokenize is one process with several threads. Run it without mpirun or srun.");
  const std::vector<fs::path> files = find_inputs(arguments);
  const std::unique_ptr<Tokenizer> tokenizer = find_tokenizer(arguments.tokenizer);
  const fs::path out = arguments.out;
  ShardWriter shards(out, tokenizer->vocab(), arguments.shard_tokens);
  if (format_by_name(out) != FileFormat::tokens)
    log::warn("snug reads {} as tokens only once its name ends in .bin.", out.string());

  int64_t tokens = 0;
  std::optional<ProgressBar> progress;
  DocumentEncoder encoder(*tokenizer, host_threads(), [&](std::span<const int32_t> ids) {
    shards.write(ids);
    if (!progress) progress.emplace("tokenizing", std::nullopt, "tokens");
    progress->show(tokens += std::ssize(ids));
  });
  const Columns columns(arguments.column.empty() ? kind::Table::Type() : kind::Table::Type{{"text", arguments.column}},
                        "--column");
  for (const fs::path& file : files) {
    file.empty() ? add_standard_input(encoder, out.parent_path(), columns) : add_file(encoder, file, columns);
  }
  encoder.flush();
  const std::vector<fs::path> written = shards.finish();
  progress.reset();
  fmt::print("wrote {} of {} to {}{}\n", counted(tokens, "token"), counted(encoder.counts().lengths.count, "document"),
             written.front().string(), written.size() > 1 ? " ... " + written.back().string() : "");
}

}  // namespace snug
