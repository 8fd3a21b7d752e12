#include "plan/search/bounds.hpp"

#include <cmath>
#include <utility>

#include "base/units.hpp"
#include "plan/passes/split_vocab.hpp"

namespace snug {
namespace {

// The bound on the bytes sums in floating point, and must not exceed them by rounding.
constexpr double kBelowRounding = 1 - 1e-7;

// A few ops' bytes are not quite linear in the sequences, and recompute can reorder the fetches of a visit. The bound
// on the time leaves this much room for both.
constexpr double kBelowSmallEffects = 0.9975;

struct Wave {
  Wave(int64_t sequences, int64_t micro_batch, int64_t length, int64_t vocab_rows) {
    const auto some = [](int64_t count, int64_t total) {
      return MicroBatches{static_cast<double>(count), static_cast<double>(total)};
    };
    const int64_t full = sequences / micro_batch, rest = sequences % micro_batch;
    all = some(ceil_div(sequences, micro_batch), sequences);
    first = some(1, std::min(sequences, micro_batch));
    last = rest > 0 ? some(1, rest) : first;
    if (full > 1) looped = some(full, full * micro_batch);
    const int64_t chunks = full * ceil_div(micro_batch * length, vocab_rows) + ceil_div(rest * length, vocab_rows);
    further_chunks = static_cast<double>(chunks) - all.count;
    rows_past_chunk = static_cast<double>(std::max<int64_t>(0, std::min(sequences, micro_batch) * length - vocab_rows));
  }

  bool has_loop() const { return looped.count > 0; }

  MicroBatches all, first, last;
  MicroBatches looped;  // those that share an inner loop, whose copies go through staging buffers
  double further_chunks, rows_past_chunk;
  bool is_first = true, is_last = true;
  bool is_ascended = false;  // the second pass under SAM
};

struct AtVisit {
  const VisitCosts* costs;
  const VisitCosts* backward;  // of its stage
  bool is_forward, is_backward;
  // Whether these go through the host: what it receives, and what its stage saves and has as its input.
  bool offloads_received, offloads_saved, offloads_input;
  bool is_saved_on_disk, is_input_on_disk;

  // What its stage keeps there for the backward pass.
  double on_disk(const MicroBatches& some) const {
    return (is_saved_on_disk ? backward->saved(some) : 0) + (is_input_on_disk ? backward->saved_input(some) : 0);
  }
};

std::vector<AtVisit> visits_under(const ModelCosts& model, const Policy& policy) {
  static constexpr VisitCosts kNothing{};
  std::vector<AtVisit> visits;
  visits.reserve(model.visits.size() + 1);
  bool offloads_result = false;
  for (const Visit& visit : model.visits) {
    const VisitCosts* costs = &model.by_recompute[static_cast<size_t>(policy.recompute_of(visit.stage))][visits.size()];
    const bool is_head = visit.forward && visit.backward;
    const bool offloads_saved = !is_head && policy.is_offloaded(visit.stage);
    visits.push_back({costs, &kNothing, visit.forward, visit.backward, offloads_result, offloads_saved,
                      visit.stage > 0 && policy.is_offloaded(visit.stage - 1),
                      offloads_saved && policy.is_on_disk(visit.stage),
                      visit.stage > 0 && policy.is_on_disk(visit.stage - 1)});
    if (!visit.forward) visits.back().backward = visits[visit.stage].backward = costs;
    offloads_result = visit.backward ? policy.offloads_activation_gradients : offloads_saved;
  }
  visits.push_back({&kNothing, &kNothing});
  return visits;
}

// A policy's costs, visit by visit and group by group.
struct Step {
  Step(const Request& request, const ModelCosts& costs, const Policy& policy, const PlacementCosts& resident,
       std::vector<const GroupCosts*> placed)
      : model(costs),
        rates(request.targets.device.rates),
        disk_bytes(request.targets.host.rates.disk_bytes),
        residencies(resident.residencies),
        prefetch(policy.prefetch),
        keeps_fp8_weights(policy.keeps_fp8_weights),
        visits(visits_under(costs, policy)),
        groups(std::move(placed)) {}

  const ModelCosts& model;
  const Rates& rates;
  double disk_bytes;  // a second
  const std::vector<Residency>& residencies;
  size_t prefetch;
  bool keeps_fp8_weights;
  std::vector<AtVisit> visits;  // and an empty one after the last
  std::vector<const GroupCosts*> groups;

