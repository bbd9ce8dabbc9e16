// Picks a token from softmax weights, with top-k, top-p and min-p, and without sorting. The CPU and GPU kernels share
// it.
//
// It is written for a team of threads, as backend/kernels/gpu/team.h has them. Weights are summed as integers, so the
// order of the sums does not matter, and all ranks that have the same weights pick the same token.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/kernels/anywhere.h"
#include "backend/kernels/types.h"

namespace drover::kernels {

template <class Team>
class TokenPicker {
 public:
  static constexpr int digit_bits = 10, bin_count = 1 << digit_bits;

  // What the team shares. It has at most `bin_count` threads.
  struct Shared {
    uint64_t bins[bin_count];
    uint64_t rest;
    uint32_t found;
  };

  // `weights` are in [0, 1], and the largest is 1.
  DROVER_ANYWHERE TokenPicker(const Team& team, Shared& shared, const float* weights, int count)
      : team_(team), shared_(shared), weights_(weights), count_(count) {}

  // All threads call it, and one of them writes `token`. `uniform` is in [0, 1).
  DROVER_ANYWHERE void pick(const SamplingOptions& options, double uniform, int32_t& token) {
    if (options.top_k > 0 && options.top_k < count_)
      keep_largest([](float) { return uint64_t{1}; }, [&](uint64_t) { return static_cast<uint64_t>(options.top_k); });
    if (options.top_p < 1) {
      keep_largest(
          [](float weight) { return mass_of(weight); },
          [&](uint64_t total) { return static_cast<uint64_t>(std::ceil(options.top_p * static_cast<double>(total))); });
    }
    least_ = std::max(least_, static_cast<float>(options.min_p));
    const int run = (count_ + team_.size() - 1) / team_.size();
    const int first = team_.rank() * run, end = first + run < count_ ? first + run : count_;
    uint64_t own = 0;
    for (int index = first; index < end; ++index) own += kept_mass(index);
    shared_.bins[team_.rank()] = own;
    team_.sync();
    if (team_.rank() == 0) find_run(uniform);
    team_.sync();
    if (shared_.found != static_cast<uint32_t>(team_.rank())) return;
    int index = first;
    for (uint64_t rest = shared_.rest; rest >= kept_mass(index); ++index) rest -= kept_mass(index);
    token = index;
  }

 private:
  static constexpr float unit = 0x1p-40F;  // A token with less weight is never picked.

  DROVER_ANYWHERE static uint64_t mass_of(float weight) { return static_cast<int64_t>(weight / unit); }
  DROVER_ANYWHERE uint64_t kept_mass(int index) const {
    return weights_[index] >= least_ ? mass_of(weights_[index]) : 0;
  }

  // Raises `least_` to keep the fewest largest weights whose `measure` adds up to `wanted(total)`. It is a radix select
  // on the weights' bits, which are ordered as the weights are.
  template <class Measure, class Wanted>
  DROVER_ANYWHERE void keep_largest(const Measure& measure, const Wanted& wanted) {
    uint32_t prefix = 0;
    for (int shift = 2 * digit_bits; shift >= 0; shift -= digit_bits) {
      for (int bin = team_.rank(); bin < bin_count; bin += team_.size()) shared_.bins[bin] = 0;
      team_.sync();
      for (int index = team_.rank(); index < count_; index += team_.size()) {
        const uint32_t digits = std::bit_cast<uint32_t>(weights_[index]) >> shift;
        if (digits >> digit_bits == prefix && weights_[index] >= least_)
          team_.add(&shared_.bins[digits % bin_count], measure(weights_[index]));
      }
      team_.sync();
      if (team_.rank() == 0) {
        if (shift == 2 * digit_bits) shared_.rest = std::max<uint64_t>(1, wanted(total_of(bin_count)));
        int bin = bin_count - 1;
        for (; bin > 0 && shared_.bins[bin] < shared_.rest; --bin) shared_.rest -= shared_.bins[bin];
        shared_.found = bin;
      }
      team_.sync();
      prefix = prefix << digit_bits | shared_.found;
    }
    least_ = std::max(least_, std::bit_cast<float>(prefix));
  }

  DROVER_ANYWHERE uint64_t total_of(int bins) const {
    uint64_t total = 0;
    for (int bin = 0; bin < bins; ++bin) total += shared_.bins[bin];
    return total;
  }

  // Each bin has the mass of one thread's run of tokens.
  DROVER_ANYWHERE void find_run(double uniform) {
    const uint64_t total = total_of(team_.size());
    uint64_t rest = std::min(total - 1, static_cast<uint64_t>(uniform * static_cast<double>(total)));
    uint32_t run = 0;
    for (; rest >= shared_.bins[run]; ++run) rest -= shared_.bins[run];
    shared_.rest = rest;
    shared_.found = run;
  }

  const Team& team_;
  Shared& shared_;
  const float* weights_;
  int count_;
  float least_ = unit;
};

// For the host.
struct SingleThread {
  static int rank() { return 0; }
  static int size() { return 1; }
  static void sync() {}
  static void add(uint64_t* total, uint64_t value) { *total += value; }
};

}  // namespace drover::kernels
