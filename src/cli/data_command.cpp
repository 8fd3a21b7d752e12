#include <fmt/ranges.h>

#include <map>

#include "base/json.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "data/dataset.hpp"
#include "data/preview.hpp"
#include "job/preferences.hpp"

namespace snug {
namespace {

struct SplitPreview {
  const char* name;
  std::vector<FilePreview> files;
  const std::optional<Batches>& batches;
  std::optional<double> fullness;  // of its sequences. Held-out pairs have none of their own
};

std::vector<LengthSpread> spreads_of(const Batches& batches) {
  std::vector<LengthSpread> spreads;
  for (const Content& part : batches.parts()) {
    spreads.insert(spreads.end(), part.documents.begin(), part.documents.end());
    if (part.summary().counts.rows > 0) spreads.push_back(part.summary().lengths);
  }
  return spreads;
}

// A row's text in pieces that alternate between having no loss and having loss. The first has none, and may be empty.
std::vector<std::string> text_by_loss(const MaskedIds& row, const Tokenizer* tokenizer) {
  std::vector<std::string> pieces(1);
  for (size_t at = 0; at < row.ids.size(); ++at) {
    if (row.has_loss[at] != (pieces.size() % 2 == 0)) pieces.emplace_back();
    pieces.back() +=
        tokenizer != nullptr ? std::string(tokenizer->bytes_of(row.ids[at])) : fmt::format("{} ", row.ids[at]);
  }
  return pieces;
}

Json files_as_json(const std::vector<FilePreview>& files) {
  Json list = Json::array();
  for (const FilePreview& file : files) {
    list.push_back({{"path", file.path.string()},
                    {"kind", name_of(file.format)},
                    {"rows", file.rows ? Json(*file.rows) : Json()},
                    {"shapes", file.shapes},
                    {"used_columns", file.used_columns},
                    {"ignored_columns", file.ignored_columns}});
  }
  return list;
}

Json counts_as_json(const SplitPreview& split) {
  const std::optional<Batches>& batches = split.batches;
  if (!batches) return nullptr;
  Json lengths = Json::array();
  for (const LengthSpread& one : spreads_of(*batches)) {
    lengths.push_back({{"rows", one.count},
                       {"shortest", one.shortest},
                       {"median", one.median},
                       {"p90", one.percentile_90},
                       {"p99", one.percentile_99},
                       {"longest", one.longest}});
  }
  const RowCounts rows = batches->row_counts();
  return {{batches->has_pairs() ? "pairs" : "sequences", batches->examples()},
          {"tokens", batches->tokens()},
          {"targets", batches->targets()},
          {"fullness", split.fullness ? Json(*split.fullness) : Json()},
          {"cut_rows", rows.cut},
          {"dropped_rows", rows.dropped},
          {"lost_targets", rows.lost_targets},
          {"lengths", lengths}};
}

Json rows_as_json(const std::vector<RowPreview>& rows, const Tokenizer* tokenizer) {
  Json list = Json::array();
  for (const auto& [place, row] : rows) {
    list.push_back({{"place", place},
                    {"ids", row.ids},
                    {"loss", std::vector<int>(row.has_loss.begin(), row.has_loss.end())},
                    {"text", fmt::to_string(fmt::join(text_by_loss(row, tokenizer), ""))}});
  }
  return list;
}

// "a, b and 3 more"
template <class Names>
std::string some_of(const Names& names, size_t most) {
  const auto end = std::next(names.begin(), static_cast<std::ptrdiff_t>(std::min(most, names.size())));
  return fmt::format("{}{}", fmt::join(names.begin(), end, ", "),
                     names.size() > most ? fmt::format(" and {} more", format_count(std::ssize(names) - most)) : "");
}

std::string describe(const SplitPreview& split) {
  if (!split.batches) return "";
  std::map<FileFormat, std::vector<std::string>> paths;
  std::map<FileFormat, FilePreview> sums;
  for (const FilePreview& file : split.files) {
    paths[file.format].push_back(file.path.string());
    FilePreview& sum = sums[file.format];
    sum.rows = sum.rows.value_or(0) + file.rows.value_or(0);
    for (const auto names : {&FilePreview::shapes, &FilePreview::used_columns, &FilePreview::ignored_columns}) {
      (sum.*names).insert((file.*names).begin(), (file.*names).end());
    }
  }
  std::string text = fmt::format("{}: {}\n", split.name, split.batches->describe());
  for (const auto& [format, sum] : sums) {
    text += fmt::format("  {:<9} {}\n", name_of(format), some_of(paths[format], 5));
    if (sum.shapes.empty()) continue;
    text += fmt::format("            {} ({}) from the columns {}{}\n", counted(sum.rows.value_or(0), "row"),
                        fmt::join(sum.shapes, ", "), some_of(sum.used_columns, 20),
                        sum.ignored_columns.empty() ? "" : "; ignored: " + some_of(sum.ignored_columns, 20));
  }
  for (const LengthSpread& one : spreads_of(*split.batches)) {
    text += fmt::format("  lengths   {} to {} tokens; half are within {}, 90% within {}, 99% within {}\n",
                        format_count(one.shortest), format_count(one.longest), format_count(one.median),
                        format_count(one.percentile_90), format_count(one.percentile_99));
  }
  return split.fullness ? text + fmt::format("  sequences {:.1f}% full\n", 100 * *split.fullness) : text;
}

std::string describe(const RowPreview& preview, const Tokenizer* tokenizer) {
  const MaskedIds& row = preview.row;
  std::string text = fmt::format("\n{}: {}, {} with loss\n", preview.place, counted(std::ssize(row.ids), "token"),
                                 format_count(std::count(row.has_loss.begin(), row.has_loss.end(), true)));
  bool has_loss = true;
  for (const std::string& piece : text_by_loss(row, tokenizer)) {
    text += (has_loss = !has_loss) ? "⟦" + piece + "⟧" : piece;
  }
  return text + (text.ends_with('\n') ? "" : "\n");
}

}  // namespace

void data_command(const World& world, const ConfigArguments& config, const DataArguments& arguments) {
  Job job(config.load(), world, Job::Use::data_only);
  if (!world.is_first()) return;
  const Tokenizer* const tokenizer = job.tokenizer.get();
  const Dataset data = load_dataset(job.config, tokenizer, job.model->sizes().vocab, job.threads, Parts::both);
  const Columns columns(job.config);
  SplitPreview train{"train", {}, data.train}, val{"held out", {}, data.val};
  if (data.has_pairs()) {
    const PairSteps steps = steps_of_run(job.config, data.train.value());
    use_dpo(job, data, steps);
    train.fullness = fullness(data.train.value(), steps, job.shape());
  } else {
    train.fullness = data.train.value().fullness();
    if (data.val) val.fullness = data.val->fullness();
  }
  for (const std::vector<DataFile>& entry : data.files.train) {
    for (const DataFile& file : entry) train.files.push_back(preview_file(file, columns));
  }
  for (const DataFile& file : data.files.val) val.files.push_back(preview_file(file, columns));
  const std::vector<std::string> passed_over(data.files.passed_over.begin(), data.files.passed_over.end());
  const std::vector<RowPreview> rows = first_rows(data.files, arguments.rows, job.config, tokenizer);

  if (arguments.json) {
    const Json fields = {{"files", files_as_json(train.files)}, {"val_files", files_as_json(val.files)},
                         {"passed_over", passed_over},          {"train", counts_as_json(train)},
                         {"val", counts_as_json(val)},          {"rows", rows_as_json(rows, tokenizer)}};
    return fmt::print("{}\n", fields.dump(-1, ' ', false, Json::error_handler_t::replace));
  }
  std::string text = describe(train) + describe(val);
  if (!passed_over.empty()) text += fmt::format("not taken for data: {}\n", some_of(passed_over, 20));
  if (!rows.empty()) text += "\nThe loss is on what stands between ⟦ and ⟧.\n";
  for (const RowPreview& row : rows) text += describe(row, tokenizer);
  fmt::print("{}", log::printable(text));
}

}  // namespace snug
