// Puts samples into sequences.
#pragma once

#include <span>
#include <vector>

#include "config/config.h"
#include "data/samples.h"

namespace drover::data {

enum class Packing { none, in_order, best_fit };

Packing choose_packing(bool packed, const config::Config& config);

// Sequences of indices into `lengths`, each of at most `capacity` tokens. A length above that gets a sequence of its
// own. None may be below 1.
std::vector<Sequence> pack(std::span<const int64_t> lengths, int64_t capacity, Packing packing);

std::vector<int64_t> lengths_of(const SampleSet& samples);
std::vector<int64_t> lengths_of(const std::vector<Sequence>& sequences, const SampleSet& samples);

}  // namespace drover::data
