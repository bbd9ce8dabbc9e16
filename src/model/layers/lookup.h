#pragma once

#include "backend/ops/operations.h"
#include "params/parameter.h"

namespace drover::model {

// `ids` as seen by a tensor-parallel rank that has its part of the rows of `matrix`.
inline ops::Lookup lookup_in(const params::Parameter& matrix, const at::Tensor& ids) {
  const Range own = matrix.placement.rows.front();
  return {ids, own.count < matrix.placement.whole_rows ? std::optional(own) : std::nullopt};
}

}  // namespace drover::model
