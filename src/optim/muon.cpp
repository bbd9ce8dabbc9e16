#include "optim/muon.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>

namespace drover {
namespace {

// Five rounds of a quintic Newton-Schulz iteration bring the singular values near 1. `x` has no more rows than columns,
// and a norm of at most 1.
at::Tensor newton_schulz(const ops::Operations& operations, at::Tensor x) {
  constexpr float linear = 3.4445F, cubic = -4.7750F, quintic = 2.0315F;
  for (int round = 0; round < 5; ++round) {
    const at::Tensor gram = x.new_empty({x.size(0), x.size(0)});
    operations.product(x, x.t(), gram, {});
    const at::Tensor factor = gram.mul(cubic);
    operations.product(gram, gram, factor, {.accumulate = true, .scale = quintic});
    const at::Tensor next = x.mul(linear);
    operations.product(factor, x, next, {.accumulate = true});
    x = next;
  }
  return x;
}

// In place. `matrix` is fp32 [groups, rows of each, columns].
void orthogonalise(const UpdateContext& context, const at::Tensor& matrix) {
  constexpr double epsilon = 1e-7;
  const int64_t rows = matrix.size(0) * matrix.size(1), columns = matrix.size(2);
  const at::Tensor wide = rows > columns ? matrix.permute({2, 0, 1}) : matrix;
  matrix.div_(matrix.norm().add_(epsilon));
  at::Tensor start =
      at::empty(wide.sizes(), context.store.compute_options()).copy_(wide).view({std::min(rows, columns), -1});
  wide.copy_(newton_schulz(context.operations, std::move(start)).view(wide.sizes()));
  if (context.config.muon_scale == MuonScale::unit_rms) {
    matrix.div_(matrix.norm().div_(std::sqrt(matrix.numel())).clamp_min_(1e-30));
  } else if (context.config.muon_scale == MuonScale::match_adamw) {
    constexpr double rms_of_adamw = 0.2;
    matrix.mul_(rms_of_adamw * std::sqrt(static_cast<double>(std::max(rows, columns))));
  } else if (rows > columns) {
    matrix.mul_(std::sqrt(static_cast<double>(rows) / static_cast<double>(columns)));
  }
}

}  // namespace

Muon::Muon(const UpdateContext& context) : context_(context) {
  const ParameterTable& table = context.table;
  const Mesh& mesh = context.share.mesh;
  stage_ = even_share(mesh.ranks(), mesh.size.pipeline, context.share.at.pipeline);
  for (ParameterId id = 0; id < table.size(); ++id) {
    const Parameter& row = table[id];
    if (row.trainable && takes_muon(context.config.optimizer, row) && context.share.units.contains(row.unit))
      matrices_.push_back(id);
  }
  if (matrices_.empty()) return;
  // The matrices of a round should take about as long.
  std::ranges::stable_sort(matrices_, std::greater(), [&](ParameterId id) { return table[id].size(); });
  const RuleMatches rules = match_partition_rules(context.config.partition_rules, table);
  for (int64_t rank = stage_.first; rank < stage_.end(); ++rank) {
    const ModelShare share = share_of(context.model, table, rules.is_sharded, mesh, mesh.coordinates(rank));
    for (int64_t index = context.world.rank() - stage_.first; index < std::ssize(matrices_); index += stage_.count) {
      holdings_[matrices_[index]].push_back(holding_of(share.table, matrices_[index]));
    }
  }
}

Muon::Holding Muon::holding_of(const ParameterTable& share, ParameterId id) {
  return {pieces_of(share, id), {share[id].placement.first_column, share[id].shape[1]}};
}

at::Tensor Muon::new_rows(int64_t rows, int64_t columns) const {
  return at::empty({rows, columns}, context_.store.compute_options().dtype(at::kFloat));
}

// g + b (b m + g), which is Nesterov's with this step's momentum. apply() stores that momentum.
at::Tensor Muon::direction_of(const Piece& piece, double clip) const {
  const double beta = context_.config.muon_momentum;
  const at::Tensor direction = context_.store.read_gradient(piece).mul(clip * (1 + beta));
  return direction.add_(context_.store.read_state(piece, Slot::first_moment), beta * beta);
}

void Muon::send_directions(ParameterId id, int64_t worker, double clip) const {
  std::vector<Parcel> parcels;
  for (const Piece& piece : pieces_of(context_.share.table, id)) {
    if (piece.is_in_charge) parcels.push_back({worker, direction_of(piece, clip)});
  }
  context_.world.exchange(std::move(parcels), {}).wait();
}

at::Tensor Muon::collect_directions(ParameterId id, double clip) const {
  at::Tensor whole = new_rows(context_.table[id].shape[0], context_.table[id].shape[1]);
  for (int64_t rank = stage_.first; const Holding& holding : holdings_.at(id)) {
    for (const Piece& piece : holding.pieces) {
      if (!piece.is_in_charge) continue;
      const bool is_own = rank == context_.world.rank();
      const at::Tensor values = is_own ? direction_of(piece, clip) : new_rows(piece.rows, holding.columns.count);
      if (!is_own) context_.world.exchange({}, {{rank, values}}).wait();
      holding.in(whole, piece).copy_(values);
    }
    ++rank;
  }
  return whole;
}

void Muon::hand_out(ParameterId id, const at::Tensor& whole) const {
  for (int64_t rank = stage_.first; const Holding& holding : holdings_.at(id)) {
    std::vector<Parcel> parcels;
    for (const Piece& piece : holding.pieces) {
      if (rank != context_.world.rank()) parcels.push_back({rank, holding.in(whole, piece).contiguous()});
    }
    context_.world.exchange(std::move(parcels), {}).wait();
    ++rank;
  }
}

// `whole` counts only on the worker.
void Muon::apply(ParameterId id, int64_t worker, const at::Tensor& whole, double learning_rate, double clip) const {
  const Holding own = holding_of(context_.share.table, id);
  const bool is_worker = worker == context_.world.rank();
  if (is_worker) hand_out(id, whole);
  context_.store.update(own.pieces, [&](const TrainedPiece& part) {
    const at::Tensor change = is_worker ? own.in(whole, part.piece) : new_rows(part.piece.rows, own.columns.count);
    if (!is_worker) context_.world.exchange({}, {{worker, change}}).wait();
    part.state[0].mul_(context_.config.muon_momentum).add_(part.gradient, clip);
    part.master.mul_(1 - learning_rate * context_.config.weight_decay).sub_(change, learning_rate);
    part.gradient.zero_();
    part.weight.copy_(part.master);
  });
}

void Muon::update(double learning_rate, double clip) const {
  const int64_t own = context_.world.rank() - stage_.first;
  for (int64_t first = 0; first < std::ssize(matrices_); first += stage_.count) {
    const std::span round = std::span(matrices_).subspan(first, std::min(stage_.count, std::ssize(matrices_) - first));
    at::Tensor whole;
    for (int64_t turn = 0; turn < std::ssize(round); ++turn) {
      if (turn == own) {
        whole = collect_directions(round[turn], clip);
      } else {
        send_directions(round[turn], stage_.first + turn, clip);
      }
    }
    if (whole.defined()) {
      const Parameter& row = context_.table[round[own]];
      for (const Range& part : logical_matrices(context_.model, row)) {
        orthogonalise(context_, whole.unflatten(0, {row.row_groups, -1}).narrow(1, part.first, part.count));
      }
    }
    for (int64_t turn = 0; turn < std::ssize(round); ++turn)
      apply(round[turn], stage_.first + turn, whole, learning_rate, clip);
  }
}

}  // namespace drover
