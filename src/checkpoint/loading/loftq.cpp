#include "checkpoint/loading/loftq.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_eigh.h>
#include <fmt/format.h>

#include <cstring>

#include "base/progress.h"
#include "checkpoint/files/tensor_io.h"
#include "checkpoint/loading/quantiser.h"

namespace drover::checkpoint {
namespace {

at::Tensor rounding_error(const params::ParameterTable& table, const InitialWeights& weights, params::ParameterId id) {
  at::Tensor error = at::empty(table[id].shape, at::kFloat);
  for (const params::Chunk& chunk : params::chunks_of(table, id)) {
    const at::Tensor original = read_rows(weights.sources().tensors[id].value(), chunk.first_row, chunk.rows);
    error.narrow(0, chunk.first_row, chunk.rows).copy_(original).sub_(weights.read(chunk));
  }
  require_finite(error, table[id]);
  return error;
}

// [rank, inputs + outputs]: A, and beside it B transposed. Each has the roots of the singular values. The Gram matrix
// of the shorter side gives them several times as fast as a full decomposition.
at::Tensor leading_factors(const at::Tensor& matrix, int64_t rank) {
  const bool is_tall = matrix.size(0) > matrix.size(1);
  const at::Tensor wide = is_tall ? matrix.t() : matrix;
  const auto [squares, vectors] = at::linalg_eigh(wide.mm(wide.t()));
  const at::Tensor leading = vectors.t().slice(0, -rank).flip(0);
  leading.mul_(leading.gather(1, leading.abs().argmax(1, true)).sign());  // Solvers differ in their signs.
  const at::Tensor roots = squares.slice(0, -rank).flip(0).clamp_min(1e-30).pow(0.25).unsqueeze(1);
  const at::Tensor shorter = leading.mul(roots), longer = leading.mm(wide).div_(roots);
  return at::cat({is_tall ? shorter : longer, is_tall ? longer : shorter}, 1).contiguous();
}

}  // namespace

void start_from_rounding_errors(const params::ParameterTable& table, const comm::Group& world,
                                InitialWeights& weights) {
  const auto a_of = [&](params::ParameterId linear) { return table.at(params::lora_a_name(table[linear].module())); };
  std::vector<params::ParameterId> linears;
  for (params::ParameterId id = 0; id < table.size(); ++id) {
    if (table[id].is_rounded && !weights.sources().tensors[a_of(id)]) linears.push_back(id);
  }
  if (linears.empty()) return;
  const int64_t count = std::ssize(linears);
  const auto rank_of = [&](params::ParameterId linear) { return table[a_of(linear)].shape[0]; };
  constexpr double seconds_between_lines = 30;
  Progress progress("Fitting LoftQ", count, seconds_between_lines);
  // One rank's result goes to all, since replicas must start from the same bits.
  for (int64_t done = 0; done < count;) {
    std::string own;
    if (const int64_t index = done + world.rank(); index < count) {
      const at::Tensor factors =
          leading_factors(rounding_error(table, weights, linears[index]), rank_of(linears[index]));
      own.assign(static_cast<const char*>(factors.const_data_ptr()), factors.nbytes());
    }
    for (const std::string& bytes : world.gather(own)) {
      if (done == count) break;
      const params::ParameterId linear = linears[done++];
      const int64_t inputs = table[linear].shape[1];
      const at::Tensor factors = at::empty({rank_of(linear), inputs + table[linear].shape[0]}, at::kFloat);
      std::memcpy(factors.data_ptr(), bytes.data(), factors.nbytes());
      weights.set_start(a_of(linear), factors.slice(1, 0, inputs).contiguous());
      weights.set_start(table.at(params::lora_b_name(table[linear].module())),
                        factors.slice(1, inputs).t().contiguous());
    }
    progress.update(done, fmt::format("{}/{} layers", done, count));
  }
}

}  // namespace drover::checkpoint
