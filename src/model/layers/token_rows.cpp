#include "model/layers/token_rows.h"

namespace drover::model {

std::optional<TokenRows> TokenRows::of(const params::ParameterTable& table, const std::string& module) {
  const std::optional<params::ParameterId> trained = table.find(params::token_rows_name(module));
  if (!trained) return std::nullopt;
  TokenRows rows;
  rows.frozen_ = table.at(module + ".weight");
  rows.trained_ = *trained;
  const Range own = table[rows.frozen_].placement.rows.front();
  for (int64_t row = 0; const int64_t token : table[*trained].tokens) {
    if (own.contains(token)) {
      rows.tokens_.push_back(token);
      rows.frozen_rows_.push_back(token - own.first);
      rows.trained_rows_.push_back(row);
    }
    ++row;
  }
  return rows.tokens_.empty() ? std::nullopt : std::optional(rows);
}

at::Tensor TokenRows::differences(const ForwardContext& context) const {
  const auto rows_of = [&](params::ParameterId id, const std::vector<int64_t>& rows) {
    return context.ops.gather_rows(context.weights.weight(id), context.upload(rows)).to(at::kFloat);
  };
  at::Tensor result = context.times(rows_of(frozen_, frozen_rows_), -1);
  context.ops.add(rows_of(trained_, trained_rows_), result);
  return result;
}

// `out_grad` is [tokens, own tokens], and both are fp32.
void TokenRows::add_gradient(const ForwardContext& context, const at::Tensor& out_grad, const at::Tensor& x,
                             float scale) const {
  const at::Tensor own = x.new_empty({out_grad.size(1), x.size(1)});
  context.ops.matmul(out_grad.t(), x, own, {.scale = scale});
  context.ops.scatter_add_rows(own, context.upload(trained_rows_), context.weights.gradient(trained_));
}

void TokenRows::look_up(const ForwardContext& context, const at::Tensor& out) const {
  context.ops.matmul(context.ops.one_hot(context.ids, context.upload(tokens_)), differences(context), out,
                     {.accumulate = true});
}

void TokenRows::look_up_backward(const ForwardContext& context, std::optional<int64_t> padding_token,
                                 const at::Tensor& out_grad) const {
  std::vector<int64_t> trained = tokens_;
  std::ranges::replace(trained, padding_token.value_or(-1), int64_t{-1});
  add_gradient(context, context.ops.one_hot(context.ids, context.upload(trained)), out_grad, 1);
}

void TokenRows::project(const ForwardContext& context, const at::Tensor& x, float scale,
                        const at::Tensor& logits) const {
  const at::Tensor own = logits.new_empty({x.size(0), std::ssize(tokens_)});
  context.ops.matmul(x.to(at::kFloat), differences(context).t(), own, {.scale = scale});
  context.ops.scatter_add_columns(own, context.upload(frozen_rows_), logits);
}

void TokenRows::project_backward(const ForwardContext& context, const at::Tensor& x, float scale,
                                 const at::Tensor& logits_grad, const at::Tensor& x_grad) const {
  const at::Tensor own = context.ops.gather_columns(logits_grad, context.upload(frozen_rows_)).to(at::kFloat);
  add_gradient(context, own, x.to(at::kFloat), scale);
  context.ops.matmul(own, differences(context), x_grad, {.accumulate = true, .scale = scale});
}

}  // namespace drover::model
