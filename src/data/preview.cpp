#include "data/preview.hpp"

#include "data/row_encoder.hpp"

namespace snug {

FilePreview preview_file(const DataFile& file, const Columns& columns) {
  FilePreview preview{file.path, file.format};
  if (file.format == FileFormat::text) preview.rows = 1;
  if (!file.has_rows()) return preview;
  RowReader rows(file.path, file.format, columns);
  rows.note_columns(preview.used_columns, preview.ignored_columns);
  int64_t count = 0;
  for (std::optional<Row> row; (row = rows.next()); ++count) preview.shapes.emplace(shape_of(*row));
  preview.rows = count;
  for (const std::string& column : preview.used_columns) preview.ignored_columns.erase(column);
  return preview;
}

std::vector<RowPreview> first_rows(const DataFiles& files, int64_t count, const Config& config,
                                   const Tokenizer* tokenizer) {
  const Columns columns(config);
  RowEncoder encoder(config, tokenizer);
  std::vector<RowPreview> previews;
  for (const std::vector<DataFile>& entry : files.train) {
    for (const DataFile& file : entry) {
      if (!file.has_rows() || count == 0) continue;
      RowReader rows(file.path, file.format, columns);
      for (std::optional<Row> row; count > 0 && (row = rows.next()); --count) {
        for (const auto& [side, place] : sides_of(std::move(*row), rows.place())) {
          encoder.prepare_for(side, place);
          MaskedIds encoded = encoder.encode(side, place);
          // Documents are concatenated, so their first token is a target. The first token of a packed row is not.
          if (file.holds != DataFile::Holds::documents && !encoded.ids.empty()) encoded.has_loss[0] = false;
          previews.push_back({place, std::move(encoded)});
        }
      }
    }
  }
  return previews;
}

}  // namespace snug
