#include "train/exports.hpp"

#include <array>
#include <cmath>

#include "base/fingerprint.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "store/draft_folder.hpp"
#include "train/evaluate.hpp"
#include "train/shared_read.hpp"
#include "weights/adapters.hpp"

namespace snug {
namespace {

// A fingerprint of all that decides a validation loss besides the weights. Losses under different keys do not compare.
std::string validation_key(const Job& job, const Batches& val) {
  const std::array<int64_t, 2> settings = {job.config.train.eval_tokens, job.config.data.seq_len};
  const uint64_t key = fingerprint(settings.data(), sizeof settings, val.fingerprint() + (job.nf4 ? 1 : 0));
  const double& beta = job.config.train.dpo_beta;
  return format_fingerprint(val.has_pairs() ? fingerprint(&beta, sizeof beta, key) : key);
}

// The first rank's reading of a model's validation.json. Empty if it or the weights are absent or damaged.
Json read_validation(const World& world, const fs::path& model) {
  const fs::path file = model / kValidationFile;
  const bool is_read = world.is_first() && fs::is_regular_file(file) && fs::is_regular_file(model / kWeightsFile);
  const std::string text = world.all_gather(is_read ? InputFile(file).read_up_to(0, kMiB) : "")[0];
  const Json fields = Json::parse(text, nullptr, false);
  const bool is_whole = fields.is_object() && fields.value("step", Json()).is_number_unsigned() &&
                        fields.value("val_loss", Json()).is_number();
  return is_whole ? fields : Json::object();
}

}  // namespace

Exports::Exports(const Job& job, const Dataset& data, Engine& engine, const RunFolder& folder, const ModelFiles& files,
                 const StartingWeights& start, WeightFormat format, bool is_on_a_card)
    : job_(job),
      data_(data),
      engine_(engine),
      folder_(folder),
      files_(files),
      start_(start),
      format_(format),
      computes_as_stored_(is_on_a_card && format.rounding == Rounding::nearest) {}

void Exports::begin(bool resumes) {
  const ModelState state = engine_.state();
  bool can_measure_best = true;
  if (data_.val && resumes) {
    const Json earlier = read_validation(job_.world, folder_.best_path());
    if (earlier.value("data", Json()) == validation_key(job_, *data_.val) &&
        earlier.value("initial_val_loss", Json()).is_number()) {
      best_ = {earlier.at("step"), earlier.at("val_loss")};
      initial_loss_ = earlier.at("initial_val_loss");
      return load_start(state.frozen());
    }
    if (!earlier.empty() && measures_adapters()) {
      // They say nothing of a model that was merged into a base with other bits. Then its old loss has to do.
      const bool was_nf4 = job_.world.is_first() && nf4_of_base(folder_.best_path() / "adapter");
      can_measure_best = (job_.world.sum(was_nf4 ? 1 : 0) > 0) == job_.nf4.has_value();
      load_start(state.frozen());
    }
    if (!earlier.empty())
      best_ = {earlier.at("step"),
               can_measure_best ? loss_as_stored(folder_.best_path()) : earlier.at("val_loss").get<double>()};
  }
  load_start(resumes && !data_.val ? state.frozen() : state.weights());
  if (!data_.val) return;
  initial_loss_ = validate();
  log::info("validation loss at the start: {:.4f}", *initial_loss_);
  if (best_ && best_->loss > *initial_loss_) best_.reset();
  if (best_ && can_measure_best && !fs::is_symlink(folder_.best_path())) write_validation(folder_.best_path(), *best_);
}

double Exports::validate() {
  double loss = 0;
  std::exception_ptr unreadable;  // inside in_step it would end all ranks before they could save
  job_.world.in_step([&] {
    try {
      loss = evaluate(job_, engine_, data_.val.value()).loss;
    } catch (const UnreadableBatch&) {
      unreadable = std::current_exception();
    }
  });
  if (unreadable) std::rethrow_exception(unreadable);
  return loss;
}

void Exports::load_start(const ModelState::Tensors& tensors) { engine_.state().write(tensors, start_.source); }

// A merged model cannot be put into NF4, nor streamed from a file that other nodes may not see. Then its adapters stand
// in for it.
bool Exports::measures_adapters() const {
  return job_.nf4 || (engine_.state().streams_from_files() && job_.world.local_size() < job_.world.size());
}

// Under LoRA the files hold the merged model, which is measured with adapters that add nothing.
double Exports::loss_as_stored(const fs::path& model) {
  ModelState state = engine_.state();
  if (measures_adapters()) {
    read_tensors(job_, state, adapter_tensors(state), model / "adapter" / kAdapterFile);
  } else if (state.streams_from_files()) {
    const fs::path file = job_.world.all_gather((model / kWeightsFile).string())[0];
    state.write(state.weights(), with_new_adapters(job_, tensors_in(*job_.model, file, true)));
  } else {
    state.write_from_first(
        state.weights(), with_new_adapters(job_, tensors_in(*job_.model, model / kWeightsFile, job_.world.is_first())));
  }
  return validate();
}

void Exports::with_weights_set_aside(const fs::path& scratch, const std::function<void()>& work) {
  const fs::path file = scratch / ".weights";
  const ModelState state = engine_.state();
  write_tensors(job_, state, state.trained(), file);
  try {
    work();
  } catch (const SharedFailure&) {
    read_tensors(job_, state, state.trained(), file);  // for the checkpoint that the run saves before it fails
    throw;
  }
  load_start(state.frozen());
  read_tensors(job_, state, state.trained(), file);
  if (job_.world.is_first()) fs::remove(file);
}

bool Exports::write(const fs::path& draft) {
  return files_.write(engine_.state(), draft, format_) || computes_as_stored_;
}

void Exports::write_validation(const fs::path& model, const Measured& measured) const {
  if (!job_.world.is_first()) return;
  const Json fields = {{"step", measured.step},
                       {"val_loss", measured.loss},
                       {"initial_val_loss", initial_loss_.value()},
                       {"data", validation_key(job_, data_.val.value())}};
  replace_file(model / kValidationFile, fields.dump(2) + "\n");
}

bool Exports::offer(int64_t step, double val_loss) {
  offered_ = {step, val_loss};
  return !best_ || val_loss < best_->loss;
}

void Exports::save_best() {
  const double to_beat = best_ ? best_->loss : initial_loss_.value();
  // Also true where the start's loss is not a number.
  const auto wins = [&](double loss) { return std::isfinite(loss) && !(loss >= to_beat); };
  if (wins(offered_.value().loss)) {
    folder_.publish_model(folder_.best_path(), [&](const fs::path& draft) {
      Measured measured = *offered_;
      if (!write(draft)) with_weights_set_aside(draft, [&] { measured.loss = loss_as_stored(draft); });
      latest_ = measured;
      if (!wins(measured.loss)) return false;
      write_validation(draft, best_.emplace(measured));
      return true;
    });
  }
  if (best_) return;
  folder_.publish_model(folder_.best_path(), [&](const fs::path& draft) {
    with_weights_set_aside(draft, [&] {
      load_start(engine_.state().trained());
      best_ = {0, write(draft) ? *initial_loss_ : loss_as_stored(draft)};
    });
    write_validation(draft, *best_);
    return true;
  });
}

void Exports::save_final(const RunRecord& record) {
  const auto is_current = [&](const std::optional<Measured>& one) { return one && one->step == record.step; };
  if (data_.val && !is_current(offered_)) {
    // The run is only exported again, perhaps in another type. So is best/, if its weights are at hand.
    if (is_current(best_) || (best_ && best_->step == 0)) best_.reset();
    if (offer(record.step, validate())) save_best();
  }
  folder_.publish_final(record, [&](const fs::path& draft) {
    const bool has_the_same_loss = write(draft);
    if (!data_.val) return;
    // The same weights give the same files, which may just have been measured for best/.
    if (!is_current(latest_)) latest_ = {record.step, has_the_same_loss ? offered_->loss : loss_as_stored(draft)};
    write_validation(draft, *latest_);
  });
  if (latest_) report(latest_->loss);
}

void Exports::report(double final_loss) const {
  log::info("validation loss: {:.4f} at the start, {:.4f} in final/, {:.4f} in best/ (step {})", initial_loss_.value(),
            final_loss, best_.value().loss, format_count(best_.value().step));
  if (best_->step == 0) {
    log::warn("no validation beat the starting weights, so best/ holds those. A lower optimizer.lr often helps.");
  }
}

}  // namespace snug
