// What each unit allocates for one micro-batch. It follows the code in layers/ and model/, and a test holds it to that.
#pragma once

#include "plan/batch_shapes.h"
#include "plan/placement.h"

namespace drover {

struct Arithmetic {
  int64_t element_bytes = 4;  // Of matrices, and of the activations inside a block.
  bool fused = true;          // The plain forms' temporaries are only estimated.
  bool on_gpu = false;        // So are those of ATen's attention there,
  bool fp8 = false;           // and the operands' copies.
  QatConfig qat;
};

struct UnitBytes {
  int64_t saved = 0;     // What the forward pass keeps, besides the unit's input.
  int64_t forward = 0;   // The most that it adds at once, with what it keeps and its output.
  int64_t backward = 0;  // The same for the backward pass; for the head, both passes in one.
};

struct WorkingBytes {
  int64_t inputs = 0;  // Ids, positions and what is made from them.
  int64_t stream = 0;  // The residual stream, or its gradient.
  std::vector<UnitBytes> units;
};

// `batch` is the whole micro-batch, of which a context-parallel rank has a part. Only the rank's own units are filled
// in.
WorkingBytes working_bytes(const ModelShare& share, BatchShape batch, const Arithmetic& arithmetic);

}  // namespace drover
