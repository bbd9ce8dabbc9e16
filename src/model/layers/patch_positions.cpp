#include "model/layers/patch_positions.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/bucketize.h>

namespace drover::model {
namespace {

using Table = PatchPositionsSpec::Table;

// A row of the table, or an index along one of its axes, and its share.
struct TableTap {
  int64_t index = 0;
  float weight = 1;
};

// Patches lie on the cells' edges, where rounding decides. So this rounds as transformers does, with the same calls.
std::vector<int64_t> nearest_cells(int64_t count, int64_t side) {
  const double cell = 1 / static_cast<double>(side);
  const at::Tensor places = at::arange(count, at::kFloat).mul_(1.0F / static_cast<float>(count));
  return ops::download<int64_t>(at::bucketize(places, at::arange(cell, 1.0, cell, at::kFloat), false, /*right=*/true));
}

// The cell before the patch, or the one after it.
TableTap neighbour(int64_t index, int64_t count, int64_t side, bool is_after) {
  const float place = static_cast<float>(index * (side - 1)) / static_cast<float>(std::max<int64_t>(1, count - 1));
  const auto before = static_cast<int64_t>(place);
  const float beyond = place - static_cast<float>(before);
  return is_after ? TableTap{std::min(before + 1, side - 1), beyond} : TableTap{before, 1 - beyond};
}

class PatchPositions final : public Layer {
 public:
  PatchPositions(const Scope& scope, const PatchPositionsSpec& spec) : spec_(spec) {
    const std::vector<int64_t> shape = spec.table == Table::by_axis ? std::vector<int64_t>{2, spec.side, spec.width}
                                       : spec.table == Table::by_position
                                           ? std::vector<int64_t>{spec.side, 2, spec.width}
                                           : std::vector{spec.side * spec.side, spec.width};
    table_ = scope.parameter({.name = spec.name,
                              .shape = shape,
                              .initialiser = scope.linears().initialiser,
                              .policy = params::Policy::matrix(),
                              .has_partial_gradient = true});
  }

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& /*saved*/) const override {
    const at::Tensor table = context.weights.weight(table_).view({-1, spec_.width});
    at::Tensor out = x.to(at::kFloat, false, /*copy=*/true);
    for_each_tap(context, [&](const at::Tensor& rows, const at::Tensor& weights) {
      context.ops.add(context.ops.multiply(context.ops.gather_rows(table, rows), weights), out);
    });
    return out;
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& /*x*/, const at::Tensor& out_grad,
                      SavedTensors& /*saved*/) const override {
    const at::Tensor gradient = context.weights.gradient(table_);
    if (!gradient.defined()) return out_grad;
    for_each_tap(context, [&](const at::Tensor& rows, const at::Tensor& weights) {
      context.ops.scatter_add_rows(context.ops.multiply(out_grad, weights), rows, gradient.view({-1, spec_.width}));
    });
    return out_grad;
  }

 private:
  // A patch's embedding is a weighted sum of some rows. This gives one of those for every patch at a time.
  template <typename Visit>
  void for_each_tap(const ForwardContext& context, const Visit& visit) const {
    const int count = spec_.table == Table::nearest ? 1 : spec_.table == Table::interpolated ? 4 : 2;
    for (int tap = 0; tap < count; ++tap) {
      std::vector<float> weights;
      const at::Tensor rows = context.upload(context.tokens.count, [&] {
        std::vector<int64_t> indices;
        for (const data::PatchGrid& tile : context.tiles) add_taps(tile, tap, indices, weights);
        return indices;
      });
      visit(rows, context.upload(context.tokens.count, [&] { return weights; }).unsqueeze(1));
    }
  }

  void add_taps(const data::PatchGrid& tile, int tap, std::vector<int64_t>& indices,
                std::vector<float>& weights) const {
    const int64_t side = spec_.side;
    const auto cells = [&](int64_t count) {
      return spec_.table == Table::nearest ? nearest_cells(count, side) : std::vector<int64_t>();
    };
    const std::vector<int64_t> down = cells(tile.rows), across = cells(tile.columns);
    const auto tap_at = [&](int64_t row, int64_t column) -> TableTap {
      if (spec_.table == Table::nearest) return {down[row] * side + across[column]};
      const int64_t position = tap == 0 ? column : row;
      if (spec_.table != Table::interpolated)
        return {spec_.table == Table::by_axis ? tap * side + position : 2 * position + tap};
      const TableTap y = neighbour(row, tile.rows, side, tap / 2 == 1),
                     x = neighbour(column, tile.columns, side, tap % 2 == 1);
      return {y.index * side + x.index, y.weight * x.weight};
    };
    for (int64_t patch = 0; patch < tile.patches(); ++patch) {
      const TableTap own = tap_at(tile.row_of(patch), tile.column_of(patch));
      indices.push_back(own.index);
      weights.push_back(own.weight);
    }
  }

  PatchPositionsSpec spec_;
  params::ParameterId table_;
};

}  // namespace

std::unique_ptr<Layer> PatchPositionsSpec::build(const Scope& scope) const {
  return std::make_unique<PatchPositions>(scope, *this);
}

}  // namespace drover::model
