#pragma once

#include "backend/ops/operations.h"

namespace drover::model {

// How the rows of this rank's experts' input are divided among them.
struct ExpertRows {
  Range experts;
  const ops::RowGroups& groups;  // One for each of those.
  at::Tensor dropout_keys;       // For each row; undefined if no adapter has dropout.
  bool are_alike = false;        // The run adapts, trains and quantises all of the block's experts in the same way.
};

}  // namespace drover::model
