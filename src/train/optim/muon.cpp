#include "train/optim/muon.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>

namespace drover::train {
namespace {

// Five rounds of a quintic Newton-Schulz iteration bring the singular values near 1. `x` has no more rows than columns,
// and a norm of at most 1.
at::Tensor newton_schulz(const ops::Operations& operations, at::Tensor x) {
  constexpr float linear = 3.4445F, cubic = -4.7750F, quintic = 2.0315F;
  for (int round = 0; round < 5; ++round) {
    const at::Tensor gram = x.new_empty({x.size(0), x.size(0)});
    operations.matmul(x, x.t(), gram, {});
    const at::Tensor factor = gram.mul(cubic);
    operations.matmul(gram, gram, factor, {.accumulate = true, .scale = quintic});
    const at::Tensor next = x.mul(linear);
    operations.matmul(factor, x, next, {.accumulate = true});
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
  if (context.config.muon_scale == config::MuonScale::unit_rms) {
    matrix.div_(matrix.norm().div_(std::sqrt(matrix.numel())).clamp_min_(1e-30));
  } else if (context.config.muon_scale == config::MuonScale::match_adamw) {
    constexpr double rms_of_adamw = 0.2;
    matrix.mul_(rms_of_adamw * std::sqrt(static_cast<double>(std::max(rows, columns))));
  } else if (rows > columns) {
    matrix.mul_(std::sqrt(static_cast<double>(rows) / static_cast<double>(columns)));
  }
}

}  // namespace

Muon::Muon(const UpdateContext& context) : context_(context) {
  const params::ParameterTable& table = context.table;
  const comm::Mesh& mesh = context.shard.mesh;
  stage_ = even_split(mesh.ranks(), mesh.size.pipeline, context.shard.at.pipeline);
  for (params::ParameterId id = 0; id < table.size(); ++id) {
    const params::Parameter& parameter = table[id];
    if (parameter.trainable && params::takes_muon(context.config.optimizer, parameter) &&
        context.shard.runs(parameter.unit))
      matrices_.push_back(id);
  }
  if (matrices_.empty()) return;
  // The matrices of a round should take about as long.
  std::ranges::stable_sort(matrices_, std::greater(), [&](params::ParameterId id) { return table[id].size(); });
  const params::RuleMatches rules = params::match_partition_rules(context.config.partition_rules, table);
  for (int64_t rank = stage_.first; rank < stage_.end(); ++rank) {
    const params::LocalShard shard = params::local_shard(table, rules.is_sharded, mesh, mesh.coordinates(rank));
    for (int64_t index = context.world.rank() - stage_.first; index < std::ssize(matrices_); index += stage_.count) {
      holdings_[matrices_[index]].push_back(holding_of(shard.table, matrices_[index]));
    }
  }
}

Muon::Holding Muon::holding_of(const params::ParameterTable& shard, params::ParameterId id) {
  return {params::chunks_of(shard, id), {shard[id].placement.first_column, shard[id].shape[1]}};
}

at::Tensor Muon::new_rows(int64_t rows, int64_t columns) const {
  return at::empty({rows, columns}, context_.store.compute_options().dtype(at::kFloat));
}

// g + b (b m + g), which is Nesterov's with this step's momentum. apply() stores that momentum.
at::Tensor Muon::direction_of(const params::Chunk& chunk, double clip) const {
  const double beta = context_.config.muon_momentum;
  const at::Tensor direction = context_.store.read_gradient(chunk).mul(clip * (1 + beta));
  return direction.add_(context_.store.read_state(chunk, params::Slot::first_moment), beta * beta);
}

void Muon::send_directions(params::ParameterId id, int64_t worker, double clip) const {
  std::vector<comm::P2pOp> p2p_ops;
  for (const params::Chunk& chunk : params::chunks_of(context_.shard.table, id)) {
    if (chunk.is_in_charge) p2p_ops.push_back({worker, direction_of(chunk, clip)});
  }
  context_.world.send_receive(std::move(p2p_ops), {}).wait();
}

at::Tensor Muon::collect_directions(params::ParameterId id, double clip) const {
  at::Tensor whole = new_rows(context_.table[id].shape[0], context_.table[id].shape[1]);
  for (int64_t rank = stage_.first; const Holding& holding : holdings_.at(id)) {
    for (const params::Chunk& chunk : holding.chunks) {
      if (!chunk.is_in_charge) continue;
      const bool is_own = rank == context_.world.rank();
      const at::Tensor values = is_own ? direction_of(chunk, clip) : new_rows(chunk.rows, holding.columns.count);
      if (!is_own) context_.world.send_receive({}, {{rank, values}}).wait();
      holding.in(whole, chunk).copy_(values);
    }
    ++rank;
  }
  return whole;
}

void Muon::hand_out(params::ParameterId id, const at::Tensor& whole) const {
  for (int64_t rank = stage_.first; const Holding& holding : holdings_.at(id)) {
    std::vector<comm::P2pOp> p2p_ops;
    for (const params::Chunk& chunk : holding.chunks) {
      if (rank != context_.world.rank()) p2p_ops.push_back({rank, holding.in(whole, chunk).contiguous()});
    }
    context_.world.send_receive(std::move(p2p_ops), {}).wait();
    ++rank;
  }
}

// `whole` counts only on the worker.
void Muon::apply(params::ParameterId id, int64_t worker, const at::Tensor& whole, double learning_rate,
                 double clip) const {
  const Holding own = holding_of(context_.shard.table, id);
  const bool is_worker = worker == context_.world.rank();
  if (is_worker) hand_out(id, whole);
  context_.store.update(own.chunks, [&](const params::TrainedChunk& part) {
    const at::Tensor change = is_worker ? own.in(whole, part.chunk) : new_rows(part.chunk.rows, own.columns.count);
    if (!is_worker) context_.world.send_receive({}, {{worker, change}}).wait();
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
      const params::Parameter& parameter = context_.table[round[own]];
      for (const Range& part : params::logical_matrices(parameter)) {
        orthogonalise(context_, whole.unflatten(0, {parameter.file.row_groups, -1}).narrow(1, part.first, part.count));
      }
    }
    for (int64_t turn = 0; turn < std::ssize(round); ++turn)
      apply(round[turn], stage_.first + turn, whole, learning_rate * context_.table[round[turn]].rate_factor, clip);
  }
}

}  // namespace drover::train
