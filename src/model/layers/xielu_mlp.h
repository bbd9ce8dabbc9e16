// Apertus's feed-forward layer: no gate, and an activation with two trained numbers.
#pragma once

#include "model/layers/layer.h"

namespace drover::model {

struct XieluMlpSpec {
  int64_t intermediate_size = 0;

  std::unique_ptr<Layer> build(const Scope& scope) const;
  Capabilities capabilities() const { return Capabilities::token_wise(); }
  bool operator==(const XieluMlpSpec&) const = default;
};

}  // namespace drover::model
