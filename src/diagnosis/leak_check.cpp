#include "diagnosis/leak_check.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.hpp"
#include "base/progress_bar.hpp"
#include "base/random.hpp"
#include "diagnosis/output_probe.hpp"
#include "job/fitting.hpp"
#include "job/kernel_choice.hpp"
#include "objectives/next_token.hpp"
#include "plan/planner.hpp"
#include "train/engine.hpp"

namespace snug {
namespace {

// Two sequences on each rank, so that a leak between neighbours in a batch shows too. A `place` below is an index into
// the tokens of both.
constexpr int64_t kTrialSequences = 2;

// Gives other tokens to the places [begin, end), which are in one document.
struct Change {
  std::string description;
  int64_t begin, end;
};

std::set<int64_t> within(int64_t length, std::set<int64_t> positions) {
  std::erase_if(positions, [&](int64_t position) { return position < 0 || position >= length; });
  return positions;
}

// Trained weights may all but ignore a token, and new adapters are zero. With these, every path moves the output.
void sensitive_weights(const Parameter& parameter, int64_t first, std::span<float> values) {
  const Init init{parameter.init.mean, 1 / std::sqrt(static_cast<float>(parameter.shape.back())), true};
  initial_values({.name = parameter.name, .shape = parameter.shape, .init = init}, 0, first, values);
}

class LeakTrials {
 public:
  // Documents begin at `starts` in the first sequence. The second is one document.
  LeakTrials(const Job& job, Plan plan, Device& device, const std::set<int64_t>& starts)
      : world_(job.world),
        length_(job.config.data.seq_len),
        vocab_(job.model->sizes().vocab),
        probe_(device, job.rank.index),
        engine_(job, std::move(plan), probe_),
        first_visible_(kTrialSequences * length_) {
    for (const int64_t start : starts) std::fill_n(&first_visible_[start], length_ - start, start);
    engine_.state().set_weights(sensitive_weights);
    unchanged_ = outputs_after({});
    if (const auto place = first_where(outputs_after({}), false, [](int64_t) { return true; })) {
      run_failed(
          "the same tokens gave other bits at {}, so a leak cannot be told from noise. The device may be faulty.",
          name_place(*place));
    }
  }

  void run(const std::vector<Change>& changes, LeakReport& report) {
    ProgressBar bar("looking for leaks", std::ssize(changes), "trials");
    for (size_t done = 0; done < changes.size() && !report.leak; ++done) {
      bar.show(static_cast<int64_t>(done));
      try_change(changes[done], report);
    }
  }

 private:
  void try_change(const Change& change, LeakReport& report) {
    const std::vector<uint64_t> outputs = outputs_after(change);
    int64_t document_end = change.end;
    while (document_end % length_ != 0 && first_visible_[document_end] == first_visible_[change.begin]) ++document_end;
    const auto must_stay = [&](int64_t place) { return place < change.begin || place >= document_end; };
    if (const auto place = first_where(outputs, false, must_stay)) {
      report.leak = {change.description, *place / length_, *place % length_};
      return;
    }
    // The next position sees the change through attention alone, as faintly as a position that leaks would.
    const int64_t affected_end = std::min(change.end + 1, document_end);
    const auto must_change = [&](int64_t place) { return place >= change.begin && place < affected_end; };
    if (const auto place = first_where(outputs, true, must_change)) {
      run_failed("the output at {} did not change with {}, so a leak would not show either. The device may be faulty.",
                 name_place(*place), change.description);
    }
    report.kept += std::ssize(outputs) - (document_end - change.begin);
    report.changed += affected_end - change.begin;
  }

