#include "weights/optimizer_file.hpp"

#include "base/compact.hpp"
#include "base/error.hpp"
#include "base/random.hpp"
#include "optim/optimizers.hpp"

namespace snug {
namespace {

class OptimizerFile {
 public:
  OptimizerFile(const Job& job, const fs::path& file)
      : file_(file), tensors_(job.world.is_first() ? open_safetensors(file) : StoredTensors{}) {}

  void operator()(const Parameter& wanted, int64_t first, std::span<float> values) const {
    const std::string parameter = wanted.layer();
    std::string_view name = std::string_view(wanted.name).substr(parameter.size() + 1);
    const bool wants_codes = name.ends_with(kCodesSuffix);
    if (wants_codes) name.remove_suffix(kCodesSuffix.size());
    const auto name_of = [&](std::string_view moment) {
      return fmt::format("{}.{}{}", parameter, moment, wants_codes ? "" : kCodesSuffix);
    };
    if (tensors_.contains(wanted.name) || !tensors_.contains(name_of(name)))
      return read(wanted.name, wanted, first, values);

    std::vector<float> firsts(values.size()), seconds(values.size());
    read(name_of(kFirstMoment), wanted, first, firsts);
    read(name_of(kSecondMoment), wanted, first, seconds);
    const uint64_t key = random_key(0, parameter);
    const auto chosen = [&](const auto& both) {
      return static_cast<float>(name == kFirstMoment ? both.first : both.second);
    };
    for (size_t at = 0; at < values.size(); ++at) {
      values[at] = wants_codes
                       ? chosen(to_codes({firsts[at], seconds[at]}, random_bits(key, first + at)))
                       : chosen(to_moments({static_cast<uint8_t>(firsts[at]), static_cast<uint8_t>(seconds[at])}));
    }
  }

 private:
  void read(const std::string& name, const Parameter& wanted, int64_t first, std::span<float> values) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end() || found->second.shape != wanted.shape)
      bad_input("{} does not hold this run's {}. Move its folder away.", file_.string(), name);
    if (!name.ends_with(kCodesSuffix)) return found->second.read(first, values);
    std::vector<uint8_t> codes(values.size());
    found->second.read_bytes(first, std::as_writable_bytes(std::span(codes)));
    std::copy(codes.begin(), codes.end(), values.begin());
  }

  fs::path file_;
  StoredTensors tensors_;
};

}  // namespace

void read_optimizer_state(const Job& job, ModelState state, const fs::path& file) {
  state.write_from_first(state.optimizer_state(*job.optimizer), OptimizerFile(job, file));
}

}  // namespace snug
