#pragma once

#include <optional>
#include <string>

#include "base/dtype.hpp"
#include "base/files.hpp"

namespace snug {

struct ExportRequest {
  std::string model;  // a checkpoint, adapters, a Hugging Face folder or a hub id
  std::string out;
  std::optional<DType> dtype;  // by default that of the run's final/, or of the model
};

// Writes the model as a Hugging Face folder, with adapters merged in. A checkpoint gives the weights that final/ would
// have had at its step, to the bit. It replaces no file.
void export_model(const ExportRequest& request);

}  // namespace snug
