// Where a stream stands, and the two files in which a checkpoint keeps that. docs/checkpoints.md states their format.
#pragma once

#include <optional>
#include <vector>

#include "data/row_source.h"

namespace drover {

struct StreamState {
  struct Lane {
    DatasetType type = DatasetType::automatic;
    StreamCursor cursor;
    RowSet buffer;
    int64_t next_row = 0;  // Of the buffer.
    int64_t rows_given = 0;
  };

  std::vector<Lane> lanes;  // One for each dataset.
  RowSet upcoming;          // Drawn for a step that has not been applied.
};

void write_stream_state(const StreamState& state, const fs::path& folder);
// Unset if the folder has none. The checkpoint's checksums must have been checked.
std::optional<StreamState> read_stream_state(const fs::path& folder);

}  // namespace drover