  size_t end() const { return visits.size() - 1; }

  bool is_fetched(const Residency& residency, const Wave& wave) const {
    const Placement& placement = groups[residency.group]->placement;
    if (!residency.is_gradient) {
      return placement.is_streamed || (wave.is_first && residency.is_first && !placement.weights.is_whole_on_device());
    }
    // One that is fetched late is left out.
    return placement.is_streamed && !(wave.is_first && residency.is_first) &&
           (residency.earliest == 0 || residency.earliest + prefetch <= residency.first);
  }

  // The bytes that reach the device for a visit.
  double arriving(size_t visit, const MicroBatches& all, const MicroBatches& looped) const {
    const AtVisit& at = visits[visit];
    return (at.offloads_received ? at.costs->received(looped) : 0) + (at.offloads_saved ? at.costs->saved(all) : 0) +
           (at.offloads_input ? at.costs->saved_input(all) : 0);
  }

  // The bytes that leave the device after it. Outside a loop, its result leaves only if the backward pass needs it.
  double leaving(size_t visit, const MicroBatches& all, const MicroBatches& looped) const {
    const AtVisit &at = visits[visit], &next = visits[visit + 1];
    double bytes = next.offloads_received ? next.costs->received(looped) : 0;
    if (!at.is_backward && at.offloads_saved)
      bytes += at.backward->saved(all) + next.backward->saved_input(all - looped);
    return bytes;
  }
};

// How the bytes of weights and gradients on the device change from each visit to the next, persistent ones aside.
std::vector<double> changes_in_parameters(const Step& step, const Wave& wave) {
  std::vector<double> changes(step.visits.size() + 1);
  const size_t held = step.prefetch > 0 ? 2 : 1;  // a gradient on its way out is kept through the next visit
  for (const Residency& residency : step.residencies) {
    const GroupCosts& group = *step.groups[residency.group];
    const bool is_streamed = group.placement.is_streamed;
    const Home& home = residency.is_gradient ? group.placement.gradient : group.placement.weights;
    const Transfer& transfer = residency.is_gradient ? group.gradient : group.weights;
    // Of what travels in a narrower dtype, only the time in use is counted.
    const bool is_converted = transfer.converting_seconds > 0;
    size_t first = residency.first;
    if (step.is_fetched(residency, wave)) first -= is_converted ? 0 : std::min(first, step.prefetch);
    // A gradient that needs no zeroing appears only in the middle of its first visit.
    else if (residency.is_gradient && !wave.has_loop() && !step.visits[first].is_forward &&
             group.overwriting_saves >= 2 * group.zeroing_seconds)
      ++first;
    if (!is_streamed && !wave.is_first) first = 0;

    const bool is_used_at_home = home.is_whole_on_device() && !is_converted;
    if (!is_used_at_home) {
      const double bytes = transfer.bytes;
      if (is_streamed || residency.is_first) changes[first] += bytes;
      // Weights are freed by their last reader, which for all but a visit's main group can come before its peak.
      const size_t end = residency.last + (residency.is_gradient ? (is_converted ? 1 : held) : group.is_main ? 1 : 0);
      if (is_streamed || (residency.is_last && wave.is_last)) changes[end] -= bytes;
    }
    if (!residency.is_gradient) continue;
    if (is_used_at_home) {
      if (residency.is_first) changes[first] += group.gradient_home_bytes;
    } else if (is_streamed ? residency.is_first : residency.is_last && wave.is_last) {
      changes[is_streamed && !wave.is_first ? 0 : residency.last + 1] += group.gradient_home_bytes;
    }
  }
  return changes;
}

// Above the persistent bytes.
TierBytes<double> peak_bytes(const Step& step, const Wave& wave) {
  const std::vector<double> changes = changes_in_parameters(step, wave);
  const bool overlaps = step.prefetch > 0;
  const MicroBatches staged = wave.has_loop() ? wave.first : MicroBatches{};
  const MicroBatches others = wave.has_loop() ? wave.looped - wave.first : MicroBatches{};
  TierBytes<double> peak;
  double parameters = 0, waiting = 0;  // activations that wait on the device for a later visit
  for (size_t visit = 0; visit < step.end(); ++visit) {
    const AtVisit &at = step.visits[visit], &next = step.visits[visit + 1];
    const auto kept = [&](const MicroBatches& some, bool with_input) {
      return (at.offloads_saved ? 0 : at.backward->saved(some)) +
             (at.offloads_input || !with_input ? 0 : at.backward->saved_input(some));
    };
    parameters += changes[visit] + (wave.is_last ? 0 : at.costs->kept_fp8_bytes);
    if (!at.is_forward) waiting -= kept(wave.all, true);

    const bool offloads = at.offloads_received || at.offloads_saved || at.offloads_input || next.offloads_received;
    double bytes = (offloads && !overlaps ? at.costs->in_use : at.costs->touched)(wave.first);
    // In a loop, each that is fetched has a staging buffer besides.
    if (overlaps && wave.has_loop())
      bytes = std::max(bytes, at.costs->in_use(wave.first) + step.arriving(visit, staged, staged));
    if (at.is_forward && at.is_backward) bytes -= wave.rows_past_chunk * step.model.row_bytes;
    bytes += kept(others, !at.is_forward) + (at.offloads_received ? 0 : at.costs->received(others)) +
             (next.offloads_received ? 0 : next.costs->received(others));
    if (overlaps) {
      bytes += step.arriving(visit + 1, wave.first, staged);
      if (wave.has_loop()) bytes += next.offloads_received ? next.costs->received(staged) : 0;
      if (visit > 0) {
        const AtVisit& before = step.visits[visit - 1];
        bytes += at.offloads_received ? at.costs->received(staged) : 0;
        bytes += !before.is_backward && before.offloads_saved ? before.backward->saved(wave.first) : 0;
      }
    }
    peak.device = std::max(peak.device, parameters + waiting + bytes);

    if (at.is_backward) continue;
    waiting += kept(wave.all, true);
    const double on_disk = at.on_disk(wave.all);
    peak.host += at.backward->saved(wave.all) + at.backward->saved_input(wave.all) - kept(wave.all, true) - on_disk;
    peak.disk += on_disk;
  }
  return peak;
}

// Follows the streams through one wave, with only the waits between whole visits. It begins with all streams idle.
class WaveClock {
 public:
  // The host may have begun its update `head_start` seconds before the wave.
  WaveClock(const Step& step, const Wave& wave, double head_start)
      : step_(step), wave_(wave), at_(step.visits.size()), host_(-head_start), disk_(-head_start) {
    for (const Residency& residency : step.residencies) {
      if (residency.is_gradient) add_gradient(residency);
    }
  }

