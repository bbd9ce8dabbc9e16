// The reference kernel of attention: a band of queries at a time against the keys that they can see.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/softplus.h>

#include <algorithm>
#include <limits>

#include "backend/ops/operations.h"
#include "backend/ops/upload.h"

namespace drover::ops {
namespace {

constexpr int64_t queries_per_band = 128;

// Rows of q, and the rows of k and v that they see.
struct Band {
  int64_t first_query = 0;
  int64_t queries = 0;
  int64_t first_key = 0;
  int64_t keys = 0;
  int64_t document_start = 0;
  int64_t first_own_key = 0;  // The first query's.
  bool looks_ahead = false;   // Its queries are in one span of the lookahead.
};

Band band_of(const Attention& attention, const Range& queries, const Range& document) {
  const kernels::Lookahead& lookahead = attention.lookahead;
  const int64_t first_key = lookahead.keys_of(queries.first, document, attention.window).first;
  return {queries.first,
          queries.count,
          first_key,
          lookahead.keys_of(queries.end() - 1, document, attention.window).end() - first_key,
          document.first,
          queries.first,
          lookahead.span_of(queries.first, document).count > 0};
}

std::vector<Band> bands_of(const Attention& attention) {
  std::vector<Band> bands;
  for (int64_t first = 0; const int32_t end : attention.document_starts) {
    for (const Range document{first, end - first}; first < end; first += bands.back().queries) {
      const int64_t queries = std::min(queries_per_band, attention.lookahead.run_end(first, document) - first);
      bands.push_back(band_of(attention, {first, queries}, document));
    }
  }
  return bands;
}

// Views of one band as [key heads, query heads to each, rows, columns], which makes grouped queries a broadcast.
class BandViews {
 public:
  BandViews(const Attention& attention, const Band& band)
      : attention_(attention), band_(band), key_heads_(attention.k.size(1) / attention.head_dim) {}

  at::Tensor queries(const at::Tensor& x) const {
    return by_head(x, band_.first_query, band_.queries, attention_.head_dim);
  }
  at::Tensor keys(const at::Tensor& x) const { return by_head(x, band_.first_key, band_.keys, attention_.head_dim); }
  at::Tensor per_query(const at::Tensor& x) const { return by_head(x, band_.first_query, band_.queries, 1); }

  at::Tensor masked_scores() const {
    const at::Tensor q = queries(attention_.q).to(at::kFloat);
    const at::Tensor scores = q.matmul(keys(attention_.k).to(at::kFloat).mT()).mul_(attention_.scale);
    if (attention_.cap > 0) scores.div_(attention_.cap).tanh_().mul_(attention_.cap);
    const at::Tensor key_index = at::arange(band_.keys, scores.options().dtype(at::kLong));
    const at::Tensor own_key = key_index.narrow(0, band_.first_own_key - band_.first_key, band_.queries).unsqueeze(1);
    const at::Tensor hidden = own_key - key_index < (band_.looks_ahead ? -band_.keys : 0);
    if (attention_.window > 0) {
      const at::Tensor too_old = own_key - key_index >= attention_.window;
      if (band_.looks_ahead && attention_.lookahead.outreaches_window) {
        const Range span = attention_.lookahead.span_of(band_.first_query, {});
        too_old.slice(1, span.first - band_.first_key).zero_();
      }
      hidden.logical_or_(too_old);
    }
    return scores.masked_fill_(hidden, -std::numeric_limits<float>::infinity());
  }

  at::Tensor with_dropout(const at::Tensor& scores) const {
    Dropout dropout = attention_.dropout;
    if (dropout.probability == 0) return scores;
    dropout.token_keys = dropout.token_keys.narrow(0, band_.first_query, band_.queries);
    const int64_t heads = attention_.q.size(1) / attention_.head_dim;
    return scores * dropout_factors(dropout, heads, band_.first_key - band_.document_start, band_.keys).view_as(scores);
  }

 private:
  at::Tensor by_head(const at::Tensor& x, int64_t first, int64_t rows, int64_t width) const {
    return x.narrow(0, first, rows).unflatten(1, {key_heads_, -1, width}).permute({1, 2, 0, 3});
  }

