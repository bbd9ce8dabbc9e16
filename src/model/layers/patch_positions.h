// Adds learned position embeddings to a vision tower's patches. It is a layer like those of patch_layers.h.
#pragma once

#include "model/layers/layer.h"

namespace drover::model {

struct PatchPositionsSpec {
  enum class Table {
    nearest,       // [side x side, width]: a square that is stretched over the tile.
    interpolated,  // The same, but bilinear, with the corners aligned.
    by_axis,       // [2, side, width]: one vector for a patch's column, and one for its row.
    by_position,   // The same as [side, 2, width].
  };

  std::string name;  // Of the tensor.
  Table table = Table::nearest;
  int64_t side = 0;
  int64_t width = 0;

  std::unique_ptr<Layer> build(const Scope& scope) const;
  bool operator==(const PatchPositionsSpec&) const = default;
};

}  // namespace drover::model