  double seconds() {
    auto next = step_.residencies.begin();
    for (size_t visit = 0; visit < step_.end(); ++visit) {
      for (; next != step_.residencies.end() && next->first <= visit + step_.prefetch; ++next) {
        if (step_.is_fetched(*next, wave_)) fetch(*next);
      }
      run(visit);
    }
    if (step_.prefetch == 0) {
      // The caller runs ahead of a card, and so reads while that computes.
      return busy_.compute + busy_.bus + busy_.network + busy_.writing +
             (step_.rates.has_own_cores ? 0 : busy_.reading);
    }
    if (!step_.rates.has_own_cores) return std::max(busy_.compute + busy_.bus, busy_.network);
    return std::max({compute_, download_, network_});
  }

  // Once seconds() has been called.
  double disk_seconds() const { return busy_.reading + busy_.writing; }

 private:
  // The work on weights and gradients that belongs to a visit.
  struct Parameters {
    double arrival = 0;
    double compute = 0, saving = 0;
    double download = 0, scatter = 0, all_reduce = 0;
  };

  void add_gradient(const Residency& residency) {
    const GroupCosts& group = *step_.groups[residency.group];
    Parameters &first = at_[residency.first], &last = at_[residency.last];
    if (wave_.is_first && residency.is_first) {
      first.compute += group.zeroing_seconds;
      if (!wave_.has_loop()) first.saving += group.overwriting_saves;
    }
    const bool is_complete = wave_.is_last && residency.is_last;
    if (is_complete) last.compute += group.square_sum_seconds;
    if (is_complete) last.all_reduce += group.all_reduce_seconds;
    if (!is_complete && !group.placement.is_streamed) return;
    last.compute += group.gradient.converting_seconds;
    busy_.writing += group.gradient.disk_seconds;
    last.download += group.gradient.bus_seconds;
    last.scatter += group.gradient.network_seconds;
  }

