#include "base/file_type.hpp"

#include <algorithm>
#include <cctype>
#include <string>

namespace snug {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kUnpack = "Unpack it first.";
constexpr std::string_view kExport = "Export its content in a format that snug reads.";
constexpr std::string_view kTable = "snug reads one as data if it is not in an archive, and not named .bin.";

constexpr std::pair<std::string_view, FileType> kSignatures[] = {
    {"version https://git-lfs", {"a Git LFS pointer", "Fetch the real file with `git lfs pull`."}},
    {"\x1f\x8b\x08", {"a gzip archive", kUnpack}},
    {"\x28\xb5\x2f\xfd", {"a zstd archive", kUnpack}},
    {"\xfd\x37zXZ", {"an xz archive", kUnpack}},
    {"BZh91AY&SY", {"a bzip2 archive", kUnpack}},
    {"\x04\x22\x4d\x18", {"an LZ4 archive", kUnpack}},
    {"7z\xbc\xaf\x27\x1c", {"a 7-Zip archive", kUnpack}},
    {"\xd0\xcf\x11\xe0\xa1\xb1", {"an office document", kExport}},
    {"PK\x03\x04", {"a zip archive, as torch.save's pickles and office documents are", kExport}},
    {"\x80\x02\x8a\x0a", {"a pickle from torch.save", kExport}},
    {"\x80\x04\x95", {"a Python pickle", kExport}},
    {"\x93NUMPY", {"a NumPy array", "Write the bare values with `array.astype('uint16').tofile(...)`."}},
    {"PAR1\x15", {"a Parquet table", kTable}},
    {"ARROW1\0\0"sv, {"an Arrow table", kTable}},
    {"%PDF-", {"a PDF document", kExport}},
    {"GGUF\x03\0"sv, {"a GGUF model", "Use the model's safetensors release."}},
};

bool is_html(std::string head) {
  head.erase(0, head.find_first_not_of(" \t\r\n\xef\xbb\xbf"));
  std::transform(head.begin(), head.end(), head.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return head.starts_with("<!doctype html") || head.starts_with("<html");
}

}  // namespace

std::optional<FileType> recognize(std::string_view head) {
  for (const auto& [signature, type] : kSignatures) {
    if (head.starts_with(signature)) return type;
  }
  constexpr size_t kTarSignatureAt = 256;
  const std::string_view rest = head.substr(std::min(head.size(), kTarSignatureAt));
  if (rest.starts_with("\0ustar"sv)) return FileType{"a tar archive", kUnpack};
  if (is_html(std::string(head.substr(0, 256)))) {
    return FileType{"an HTML page", "A download saved a web page; fetch the file itself.", true};
  }
  return std::nullopt;
}

std::optional<FileType> recognize(const InputFile& file) { return recognize(file.read_up_to(0, 512)); }

}  // namespace snug
