#include "layers/context_parallel.h"

namespace drover {
namespace {

enum class Kind { query, key_value };

class HeadTrade {
 public:
  HeadTrade(const Pass& pass, const ops::Attention& attention)
      : pass_(pass),
        group_(pass.ranks.context),
        attention_(attention),
        heads_(attention.q.size(1) / attention.head_size),
        group_size_(attention.q.size(1) / attention.k.size(1)),
        tokens_(pass.document_starts.back()) {}

  // [all tokens, this rank's heads]
  at::Tensor empty(Kind kind) const {
    return attention_.q.new_empty({tokens_, heads_of(kind, group_.rank()).count * attention_.head_size});
  }
  at::Tensor empty_log_sum_exp() const {
    return attention_.q.new_empty({heads_of(Kind::query, group_.rank()).count * tokens_}, at::kFloat);
  }

  // From this rank's tokens with all heads to all tokens with its own.
  at::Tensor to_heads(const at::Tensor& x, Kind kind) const {
    at::Tensor gathered = empty(kind);
    std::vector<Parcel> sends, receives;
    for (int64_t peer = 0; peer < group_.size(); ++peer) {
      if (peer == group_.rank()) {
        rows(gathered, peer).copy_(columns(x, heads_of(kind, peer)));
        continue;
      }
      sends.push_back({peer, columns(x, heads_of(kind, peer)).contiguous()});
      receives.push_back({peer, rows(gathered, peer)});
    }
    group_.exchange(std::move(sends), std::move(receives)).wait();
    return gathered;
  }

  // The way back. Several ranks may have had one key/value head, and their parts add up.
  void to_tokens(const at::Tensor& gathered, Kind kind, const at::Tensor& out) const {
    std::vector<Parcel> sends, receives;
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
    group_.exchange(std::move(sends), std::move(receives)).wait();
    out.zero_();
    for (int64_t peer = 0; peer < group_.size(); ++peer) columns(out, heads_of(kind, peer)).add_(parts[peer]);
  }

  // The kernels need each key/value head to serve as many query heads. A rank's heads are up to three such runs.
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
    return x.narrow(1, heads.first * attention_.head_size, heads.count * attention_.head_size);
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
    part.dropout.token_keys = pass_.all_dropout_keys;
    part.dropout.first_head += heads_of(Kind::query, group_.rank()).first + run.query.first;
    return part;
  }

 private:
  Range heads_of(Kind kind, int64_t rank) const {
    const Range query = even_share(heads_, group_.size(), rank);
    if (kind == Kind::query) return query;
    const int64_t first = query.first / group_size_;
    return {first, query.count > 0 ? divide_rounding_up(query.end(), group_size_) - first : 0};
  }

  at::Tensor rows(const at::Tensor& gathered, int64_t rank) const {
    const Range tokens = even_share(tokens_, group_.size(), rank);
    return gathered.narrow(0, tokens.first, tokens.count);
  }

  const Pass& pass_;
  const Group& group_;
  const ops::Attention& attention_;
  int64_t heads_;
  int64_t group_size_;  // Query heads to a key/value head.
  int64_t tokens_;
};

}  // namespace

at::Tensor attend(const Pass& pass, const ops::Attention& attention, const at::Tensor& out) {
  if (pass.ranks.context.size() == 1) {
    at::Tensor log_sum_exp = out.new_empty({out.size(0), out.size(1) / attention.head_size}, at::kFloat);
    pass.ops.attention_forward(attention, out, log_sum_exp);
    return log_sum_exp;
  }
  const HeadTrade trade(pass, attention);
  const ops::QueryKeyValue operands = trade.operands_by_heads();
  const at::Tensor mixed = trade.empty(Kind::query);
  at::Tensor log_sum_exp = trade.empty_log_sum_exp();
  for (const HeadTrade::Run& run : trade.runs()) {
    pass.ops.attention_forward(trade.attention_of(run, operands), trade.columns(mixed, run.query),
                               trade.log_sum_exp_of(run, log_sum_exp));
  }
  trade.to_tokens(mixed, Kind::query, out);
  return log_sum_exp;
}

void attend_backward(const Pass& pass, const ops::Attention& attention, const at::Tensor& out,
                     const at::Tensor& log_sum_exp, const at::Tensor& out_grad, const ops::QueryKeyValue& gradients) {
  if (pass.ranks.context.size() == 1)
    return pass.ops.attention_backward(attention, out, log_sum_exp, out_grad, gradients);
  const HeadTrade trade(pass, attention);
  const ops::QueryKeyValue operands = trade.operands_by_heads();
  const at::Tensor mixed = trade.to_heads(out, Kind::query);
  const at::Tensor mixed_grad = trade.to_heads(out_grad, Kind::query);
  const ops::QueryKeyValue by_heads{trade.empty(Kind::query), trade.empty(Kind::key_value),
                                    trade.empty(Kind::key_value)};
  for (const HeadTrade::Run& run : trade.runs()) {
    pass.ops.attention_backward(trade.attention_of(run, operands), trade.columns(mixed, run.query),
                                trade.log_sum_exp_of(run, log_sum_exp), trade.columns(mixed_grad, run.query),
                                trade.part_of(run, by_heads));
  }
  trade.to_tokens(by_heads.q, Kind::query, gradients.q);
  trade.to_tokens(by_heads.k, Kind::key_value, gradients.k);
  trade.to_tokens(by_heads.v, Kind::key_value, gradients.v);
}

}  // namespace drover