  void fetch(const Residency& residency) {
    const GroupCosts& group = *step_.groups[residency.group];
    const Transfer& transfer = residency.is_gradient ? group.gradient : group.weights;
    const double gather = residency.is_gradient ? 0 : transfer.network_seconds;
    if (!residency.is_gradient) {
      double work = 0;
      if (wave_.is_first && residency.is_first) work = wave_.is_ascended ? group.ascent_seconds : group.update_seconds;
      // The first few may have been rounded during the wave before.
      if (!wave_.is_ascended && group.rounding_seconds > 0 && (wave_.is_first || ++roundings_ > 2 * step_.prefetch + 5))
        work += group.rounding_seconds;
      if (work > 0) caller_ = std::max(caller_, host_ += work);
    }
    double reading = transfer.disk_seconds;
    // The ascent reads the master weights and a gradient once, and its result stays on the host.
    if (wave_.is_ascended && !residency.is_gradient && group.gradient.bytes > 0)
      reading = wave_.is_first && residency.is_first ? 2 * group.gradient.disk_seconds : 0;
    if (reading > 0) {
      if (!residency.is_gradient && wave_.is_first && residency.is_first && !wave_.is_ascended)
        disk_ += group.disk_update_seconds;
      // Here too, the first few may have been read during the wave before.
      const bool is_late = (wave_.is_first && !wave_.is_ascended) || ++reads_ > 2 * step_.prefetch + 5;
      if (is_late) caller_ = std::max(caller_, disk_ += reading);
    }
    at_[residency.first].compute += transfer.converting_seconds;
    busy_.reading += reading;
    double time = std::max(compute_, caller_);
    if (transfer.bus_seconds > 0) time = upload_ = std::max(upload_, time) + transfer.bus_seconds;
    if (gather > 0) time = network_ = std::max(network_, time) + gather;
    at_[residency.first].arrival = std::max(at_[residency.first].arrival, time);
    busy_.bus += transfer.bus_seconds;
    busy_.network += gather;
  }

