#include "checkpoint/loading/magnitudes.h"

#include <ATen/ops/empty.h>

#include "backend/ops/operations.h"
#include "checkpoint/loading/quantiser.h"

namespace drover::checkpoint {
namespace {

// Of the matrix as layers compute with it, which is after quantisation.
at::Tensor row_lengths(const params::ParameterTable& table, const InitialWeights& weights, params::ParameterId linear) {
  const ops::Operations operations;
  const params::Parameter& parameter = table[linear];
  std::optional<Quantiser> quantiser;
  if (parameter.is_quantised()) quantiser.emplace(weights, table, linear);
  const at::Tensor lengths = at::empty({parameter.shape[0]}, at::kFloat);
  const int64_t step = rows_per_chunk(parameter.shape[0], parameter.shape[1]);
  for (int64_t first = 0; first < parameter.shape[0]; first += step) {
    const params::Chunk chunk{linear, first, std::min(step, parameter.shape[0] - first)};
    const at::Tensor rows = quantiser ? lengths.new_empty({chunk.rows, parameter.shape[1]}) : weights.read(chunk);
    if (quantiser)
      operations.dequantise(parameter.quantisation, quantiser->encode({first, chunk.rows}, {0, rows.size(1)}), rows);
    lengths.narrow(0, first, chunk.rows).copy_(operations.row_norms(weights.with_lora(chunk, rows)));
  }
  return lengths;
}

}  // namespace

void start_from_row_lengths(const params::ParameterTable& table, const params::ParameterTable& shard,
                            InitialWeights& weights) {
  for (params::ParameterId id = 0; id < table.size(); ++id) {
    if (table[id].role == params::Role::magnitude && shard[id].placement.is_held && !weights.sources().tensors[id])
      weights.set_start(id, row_lengths(table, weights, table.at(table[id].module() + ".weight")));
  }
}

}  // namespace drover::checkpoint
