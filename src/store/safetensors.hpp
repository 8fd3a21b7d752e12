// The safetensors format: the length of a JSON header, the header, and the tensors' bytes with no gaps.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.hpp"
#include "base/files.hpp"

namespace snug {

// A tensor in a file. It keeps the file open, and holds none of its data.
struct StoredTensor {
  std::string name;
  std::string dtype;  // as the format spells it: "F32", "F16", "BF16", "I64", ...
  std::vector<int64_t> shape;
  int64_t elements;
  std::shared_ptr<const InputFile> file;
  int64_t offset;  // of its first byte in the file

  // Reads the elements from `first` on, in row-major order. A type other than F32, F16 and BF16 is bad input.
  void read(int64_t first, std::span<float> values) const;
  // For a caller that reads the file itself: an element's size, and the values of such bytes, at any address.
  int64_t float_bytes() const;
  void decode(const std::byte* bytes, std::span<float> values) const;
  // Like read(), for a tensor of U8, which no weight may be.
  void read_bytes(int64_t first, std::span<std::byte> bytes) const;
  int64_t bytes() const;
};

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

// Reads and checks the header. A file that is damaged or something else is refused, saying which.
StoredTensors open_safetensors(const fs::path& path);

// As StoredTensor::dtype spells it.
std::string_view stored_name_of(DType dtype);

struct TensorDeclaration {
  std::string name;
  std::vector<int64_t> shape;
  DType dtype = DType::f32;  // or bf16, or bytes, whose values are whole numbers
};

// Writes a file of any size through a small buffer.
class SafetensorsWriter {
 public:
  // The tensors in `copied` follow the others, with their bytes unchanged.
  SafetensorsWriter(const fs::path& path, std::vector<TensorDeclaration> tensors, StoredTensors copied = {});

  // The next values, in the order of the declarations. A piece may be of any length, and span tensors.
  void append(std::span<const float> values);
  // Call after the last value. Returns once the file is on disk.
  void finish();

 private:
  OutputFile file_;
  std::vector<TensorDeclaration> tensors_;
  StoredTensors copied_;
  size_t next_ = 0;   // the tensor after the one being written
  int64_t left_ = 0;  // the values that the one being written still needs
};

}  // namespace snug
