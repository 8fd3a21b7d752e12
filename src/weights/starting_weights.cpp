#include "weights/starting_weights.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.hpp"
#include "base/fingerprint.hpp"
#include "base/log.hpp"
#include "job/ranks.hpp"
#include "store/checkpoint.hpp"
#include "weights/adapters.hpp"
#include "weights/nf4.hpp"

namespace snug {
namespace {

bool hold_the_same(const StoredTensor& first, const StoredTensor& second) {
  if (first.shape != second.shape) return false;
  constexpr int64_t kPiece = 1 << 18;
  std::vector<float> ours, theirs;
  for (int64_t at = 0; at < first.elements; at += kPiece) {
    ours.resize(std::min(kPiece, first.elements - at));
    theirs.resize(ours.size());
    first.read(at, ours);
    second.read(at, theirs);
    if (std::memcmp(ours.data(), theirs.data(), ours.size() * sizeof(float)) != 0) return false;
  }
  return true;
}

// Takes the parameter's tensor out of `stored`, with any copies of it under its other names.
StoredWeight take_weight(const Model& model, const ModelFolder& folder, const Parameter& parameter,
                         StoredTensors& stored) {
  std::optional<StoredTensor> found;
  for (const std::string& name : model.stored_names(parameter.name)) {
    auto entry = stored.extract(name);
    if (!entry) continue;
    if (found && !hold_the_same(*found, entry.mapped())) {
      bad_input(
          "{}: {} and {} differ, but are one tensor by config.json. If the head is meant to be separate, set "
          "tie_word_embeddings to false there.",
          folder.path().string(), found->name, name);
    }
    if (!found) found = std::move(entry.mapped());
  }
  if (!found) {
    bad_input("{}: the weights have no tensor {}, which config.json calls for. Are both from the same model?",
              folder.path().string(), parameter.name);
  }
  StoredWeight weight{*found, StoredNf4::take(*found, stored)};
  std::vector<int64_t> shape = weight.nf4 ? weight.nf4->shape() : found->shape;
  if (weight.nf4 && parameter.inputs_first) std::swap(shape[0], shape[1]);
  if (shape != parameter.shape) {
    bad_input("{}: {} has the shape [{}], and config.json calls for [{}]. Are both from the same model?",
              found->file->path().string(), found->name, fmt::join(shape, ", "), fmt::join(parameter.shape, ", "));
  }
  return weight;
}

void read_finite(const StoredTensor& tensor, int64_t first, std::span<float> values) {
  tensor.read(first, values);
  const auto bad = std::find_if_not(values.begin(), values.end(), [](float x) { return std::isfinite(x); });
  if (bad == values.end()) return;
  bad_input("{}: element {} of {} is {}. The file is damaged, or comes from a run that diverged.",
            tensor.file->path().string(), first + (bad - values.begin()), tensor.name, *bad);
}

StartingWeights weights_in_files(const Model& model, const ModelFolder& folder) {
  StoredTensors stored = folder.open_weights();
  const auto chosen = std::make_shared<std::map<std::string, StoredWeight>>();
  for (const Parameter& parameter : parameters_of(model)) {
    chosen->emplace(parameter.name, take_weight(model, folder, parameter, stored));
  }
  std::erase_if(stored, [&](const auto& entry) { return model.is_leftover(entry.first); });
  if (!stored.empty() && !model.is_wrapped()) {
    log::warn("{} holds tensors that the model does not use: {}{}", folder.path().string(), stored.begin()->first,
              stored.size() > 1 ? fmt::format(" and {} more", stored.size() - 1) : "");
  }
  const bool is_bf16 = std::all_of(chosen->begin(), chosen->end(), [](const auto& entry) {
    const auto& [tensor, nf4] = entry.second;
    return tensor.shape.size() < 2 || tensor.dtype == "BF16" || nf4;
  });
  const auto read = [chosen, reader = Nf4Reader()](const Parameter& parameter, int64_t first,
                                                   std::span<float> values) mutable {
    const StoredWeight& weight = chosen->at(parameter.name);
    if (!weight.nf4) return read_finite(weight.tensor, first, values);
    reader.read(parameter, weight.nf4->layout(), std::bind_front(&StoredNf4::read, &*weight.nf4), first, values);
  };
  const auto find = [chosen](const Parameter& parameter) {
    const auto found = chosen->find(parameter.name);
    return found == chosen->end() ? nullptr : &found->second;
  };
  return {{read, find}, is_bf16 ? DType::bf16 : DType::f32, model.is_wrapped() ? stored : StoredTensors()};
}

void require_whole(const fs::path& folder) {
  if (!is_checkpoint(folder)) return;
  if (const OpenedCheckpoint opened = open_checkpoint(folder); !opened.state) {
    bad_input("the checkpoint {} is damaged: {}. Use an earlier one.", folder.string(), opened.damage);
  }
}

// `adapting` are the folders of adapters that led here: the base of one may be another.
StartingWeights open_weights(const Model& model, const ModelFolder& folder, const std::vector<fs::path>& adapting);

StartingWeights open_base(const Model& model, const fs::path& adapters, std::vector<fs::path> adapting) {
  const FoundBase base = find_base(adapters, Wanted::model);
  const ModelFolder folder(base.path);
  adapting.push_back(fs::canonical(adapters));
  if (std::find(adapting.begin(), adapting.end(), fs::canonical(base.path)) == adapting.end()) {
    StartingWeights weights = open_weights(model, folder, adapting);
    if (!base.fingerprint || format_fingerprint(fingerprint_of(model, weights)) == base.fingerprint) return weights;
  }
  bad_input("{} holds adapters for other weights than those that {} has now. Put the original model back there.",
            adapters.string(), base.path.string());
}

StartingWeights open_weights(const Model& model, const ModelFolder& folder, const std::vector<fs::path>& adapting) {
  const fs::path& path = folder.path();
  require_whole(path);
  if (!folder.holds_adapters()) return weights_in_files(model, folder);
  check_adapters(model, path);
  const StartingWeights base = open_base(model, path, adapting);
  const std::optional<Nf4Settings> nf4 = nf4_of_base(path);
  return {merge_adapters(nf4 ? through_nf4(base.source, model, *nf4) : base.source, path), base.dtype, base.others};
}

}  // namespace

StartingWeights random_weights(const Job& job) {
  return {[seed = job.config.train.seed](const Parameter& parameter, int64_t first, std::span<float> values) {
    initial_values(parameter, seed, first, values);
  }};
}

StartingWeights stored_weights(const Model& model, const ModelFolder& folder) {
  return open_weights(model, folder, {});
}

StartingWeights starting_weights(const Job& job) {
  if (!job.config.model.reads_weights()) return random_weights(job);
  if (!job.start_adapters) {
    const StartingWeights stored = stored_weights(*job.model, *job.folder);
    return {with_new_adapters(job, stored.source), stored.dtype, stored.others};
  }
  const fs::path& path = job.folder->path();
  require_whole(path);
  require_same(job.world, {{"the adapters of model.from", format_fingerprint(check_adapters(*job.model, path))}});
  const StartingWeights base = open_base(*job.model, path, {});
  return {with_stored_adapters(job, base.source, path), base.dtype, base.others};
}

void read_all(const Model& model, const WeightSource& source, const ModelState::Sink& sink) {
  std::vector<float> piece;
  for (const Parameter& parameter : parameters_of(model)) {
    for (int64_t first = 0; first < parameter.elements(); first += kSourcePiece) {
      piece.resize(std::min(kSourcePiece, parameter.elements() - first));
      source(parameter, first, piece);
      sink(piece);
    }
  }
}

uint64_t fingerprint_of(const Model& model, const StartingWeights& weights) {
  uint64_t value = 0;
  read_all(model, weights.source, [&](std::span<const float> piece) {
    value = fingerprint(piece.data(), static_cast<int64_t>(piece.size_bytes()), value);
  });
  return value;
}

}  // namespace snug