  // As in a run, each target is the next token.
  std::vector<uint64_t> outputs_after(const Change& change) {
    const auto token = [&](int64_t place) {
      const uint64_t id = random_bits(0, place) % vocab_;
      const bool is_changed = place >= change.begin && place < change.end;
      return static_cast<int32_t>(is_changed ? (id + 1 + random_bits(1, place) % (vocab_ - 1)) % vocab_ : id);
    };
    Batch batch{{kFirstVisible, first_visible_}};
    for (int64_t place = 0; place < std::ssize(first_visible_); ++place) {
      batch[kTokens].push_back(token(place));
      batch[kTargets].push_back(token(place + 1));
    }
    world_.in_step([&] { engine_.evaluate(batch); });
    std::vector<uint64_t> outputs = probe_.take_outputs();
    ensure(outputs.size() == first_visible_.size(), "the leak check sees each position's output once");
    return outputs;
  }

  // The first of the chosen places, on any rank, at which the output has kept its bits, or has not.
  template <class Chosen>
  std::optional<int64_t> first_where(const std::vector<uint64_t>& outputs, bool is_kept, const Chosen& chosen) const {
    int64_t place = 0;
    while (place < std::ssize(outputs) && !(chosen(place) && (outputs[place] == unchanged_[place]) == is_kept)) ++place;
    place = world_.least(place);
    return place < std::ssize(outputs) ? std::optional(place) : std::nullopt;
  }

  std::string name_place(int64_t place) const {
    return fmt::format("position {} of sequence {}", place % length_, place / length_);
  }

  const World& world_;
  int64_t length_, vocab_;
  OutputProbe probe_;
  Engine engine_;
  std::vector<int32_t> first_visible_;
  std::vector<uint64_t> unchanged_;
};

std::vector<Change> changes_from(const std::vector<int64_t>& cuts, int64_t length) {
  std::vector<Change> changes;
  changes.reserve(cuts.size() + 2);
  for (const int64_t cut : cuts) {
    changes.push_back({fmt::format("the tokens of sequence 0 from position {} on", cut), cut, length});
  }
  changes.push_back({"the tokens of sequence 1", length, 2 * length});
  if (length > 1) changes.push_back({"the last token but one of sequence 0", length - 2, length - 1});
  return changes;
}

std::vector<Change> changes_of_documents(const std::set<int64_t>& starts, int64_t length) {
  std::vector<Change> changes;
  for (auto start = starts.begin(); start != starts.end(); ++start) {
    const int64_t end = std::next(start) == starts.end() ? length : *std::next(start);
    changes.push_back({fmt::format("the document at positions {} to {} of sequence 0", *start, end - 1), *start, end});
  }
  return changes;
}

}  // namespace

LeakReport check_for_leaks(Job& job, Device& device) {
  if (job.model->sizes().vocab < 2) bad_input("the model has one token id, so no token can be changed.");
  job.purpose = Purpose::evaluate;
  // A leak is the model's, whatever its loss.
  job.objective = std::make_unique<NextToken>();
  job.pair_shape.reset();
  job.config.train.batch_size = kTrialSequences * job.rank.count;
  job.lora.scale = 1;  // a large scale would make attention too sharp
  Fit fit = fit_run(job, device);

  const int64_t length = job.config.data.seq_len;
  // The kernels have tiles of 16 to 128 rows.
  const std::set<int64_t> cuts = within(length, {1, 16, 32, 64, 65, 128, 129, 256, length / 2 + 3, length - 1});
  LeakReport report{.cuts = {cuts.begin(), cuts.end()}};
  LeakTrials(job, std::move(fit.choice.plan), device, {}).run(changes_from(report.cuts, length), report);
  if (report.leak) return report;

  const std::set<int64_t> starts = within(length, {0, 5, 64, 65, 128, length / 2 + 3});
  report.documents = std::ssize(starts);
  job.packed = true;
  Plan packed = make_plan(job.request(device.info().target), fit.choice.policy);
  choose_kernels(job, device.info(), packed, {});
  LeakTrials(job, std::move(packed), device, starts).run(changes_of_documents(starts, length), report);
  return report;
}

}  // namespace snug
