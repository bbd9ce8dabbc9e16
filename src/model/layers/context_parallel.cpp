#include "model/layers/context_parallel.h"

#include "model/layers/all_to_all.h"

namespace drover::model {
namespace {

enum class Kind { query, key_value };

class UlyssesAllToAll {
 public:
  UlyssesAllToAll(const ForwardContext& context, const ops::Attention& attention)
      : context_(context),
        group_(context.ranks.context),
        attention_(attention),
        heads_(attention.q.size(1) / attention.head_dim),
        group_size_(attention.q.size(1) / attention.k.size(1)),
        tokens_(context.document_starts.back()) {}

  // [all tokens, this rank's heads]
  at::Tensor empty(Kind kind) const {
    return attention_.q.new_empty({tokens_, heads_of(kind, group_.rank()).count * attention_.head_dim});
  }
  at::Tensor empty_log_sum_exp() const {
    return attention_.q.new_empty({heads_of(Kind::query, group_.rank()).count * tokens_}, at::kFloat);
  }

  at::Tensor to_heads(const at::Tensor& x, Kind kind) const { return to_own_columns(context_, x, columns_of(kind)); }
  void to_tokens(const at::Tensor& gathered, Kind kind, const at::Tensor& out) const {
    to_own_tokens(context_, gathered, columns_of(kind), out);
  }

  // The kernels need each KV head to serve as many query heads. A rank's heads are up to three such runs.
  struct Run {
    Range query, key_value;  // Within this rank's heads.
  };

  std::vector<Run> runs() const {
    const Range own = heads_of(Kind::query, group_.rank());
    std::vector<Run> all;
    for (int64_t head = own.first; head < own.end(); head += all.back().query.count) {
      const int64_t left = own.end() - head;
      const int64_t whole_groups = head % group_size_ == 0 ? left / group_size_ : 0;
      const int64_t count =
          whole_groups > 0 ? whole_groups * group_size_ : std::min(left, group_size_ - head % group_size_);
      all.push_back({{head - own.first, count},
                     {head / group_size_ - own.first / group_size_, std::max<int64_t>(whole_groups, 1)}});
    }
    return all;
  }

  at::Tensor columns(const at::Tensor& x, const Range& heads) const {
    return x.narrow(1, heads.first * attention_.head_dim, heads.count * attention_.head_dim);
  }

  at::Tensor log_sum_exp_of(const Run& run, const at::Tensor& all) const {
    return all.narrow(0, run.query.first * tokens_, run.query.count * tokens_).view({tokens_, run.query.count});
  }

  ops::QueryKeyValue operands_by_heads() const {
    return {to_heads(attention_.q, Kind::query), to_heads(attention_.k, Kind::key_value),
            to_heads(attention_.v, Kind::key_value)};
  }

  ops::QueryKeyValue part_of(const Run& run, const ops::QueryKeyValue& all) const {
    return {columns(all.q, run.query), columns(all.k, run.key_value), columns(all.v, run.key_value)};
  }

  ops::Attention attention_of(const Run& run, const ops::QueryKeyValue& operands) const {
    ops::Attention part = attention_;
    const auto [q, k, v] = part_of(run, operands);
    part.q = q;
    part.k = k;
    part.v = v;
    part.dropout.token_keys = context_.all_dropout_keys;
    part.dropout.first_head += first_head(run);
    part.sinks = for_heads(run, attention_.sinks);
    return part;
  }

  at::Tensor for_heads(const Run& run, const at::Tensor& all) const {
    return all.defined() ? all.narrow(0, first_head(run), run.query.count) : all;
  }

 private:
  int64_t first_head(const Run& run) const { return heads_of(Kind::query, group_.rank()).first + run.query.first; }

  Range heads_of(Kind kind, int64_t rank) const {
    const Range query = even_split(heads_, group_.size(), rank);
    if (kind == Kind::query) return query;
    const int64_t first = query.first / group_size_;
    return {first, query.count > 0 ? divide_rounding_up(query.end(), group_size_) - first : 0};
  }

