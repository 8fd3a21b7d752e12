// A folder of LoRA adapters, as `peft` or snug writes it: its adapter_config.json, and the model that it adapts.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/nf4.hpp"
#include "store/hub.hpp"

namespace snug {

inline constexpr const char* kAdapterFile = "adapter_model.safetensors";
inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kBaseFile = "base.json";  // only snug writes it

struct AdapterConfig {
  fs::path file;
  int64_t rank;
  double alpha;
  bool uses_rslora;
  double dropout;
  // Whether `peft` gives an adapter to the layer of this whole name.
  std::function<bool(const std::string& layer)> adapts;
  // The ids whose rows are trained, keyed by the suffix of their table's name. An empty key means the embedding.
  std::map<std::string, std::vector<int32_t>> tokens;

  float scale() const;
};

// A field that changes the maths and is not among those above is refused by name.
AdapterConfig read_adapter_config(const fs::path& folder);

// Matches as `peft` does: by the layer's full name, or by a suffix that starts after a dot.
bool names_layer(const std::string& name, const std::string& layer);

struct FoundBase {
  fs::path path;
  std::string hub_id;                      // empty for a folder of the user's
  std::optional<std::string> fingerprint;  // that its weights must have; `peft` records none
};
// Downloads a hub model if needed. If a local base folder is gone, tries its recorded path relative to the adapters.
FoundBase find_base(const fs::path& adapters, Wanted wanted);

// How the base was quantised while snug trained these adapters. Nothing if it was not, or if they are `peft`'s.
std::optional<Nf4Settings> nf4_of_base(const fs::path& adapters);

}  // namespace snug
