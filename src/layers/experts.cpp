#include "layers/experts.h"

#include "layers/mlp.h"

namespace drover {

// The grouped products over what this rank's experts take.
class Experts::Taken {
 public:
  Taken(const Pass& pass, const Dispatch& dispatch, bool has_dropout) : pass_(pass), takers_(dispatch.takers()) {
    if (has_dropout && pass.dropout_keys.defined()) dropout_keys_ = dispatch.send_tokens(pass, pass.dropout_keys);
  }

  at::Tensor forward(const std::vector<Linear>& linears, const at::Tensor& x) {
    at::Tensor out = pass_.empty(x, linears.front().outputs());
    const bool is_multiplied = multiply_at_once(linears, x, true, out);
    for (const auto& [expert, rows] : takers_) {
      if (is_multiplied) {
        linears[expert].add_adapters(pass_for(rows), part(x, rows), part(out, rows));
      } else {
        linears[expert].forward(pass_for(rows), part(x, rows), part(out, rows));
      }
    }
    return out;
  }

  at::Tensor backward(const std::vector<Linear>& linears, const at::Tensor& x, const at::Tensor& out_grad) {
    at::Tensor x_grad = pass_.empty(x, x.size(1));
    const bool is_multiplied = multiply_at_once(linears, out_grad, false, x_grad);
    for (const auto& [expert, rows] : takers_) {
      if (is_multiplied) {
        linears[expert].finish_backward(pass_for(rows), part(x, rows), part(out_grad, rows), part(x_grad, rows));
      } else {
        linears[expert].backward(pass_for(rows), part(x, rows), part(out_grad, rows), part(x_grad, rows));
      }
    }
    return x_grad;
  }

 private:
  static at::Tensor part(const at::Tensor& x, const Range& rows) { return x.narrow(0, rows.first, rows.count); }

  // Returns false, having done nothing, where each expert's layer must do its own product.
  bool multiply_at_once(const std::vector<Linear>& linears, const at::Tensor& x, bool transposed,
                        const at::Tensor& out) const {
    if (takers_.empty() || pass_.ops.multiplies_in_fp8) return false;
    std::vector<at::Tensor> matrices;
    std::vector<int32_t> ends;
    for (const auto& [taker, rows] : takers_) {
      // Idle experts in between take no rows, which leaves the matrices evenly spaced.
      for (int64_t expert = takers_.front().expert + std::ssize(matrices); expert <= taker; ++expert) {
        const at::Tensor matrix = linears[expert].bare_matrix(pass_);
        if (!matrix.defined()) return false;
        matrices.push_back(transposed ? matrix.t() : matrix);
        ends.push_back(static_cast<int32_t>(expert == taker ? rows.end() : rows.first));
      }
    }
    pass_.ops.grouped_product(x, matrices, ends, out);
    return true;
  }

  const Pass& pass_for(const Range& rows) {
    if (dropout_keys_.defined()) pass_.dropout_keys = part(dropout_keys_, rows);
    return pass_;
  }

  Pass pass_;
  const std::vector<Dispatch::Taker>& takers_;
  at::Tensor dropout_keys_;
};

Experts::Experts(const ModelDescription& model, const ParameterTable& table, int64_t block)
    : router_(model, table, block), activation_(model.activation), has_dropout_(table.lora().dropout > 0) {
  const ModuleNames& names = model.names;
  for (int64_t expert = 0; expert < model.experts.count; ++expert) {
    inputs_.emplace_back(table, names.in_block(block, names.in_expert(expert, names.expert_input)));
    outputs_.emplace_back(table, names.in_block(block, names.in_expert(expert, {names.expert_output})));
  }
}

at::Tensor Experts::forward(const Pass& pass, const at::Tensor& x, Tape& tape) const {
  at::Tensor weights = router_.forward(pass, x, tape);
  const Dispatch& dispatch = router_.dispatch(pass);
  Taken taken(pass, dispatch, has_dropout_);
  weights = dispatch.send_picks(pass, weights.to(x.dtype()));
  const at::Tensor projected = taken.forward(inputs_, dispatch.send_tokens(pass, x));
  tape.push(weights);
  tape.push(projected);
  at::Tensor results = taken.forward(outputs_, activate(pass, projected, activation_, true).mul_(weights));
  return dispatch.return_tokens(pass, std::move(results));
}

at::Tensor Experts::backward(const Pass& pass, const at::Tensor& x, const at::Tensor& out_grad, Tape& tape) const {
  const Dispatch& dispatch = router_.dispatch(pass);
  Taken taken(pass, dispatch, has_dropout_);
  at::Tensor projected = tape.pop();
  const at::Tensor weights = tape.pop();

  at::Tensor results_grad = dispatch.send_tokens(pass, out_grad);
  at::Tensor weighted_grad =
      taken.backward(outputs_, activate(pass, projected, activation_, true).mul_(weights), results_grad);
  results_grad.reset();
  at::Tensor weights_grad = activate(pass, projected, activation_, true).mul_(weighted_grad).sum(1, true);
  const at::Tensor& projected_grad = projected;  // Written over it.
  pass.ops.activation_backward(projected, activation_, true, weighted_grad.mul_(weights), projected_grad);
  weighted_grad.reset();
  at::Tensor taken_grad = taken.backward(inputs_, dispatch.send_tokens(pass, x), projected_grad);
  projected.reset();

  at::Tensor x_grad = dispatch.return_tokens(pass, std::move(taken_grad));
  router_.backward(pass, x, dispatch.return_picks(pass, std::move(weights_grad)), x_grad, tape);
  return x_grad;
}

}  // namespace drover
