// Where a stream stands, and the two files in which a checkpoint keeps that. docs/checkpoints.md states their format.
#pragma once

#include <optional>
#include <vector>

#include "data/sequence_source.h"

namespace drover::data {

struct StreamState {
  struct Lane {
    config::DatasetType type = config::DatasetType::automatic;
    StreamCursor cursor;
    SequenceSet buffer;
    int64_t next_sequence = 0;  // Of the buffer.
    int64_t sequences_given = 0;
  };

  std::vector<Lane> lanes;  // One for each dataset.
  SequenceSet upcoming;     // Drawn for a step that has not been applied.
};

void write_stream_state(const StreamState& state, const fs::path& folder);
// Unset if the folder has none. The checkpoint's checksums must have been checked.
std::optional<StreamState> read_stream_state(const fs::path& folder);

}  // namespace drover::data