  const Attention& attention_;
  Band band_;
  int64_t key_heads_;
};

// Returns the band's log-sum-exp.
at::Tensor attend(const Attention& attention, const BandViews& band, const at::Tensor& out) {
  const at::Tensor scores = band.masked_scores();
  at::Tensor log_sum_exp = scores.logsumexp(-1, true);
  const at::Tensor probabilities = band.with_dropout(scores.sub_(log_sum_exp).exp_());
  band.queries(out).copy_(probabilities.matmul(band.keys(attention.v).to(at::kFloat)));
  return log_sum_exp;
}

}  // namespace

void Operations::attention_forward(const Attention& attention, const at::Tensor& out,
                                   const at::Tensor& log_sum_exp) const {
  for (const Band& band : bands_of(attention)) {
    const BandViews views(attention, band);
    views.per_query(log_sum_exp).copy_(attend(attention, views, out));
  }
}

at::Tensor Operations::attention_output(const Attention& attention, const at::Tensor& log_sum_exp) const {
  at::Tensor out = attention.q.new_empty(attention.q.sizes());
  attention_forward(attention, out, log_sum_exp);
  return out;
}

void Operations::join_sinks(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp) const {
  const at::Tensor growth = at::softplus(attention.sinks - log_sum_exp);
  out.unflatten(1, {-1, attention.head_dim}).mul_(growth.neg().exp().unsqueeze(2));
  log_sum_exp.add_(growth);
}

void Operations::add_sinks_gradient(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp,
                                    const at::Tensor& out_grad, const at::Tensor& sinks_grad) const {
  const at::Tensor expected = out.mul(out_grad).unflatten(1, {-1, attention.head_dim}).sum(2, false, at::kFloat);
  sinks_grad.sub_((attention.sinks - log_sum_exp).exp_().mul_(expected).sum(0));
}

CachedKeys::CachedKeys(std::vector<kernels::PastKeys> keys, at::Device device) : on_host(std::move(keys)) {
  std::vector<int32_t> words;
  for (const kernels::PastKeys& each : on_host)
    words.insert(words.end(), {each.first_shared, each.shared, each.first_own, each.own});
  on_device = upload(words, device).view({-1, 4});
}

void CachedKeys::add_own_key() {
  for (kernels::PastKeys& each : on_host) ++each.own;
  on_device.select(1, 3).add_(1);
}

void Operations::attend_to_cache(const Attention& attention, const CachedKeys& past, const at::Tensor& out) const {
  for (int64_t query = 0; const kernels::PastKeys& keys : past.on_host) {
    const auto seen = [&](const at::Tensor& cache) {
      return at::cat({cache.narrow(0, keys.first_shared, keys.shared), cache.narrow(0, keys.first_own, keys.own)});
    };
    Attention one = attention;
    one.k = seen(attention.k);
    one.v = seen(attention.v);
    Band band = band_of(one, {keys.count() - 1, 1}, {0, keys.count()});
    band.first_query = query;
    const at::Tensor log_sum_exp = attend(one, {one, band}, out);
    if (attention.sinks.defined()) join_sinks(attention, out.narrow(0, query, 1), log_sum_exp.view({1, -1}));
    ++query;
  }
}

void Operations::attention_backward(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp,
                                    const at::Tensor& out_grad, const QueryKeyValue& gradients) const {
  const at::Tensor k_grad = log_sum_exp.new_zeros(attention.k.sizes());
  const at::Tensor v_grad = log_sum_exp.new_zeros(attention.v.sizes());
  for (const Band& rows : bands_of(attention)) {
    const BandViews band(attention, rows);
    const at::Tensor incoming = band.queries(out_grad).to(at::kFloat);
    const at::Tensor probabilities = band.masked_scores().sub_(band.per_query(log_sum_exp)).exp_();
    band.keys(v_grad).add_(band.with_dropout(probabilities).mT().matmul(incoming).sum(1, true));

    const at::Tensor probabilities_grad =
        band.with_dropout(incoming.matmul(band.keys(attention.v).to(at::kFloat).mT()));
    const at::Tensor expected = (incoming * band.queries(out)).sum(-1, true);
    const at::Tensor scores_grad = probabilities_grad.sub_(expected).mul_(probabilities).mul_(attention.scale);
    if (attention.cap > 0)
      scores_grad.mul_(band.masked_scores().div_(attention.cap).square_().neg_().add_(1).clamp_min_(0));
    band.queries(gradients.q).copy_(scores_grad.matmul(band.keys(attention.k).to(at::kFloat)));
    band.keys(k_grad).add_(scores_grad.mT().matmul(band.queries(attention.q).to(at::kFloat)).sum(1, true));
  }
  gradients.k.copy_(k_grad);
  gradients.v.copy_(v_grad);
}

}  // namespace drover::ops