  ColumnsOfRank columns_of(Kind kind) const {
    return [this, kind](int64_t rank) {
      const Range heads = heads_of(kind, rank);
      return Range{heads.first * attention_.head_dim, heads.count * attention_.head_dim};
    };
  }

  const ForwardContext& context_;
  const comm::Group& group_;
  const ops::Attention& attention_;
  int64_t heads_;
  int64_t group_size_;  // Query heads to a KV head.
  int64_t tokens_;
};

void backward_with_sinks(const ForwardContext& context, const ops::Attention& attention, const Attended& attended,
                         const at::Tensor& out_grad, const ops::QueryKeyValue& gradients,
                         const at::Tensor& sinks_grad) {
  if (sinks_grad.defined())
    context.ops.add_sinks_gradient(attention, attended.out, attended.log_sum_exp, out_grad, sinks_grad);
  context.ops.attention_backward(attention, attended.out, attended.log_sum_exp, out_grad, gradients);
}

}  // namespace

Attended attend(const ForwardContext& context, const ops::Attention& attention) {
  const at::Tensor& q = attention.q;
  if (context.ranks.context.size() == 1) {
    const at::Tensor log_sum_exp = q.new_empty({q.size(0), q.size(1) / attention.head_dim}, at::kFloat);
    const at::Tensor out = context.ops.attention_output(attention, log_sum_exp);
    if (attention.sinks.defined()) context.ops.join_sinks(attention, out, log_sum_exp);
    return {out, log_sum_exp};
  }
  const at::Tensor out = q.new_empty(q.sizes());
  const UlyssesAllToAll all_to_all(context, attention);
  const ops::QueryKeyValue operands = all_to_all.operands_by_heads();
  const at::Tensor attended = all_to_all.empty(Kind::query);
  const at::Tensor log_sum_exp = all_to_all.empty_log_sum_exp();
  for (const UlyssesAllToAll::Run& run : all_to_all.runs()) {
    const ops::Attention part = all_to_all.attention_of(run, operands);
    const Attended own{all_to_all.columns(attended, run.query), all_to_all.log_sum_exp_of(run, log_sum_exp)};
    context.ops.attention_forward(part, own.out, own.log_sum_exp);
    if (part.sinks.defined()) context.ops.join_sinks(part, own.out, own.log_sum_exp);
  }
  all_to_all.to_tokens(attended, Kind::query, out);
  return {out, log_sum_exp};
}

void attend_backward(const ForwardContext& context, const ops::Attention& attention, const Attended& attended,
                     const at::Tensor& out_grad, const ops::QueryKeyValue& gradients, const at::Tensor& sinks_grad) {
  if (context.ranks.context.size() == 1)
    return backward_with_sinks(context, attention, attended, out_grad, gradients, sinks_grad);
  const UlyssesAllToAll all_to_all(context, attention);
  const ops::QueryKeyValue operands = all_to_all.operands_by_heads();
  const at::Tensor out = all_to_all.to_heads(attended.out, Kind::query);
  const at::Tensor incoming = all_to_all.to_heads(out_grad, Kind::query);
  const ops::QueryKeyValue by_heads{all_to_all.empty(Kind::query), all_to_all.empty(Kind::key_value),
                                    all_to_all.empty(Kind::key_value)};
  for (const UlyssesAllToAll::Run& run : all_to_all.runs()) {
    backward_with_sinks(context, all_to_all.attention_of(run, operands),
                        {all_to_all.columns(out, run.query), all_to_all.log_sum_exp_of(run, attended.log_sum_exp)},
                        all_to_all.columns(incoming, run.query), all_to_all.part_of(run, by_heads),
                        all_to_all.for_heads(run, sinks_grad));
  }
  all_to_all.to_tokens(by_heads.q, Kind::query, gradients.q);
  all_to_all.to_tokens(by_heads.k, Kind::key_value, gradients.k);
  all_to_all.to_tokens(by_heads.v, Kind::key_value, gradients.v);
}

}  // namespace drover::model
