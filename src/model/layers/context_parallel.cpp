#include "model/layers/context_parallel.h"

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

  // From this rank's tokens with all heads to all tokens with its own.
  at::Tensor to_heads(const at::Tensor& x, Kind kind) const {
    at::Tensor gathered = empty(kind);
    std::vector<comm::P2pOp> sends, receives;
    for (int64_t peer = 0; peer < group_.size(); ++peer) {
      if (peer == group_.rank()) {
        rows(gathered, peer).copy_(columns(x, heads_of(kind, peer)));
        continue;
      }
      sends.push_back({peer, columns(x, heads_of(kind, peer)).contiguous()});
      receives.push_back({peer, rows(gathered, peer)});
    }
    group_.send_receive(std::move(sends), std::move(receives)).wait();
    return gathered;
  }

  // The way back. Several ranks may have had one KV head, and their parts add up.
  void to_tokens(const at::Tensor& gathered, Kind kind, const at::Tensor& out) const {
    std::vector<comm::P2pOp> sends, receives;
    std::vector<at::Tensor> parts;
    for (int64_t peer = 0; peer < group_.size(); ++peer) {
      if (peer == group_.rank()) {
        parts.push_back(rows(gathered, peer));
        continue;
      }
      parts.push_back(out.new_empty(columns(out, heads_of(kind, peer)).sizes()));
      sends.push_back({peer, rows(gathered, peer)});
      receives.push_back({peer, parts.back()});
    }
    group_.send_receive(std::move(sends), std::move(receives)).wait();
    out.zero_();
    for (int64_t peer = 0; peer < group_.size(); ++peer)
      context_.ops.add(parts[peer], columns(out, heads_of(kind, peer)));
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
    part.dropout.first_head += heads_of(Kind::query, group_.rank()).first + run.query.first;
    return part;
  }

 private:
  Range heads_of(Kind kind, int64_t rank) const {
    const Range query = even_split(heads_, group_.size(), rank);
    if (kind == Kind::query) return query;
    const int64_t first = query.first / group_size_;
    return {first, query.count > 0 ? divide_rounding_up(query.end(), group_size_) - first : 0};
  }

  at::Tensor rows(const at::Tensor& gathered, int64_t rank) const {
    const Range tokens = even_split(tokens_, group_.size(), rank);
    return gathered.narrow(0, tokens.first, tokens.count);
  }

  const ForwardContext& context_;
  const comm::Group& group_;
  const ops::Attention& attention_;
  int64_t heads_;
  int64_t group_size_;  // Query heads to a KV head.
  int64_t tokens_;
};

}  // namespace

Attended attend(const ForwardContext& context, const ops::Attention& attention) {
  const at::Tensor& q = attention.q;
  if (context.ranks.context.size() == 1) {
    const at::Tensor log_sum_exp = q.new_empty({q.size(0), q.size(1) / attention.head_dim}, at::kFloat);
    return {context.ops.attention_output(attention, log_sum_exp), log_sum_exp};
  }
  const at::Tensor out = q.new_empty(q.sizes());
  const UlyssesAllToAll all_to_all(context, attention);
  const ops::QueryKeyValue operands = all_to_all.operands_by_heads();
  const at::Tensor attended = all_to_all.empty(Kind::query);
  const at::Tensor log_sum_exp = all_to_all.empty_log_sum_exp();
  for (const UlyssesAllToAll::Run& run : all_to_all.runs()) {
    context.ops.attention_forward(all_to_all.attention_of(run, operands), all_to_all.columns(attended, run.query),
                                  all_to_all.log_sum_exp_of(run, log_sum_exp));
  }
  all_to_all.to_tokens(attended, Kind::query, out);
  return {out, log_sum_exp};
}

void attend_backward(const ForwardContext& context, const ops::Attention& attention, const at::Tensor& out,
                     const at::Tensor& log_sum_exp, const at::Tensor& out_grad, const ops::QueryKeyValue& gradients) {
  if (context.ranks.context.size() == 1)
    return context.ops.attention_backward(attention, out, log_sum_exp, out_grad, gradients);
  const UlyssesAllToAll all_to_all(context, attention);
  const ops::QueryKeyValue operands = all_to_all.operands_by_heads();
  const at::Tensor attended = all_to_all.to_heads(out, Kind::query);
  const at::Tensor attended_grad = all_to_all.to_heads(out_grad, Kind::query);
  const ops::QueryKeyValue by_heads{all_to_all.empty(Kind::query), all_to_all.empty(Kind::key_value),
                                    all_to_all.empty(Kind::key_value)};
  for (const UlyssesAllToAll::Run& run : all_to_all.runs()) {
    context.ops.attention_backward(all_to_all.attention_of(run, operands), all_to_all.columns(attended, run.query),
                                   all_to_all.log_sum_exp_of(run, log_sum_exp),
                                   all_to_all.columns(attended_grad, run.query), all_to_all.part_of(run, by_heads));
  }
  all_to_all.to_tokens(by_heads.q, Kind::query, gradients.q);
  all_to_all.to_tokens(by_heads.k, Kind::key_value, gradients.k);
  all_to_all.to_tokens(by_heads.v, Kind::key_value, gradients.v);
}

}  // namespace drover::model
