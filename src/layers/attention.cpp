#include "layers/attention.h"

#include <ATen/ops/index_select.h>

#include "layers/context_parallel.h"
#include "layers/key_value_cache.h"

namespace drover {

Attention::Attention(const ModelDescription& model, const ParameterTable& table, int64_t block)
    : block_(block),
      description_(model.blocks[block]),
      cap_(model.attention_cap),
      head_size_(model.head_size),
      query_width_(model.query_width()),
      key_width_(model.key_width()),
      query_key_value_(table, model.names.in_block(block, model.names.query_key_value)),
      output_(table, {model.names.in_block(block, model.names.attention_output)}, model.attention_branch_scale),
      dropout_(model.names.in_block(block, "attention"), model.attention_dropout) {
  const Parameter& output = table[table.at(model.names.in_block(block, model.names.attention_output) + ".weight")];
  dropout_.first_head = output.placement.first_column / head_size_;
  if (model.query_key_norm) {
    head_norms_ = {{model, table, model.names.in_block(block, model.names.query_norm), head_size_},
                   {model, table, model.names.in_block(block, model.names.key_norm), head_size_}};
  }
}

ops::QueryKeyValue Attention::split(const at::Tensor& qkv) const {
  return {qkv.narrow(1, 0, query_width_), qkv.narrow(1, query_width_, key_width_),
          qkv.narrow(1, query_width_ + key_width_, key_width_)};
}

ops::Attention Attention::operands(const Pass& pass, const at::Tensor& qkv) const {
  const auto [q, k, v] = split(qkv);
  return {q,
          k,
          v,
          head_size_,
          description_.attention_scale,
          description_.window,
          pass.document_starts,
          pass.dropout(dropout_),
          cap_};
}

void Attention::rotate(const Pass& pass, const at::Tensor& qkv, bool inverse) const {
  const auto& [cos, sin] = description_.window > 0 ? pass.window_turns : pass.turns;
  if (cos.defined()) pass.ops.rotary(qkv.narrow(1, 0, query_width_ + key_width_), head_size_, cos, sin, inverse);
}

// The norms' backward pass needs their input, so with them `projected` is left as it is. Otherwise it is the result.
at::Tensor Attention::normalise_and_rotate(const Pass& pass, const at::Tensor& projected) const {
  at::Tensor qkv = projected;
  if (head_norms_) {
    qkv = pass.empty(projected, projected.size(1));
    const ops::QueryKeyValue from = split(projected);
    const ops::QueryKeyValue to = split(qkv);
    head_norms_->query.forward(pass, from.q, to.q);
    head_norms_->key.forward(pass, from.k, to.k);
    to.v.copy_(from.v);
  }
  rotate(pass, qkv, false);
  return qkv;
}

// Returns the log-sum-exp, unless it attends to a cache.
at::Tensor Attention::mix(const Pass& pass, const at::Tensor& qkv, at::Tensor& mixed) const {
  if (pass.cache != nullptr) {
    const at::Tensor& cached = pass.cache->store(block_, qkv.slice(1, query_width_));
    if (!pass.cache->past().empty()) {
      ops::Attention attention = operands(pass, qkv);
      attention.k = cached.slice(1, 0, key_width_);
      attention.v = cached.slice(1, key_width_);
      pass.ops.attend_to_past(attention, pass.cache->past(), mixed);
      return {};
    }
  }
  const Repeats& repeats = pass.repeats;
  if (repeats.rows.empty()) return attend(pass, operands(pass, qkv), mixed);
  const at::Tensor all = pass.empty(repeats.spread, query_width_);
  at::Tensor log_sum_exp = attend(pass, operands(pass, qkv.index_select(0, repeats.spread)), all);
  at::index_select_out(mixed, all, 0, repeats.distinct);
  return log_sum_exp;
}

// A repeated token's output is used only where it first stands, but its key and value serve every document.
void Attention::mix_backward(const Pass& pass, const at::Tensor& qkv, const at::Tensor& mixed,
                             const at::Tensor& log_sum_exp, const at::Tensor& mixed_grad,
                             const at::Tensor& qkv_grad) const {
  const auto& [rows, spread, distinct] = pass.repeats;
  if (rows.empty()) return attend_backward(pass, operands(pass, qkv), mixed, log_sum_exp, mixed_grad, split(qkv_grad));
  const at::Tensor all_grad = pass.empty(spread, qkv.size(1));
  attend_backward(pass, operands(pass, qkv.index_select(0, spread)), mixed.index_select(0, spread), log_sum_exp,
                  pass.empty(spread, query_width_).zero_().index_copy_(0, distinct, mixed_grad), split(all_grad));
  qkv_grad.zero_().index_add_(0, spread, all_grad);
}

at::Tensor Attention::forward(const Pass& pass, const at::Tensor& x, Tape& tape) const {
  const at::Tensor projected = query_key_value_.forward(pass, x);  // [tokens, q + k + v]
  const at::Tensor qkv = normalise_and_rotate(pass, projected);
  at::Tensor mixed = pass.empty(x, query_width_);
  const at::Tensor log_sum_exp = mix(pass, qkv, mixed);
  tape.push(projected);
  tape.push(log_sum_exp);
  tape.push(mixed);
  return output_.forward(pass, mixed);
}

at::Tensor Attention::backward(const Pass& pass, const at::Tensor& x, const at::Tensor& out_grad, Tape& tape) const {
  const at::Tensor mixed = tape.pop();
  const at::Tensor log_sum_exp = tape.pop();
  const at::Tensor projected = tape.pop();
  const at::Tensor qkv = head_norms_ ? normalise_and_rotate(pass, projected) : projected;

  const at::Tensor qkv_grad = pass.empty(qkv, qkv.size(1));
  const ops::QueryKeyValue gradients = split(qkv_grad);
  mix_backward(pass, qkv, mixed, log_sum_exp, output_.backward(pass, mixed, out_grad), qkv_grad);
  rotate(pass, qkv_grad, true);
  if (head_norms_) {
    const ops::QueryKeyValue inputs = split(projected);
    head_norms_->query.backward(pass, inputs.q, gradients.q, gradients.q, false);
    head_norms_->key.backward(pass, inputs.k, gradients.k, gradients.k, false);
  }
  return query_key_value_.backward(pass, x, qkv_grad);
}

}  // namespace drover
