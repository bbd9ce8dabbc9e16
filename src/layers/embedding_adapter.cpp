#include "layers/embedding_adapter.h"

namespace drover {

EmbeddingAdapter::EmbeddingAdapter(const ParameterTable& table, const std::string& module,
                                   std::optional<int64_t> padding_token)
    : a_(table.at(lora_embedding_a_name(module))),
      b_(table.at(lora_embedding_b_name(module))),
      vocabulary_(table[a_]),
      padding_token_(padding_token),
      scale_(table.lora().scale) {}

at::Tensor EmbeddingAdapter::look_up(const Pass& pass) const {
  at::Tensor rows = pass.store.weight(a_).index_select(0, vocabulary_.rows_of(pass.ids));
  if (!vocabulary_.is_whole()) rows.masked_fill_(vocabulary_.is_elsewhere(pass.ids), 0);
  return rows;
}

void EmbeddingAdapter::forward(const Pass& pass, const at::Tensor& out) const {
  pass.ops.product(look_up(pass), pass.store.weight(b_).t(), out, {.accumulate = true, .scale = scale_});
}

void EmbeddingAdapter::backward(const Pass& pass, const at::Tensor& out_grad) const {
  const at::Tensor gradient = out_grad.to(pass.store.compute_options());
  const at::Tensor low_rank = look_up(pass);
  pass.ops.product(gradient.t(), low_rank, pass.store.gradient(b_), {.accumulate = true, .scale = scale_});

  const at::Tensor low_rank_grad = out_grad.new_empty(low_rank.sizes());
  pass.ops.product(gradient, pass.store.weight(b_), low_rank_grad, {.scale = scale_});
  if (padding_token_) low_rank_grad.masked_fill_(pass.ids.eq(*padding_token_).unsqueeze(1), 0);
  if (!vocabulary_.is_whole()) low_rank_grad.masked_fill_(vocabulary_.is_elsewhere(pass.ids), 0);
  pass.store.gradient(a_).index_add_(0, vocabulary_.rows_of(pass.ids), low_rank_grad);
}

}  // namespace drover
