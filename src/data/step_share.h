// A data-parallel rank's share of a step's sequences, as it travels from the rank that reads a stream.
#pragma once

#include <string>

#include "base/range.h"
#include "data/samples.h"

namespace drover::data {

// The samples of the `own` sequences must follow each other, as a stream's do.
std::string serialise_share(const SampleSet& samples, std::span<const Sequence> sequences, const Range& own);

// The other sequences are empty. Each sample keeps its index and its line, which seed its dropout masks and PoSE's
// skips, but not its file's name.
SequenceSet parse_share(const std::string& bytes);

}  // namespace drover::data