  void run(size_t visit) {
    const AtVisit& at = step_.visits[visit];
    const VisitCosts& costs = *at.costs;
    const Parameters& parameters = at_[visit];
    const Rates& rates = step_.rates;
    const MicroBatches staged = wave_.has_loop() ? wave_.first : MicroBatches{};
    const auto up = [&](const MicroBatches& all, const MicroBatches& looped) {
      return step_.arriving(visit, all, looped) / rates.bus_bytes;
    };
    const auto down = [&](const MicroBatches& all, const MicroBatches& looped) {
      return step_.leaving(visit, all, looped) / rates.bus_bytes;
    };
    const double uploads = up(wave_.all, wave_.looped), downloads = down(wave_.all, wave_.looped);

    double work = costs.seconds(wave_.all) + parameters.compute - parameters.saving;
    if (at.is_forward && (at.is_backward || visit + 1 == step_.end()))
      work += wave_.further_chunks * step_.model.chunk_seconds;
    if (wave_.is_first || !step_.keeps_fp8_weights) work += costs.quantizing_seconds;
    // The copies from and to the staging buffers.
    if (step_.prefetch > 0 && uploads + downloads > 0) {
      const double on_bus = up(wave_.looped, wave_.looped) + down(wave_.looped, wave_.looped);
      work += 2 * on_bus * rates.bus_bytes / rates.memory_bytes;
    }
    const double start = std::max(compute_, caller_);
    const double after_first = costs.seconds(wave_.all - wave_.first);
    double end = std::max(start + work, parameters.arrival + after_first);

    if (uploads > 0) {
      // They queue behind the weights that were prefetched. In a loop, a buffer on the host is read only when it is
      // full.
      const bool fetches_all = at.is_forward ? wave_.has_loop() : at.offloads_saved && at.offloads_input;
      if (at.is_forward && wave_.has_loop()) upload_ = std::max(upload_, looped_sent_);
      const double rest =
          fetches_all ? costs.first_fetched(wave_.first) / rates.bus_bytes + costs.after_first_fetch(wave_.first)
                      : costs.after_last_fetch(wave_.first);
      if (up(wave_.first, staged) > 0) end = std::max(end, upload_ + rest - parameters.saving + after_first);
      upload_ += uploads;
      const bool fetches_last = up(wave_.last, wave_.all.count == wave_.looped.count ? staged : MicroBatches{}) > 0;
      end = std::max(end, upload_ + (fetches_last ? costs.after_last_fetch(wave_.last) - parameters.saving : 0));
    }
    const double held = std::exchange(sent_, 0);
    if (downloads > 0) {
      // Outside a loop an activation leaves as soon as it is written. In one, it is staged when its micro-batch ends.
      download_ = std::max(download_, start + (wave_.has_loop() ? costs.seconds(wave_.first) - parameters.saving : 0));
      // A staging buffer is written again only when its last download has finished.
      if (wave_.has_loop()) end = std::max(end, download_ + down(wave_.looped - staged, wave_.looped - staged));
      sent_ = download_ += downloads;
      // The last micro-batch's results leave only when it has been computed.
      if (wave_.all.count == wave_.looped.count && !at.is_backward) {
        const double on_bus = down(staged, staged), staging = 2 * on_bus * rates.bus_bytes / rates.memory_bytes;
        sent_ = download_ = std::max(download_, end - staging + on_bus);
        if (at.backward->saved(staged) == 0) looped_sent_ = download_;
      }
    }
    double reduced = end - parameters.compute;
    if (const double reducing = parameters.scatter + parameters.all_reduce; reducing > 0) {
      network_ = std::max(network_, reduced);
      if (parameters.scatter > 0) sent_ = std::max(sent_, network_ + parameters.scatter);
      network_ += reducing;
    }
    if (parameters.download > 0) sent_ = download_ = std::max(download_, reduced) + parameters.download;
    // What the visit before has sent is freed now.
    compute_ = std::max(end, held);
    busy_.compute += work;
    const double on_disk = at.is_forward && at.is_backward ? 0 : at.on_disk(wave_.all);
    (at.is_forward ? busy_.writing : busy_.reading) += on_disk / step_.disk_bytes;
    // The CPU's activations go straight to the disk.
    busy_.bus += rates.has_own_cores || on_disk == 0 ? uploads + downloads + parameters.download : parameters.download;
    busy_.network += parameters.scatter + parameters.all_reduce;
  }

