// The two exchanges of context parallelism: from a rank's own tokens with all columns to all tokens with its own
// columns, and back.
#pragma once

#include <functional>

#include "model/layers/forward_context.h"

namespace drover::model {

using ColumnsOfRank = std::function<Range(int64_t rank)>;

at::Tensor to_own_columns(const ForwardContext& context, const at::Tensor& x, const ColumnsOfRank& columns_of);
// Where several ranks had the same columns, their parts add up.
void to_own_tokens(const ForwardContext& context, const at::Tensor& gathered, const ColumnsOfRank& columns_of,
                   const at::Tensor& out);

}  // namespace drover::model