  const Step& step_;
  const Wave& wave_;
  std::vector<Parameters> at_;  // each visit
  // When each stream has finished what it was given so far.
  double compute_ = 0, upload_ = 0, download_ = 0, network_ = 0, host_, disk_, caller_ = 0;
  double looped_sent_ = 0;  // when the latest visit's result is on the host, if it sent nothing else
  size_t roundings_ = 0, reads_ = 0;
  double sent_ = 0;  // when all that the latest visit sent has left the device
  struct {
    double compute = 0, bus = 0, network = 0, reading = 0, writing = 0;
  } busy_;
};

// Calls use(wave, count) for the first wave of a pass, for those in the middle, and for the last.
template <class Use>
void for_each_kind_of_wave(const Request& request, const Policy& policy, int64_t sequences, const Use& use) {
  const int64_t micro_batch = std::min(policy.micro_batch, request.batch_size), in_wave = micro_batch * policy.wave;
  const int64_t waves = ceil_div(sequences, in_wave);
  for (const auto& [index, count] : {std::pair<int64_t, int64_t>{0, 1}, {1, waves - 2}, {waves - 1, waves > 1}}) {
    if (count <= 0) continue;
    Wave wave(std::min(in_wave, sequences - index * in_wave), micro_batch, request.length,
              request.vocab_rows_under(policy));
    wave.is_first = index == 0;
    wave.is_last = index + 1 == waves;
    use(wave, static_cast<double>(count));
  }
}

// The sequences of each forward-backward pass.
std::vector<int64_t> passes_of(const Request& request) {
  if (request.ascent && request.trains()) return {request.ascent->batch_size, request.batch_size};
  return {request.batch_size};
}

}  // namespace

Bounds::Bounds(const Request& request)
    : request_(request),
      graph_(graph_for_rank(request, 1, request.length, request.modes().front())),
      groups_(group_parameters(graph_, request.rank.count)) {}

const ModelCosts& Bounds::model_under(const Policy& policy) {
  ModelCosts& model = models_[{policy.keeps_fp8_weights, policy.mlp_tiles}];
  if (model.visits.empty())
    add_model_costs(model, request_, policy, std::array{Recompute::none, Recompute::cheap, Recompute::all});
  // Only long sequences ask for this level.
  constexpr Recompute kRare = Recompute::all_but_attention;
  if (model.by_recompute[static_cast<size_t>(kRare)].empty() && std::ranges::count(policy.recompute, kRare) > 0)
    add_model_costs(model, request_, policy, std::array{kRare});
  return model;
}

const PlacementCosts& Bounds::costs_under(const Policy& policy, Offload offload) {
  const std::tuple key{offload, policy.shard, policy.keeps_rounded_weights, policy.prefetch == 0};
  if (const auto found = placements_.find(key); found != placements_.end()) return found->second;
  Policy uniform = policy;
  uniform.offload.assign(groups_.size(), offload);
  return placements_[key] = placement_costs(request_, graph_, groups_, uniform);
}

std::vector<const GroupCosts*> Bounds::groups_under(const Policy& policy) {
  std::array<const PlacementCosts*, 4> placements{};
  std::vector<const GroupCosts*> groups(groups_.size());
  for (size_t group = 0; group < groups.size(); ++group) {
    const PlacementCosts*& placement = placements[static_cast<size_t>(policy.offload_of(group))];
    if (placement == nullptr) placement = &costs_under(policy, policy.offload_of(group));
    groups[group] = &placement->groups[group];
  }
  return groups;
}

Bytes Bounds::least_bytes(const Policy& policy) {
  const Step step(request_, model_under(policy), policy, costs_under(policy, Offload::none), groups_under(policy));
  TierBytes<double> bytes;
  for_each_kind_of_wave(request_, policy, request_.batch_size, [&](const Wave& wave, double /*count*/) {
    const TierBytes<double> peak = peak_bytes(step, wave);
    bytes = {std::max(bytes.device, peak.device), std::max(bytes.host, peak.host), std::max(bytes.disk, peak.disk)};
  });
  for (const GroupCosts* group : step.groups) {
    const auto [device, host, disk] = group->persistent_bytes;
    bytes = {bytes.device + device, bytes.host + host, bytes.disk + disk};
  }
  const auto whole = [](double some) { return static_cast<int64_t>(std::min(some * kBelowRounding, 0x1p61)); };
  return {whole(bytes.device), whole(bytes.host), whole(bytes.disk)};
}

double Bounds::least_seconds(const Policy& policy) {
  const PlacementCosts& resident = costs_under(policy, Offload::none);
  const Step step(request_, model_under(policy), policy, resident, groups_under(policy));
  double host_update = 0, early = 0, on_disk = 0;
  for (const GroupCosts* group : step.groups) {
    if (host_update == 0) early = group->early_seconds;
    host_update += group->update_seconds;
    on_disk += group->disk_update_seconds;
  }
  // The update. Where the host's part overlaps the next step, the timeline charges the card for that part too.
  const bool waits_for_host = policy.prefetch == 0 && step.rates.has_own_cores && host_update > 0;
  double seconds = waits_for_host ? host_update - early : resident.update_seconds;
  bool is_ascended = false;
  for (const int64_t sequences : passes_of(request_)) {
    for_each_kind_of_wave(request_, policy, sequences, [&](Wave wave, double count) {
      wave.is_ascended = is_ascended;
      WaveClock clock(step, wave, wave.is_first && !is_ascended ? seconds + early : 0);
      seconds += count * clock.seconds();
      on_disk += count * clock.disk_seconds();
    });
    is_ascended = true;
  }
  return kBelowSmallEffects * std::max(seconds, on_disk);
}

double Bounds::least_compute_seconds(const Policy& policy) {
  const ModelCosts& model = model_under(policy);
  double seconds = 0;
  for (const int64_t sequences : passes_of(request_)) {
    const Wave wave(sequences, policy.micro_batch, request_.length, request_.vocab_rows_under(policy));
    for (const AtVisit& at : visits_under(model, policy)) seconds += at.costs->seconds(wave.all);
    seconds += wave.further_chunks * model.chunk_seconds;
    for (const GroupCosts& group : costs_under(policy, Offload::none).groups)
      seconds += group.zeroing_seconds - group.overwriting_saves;
  }
  return kBelowSmallEffects * seconds;
}

}  // namespace snug
