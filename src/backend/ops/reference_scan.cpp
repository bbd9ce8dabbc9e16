// The reference kernels of linear recurrences, as batched matmuls in fp32 over chunks of a document's tokens. Only the
// state goes from one chunk to the next, for all documents and heads at once.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/softplus.h>

#include <bit>
#include <numeric>

#include "backend/ops/operations.h"
#include "backend/ops/upload.h"

namespace drover::ops {
namespace {

// Step n is the nth chunk of each document that has one. The longest documents come first in each step.
class ScanChunks {
 public:
  ScanChunks(const Operations& operations, const Scan& scan)
      : ops_(operations), key_heads_(scan.k.size(1) / scan.key_dim) {
    const std::span<const int32_t> starts = scan.document_starts;
    const auto length = [&](int64_t document) -> int64_t { return starts[document + 1] - starts[document]; };
    std::vector<int64_t> documents(starts.size() - 1), tokens, places(starts.back());
    std::iota(documents.begin(), documents.end(), 0);
    std::ranges::stable_sort(documents, std::greater(), length);
    const int64_t longest = length(documents.front());
    size = std::min<int64_t>(reference_scan_chunk, static_cast<int64_t>(std::bit_ceil<uint64_t>(longest)));
    for (int64_t first = 0; first < longest; first += size) {
      steps.push_back({std::ssize(tokens) / size, 0});
      for (const int64_t document : documents) {
        if (length(document) <= first) break;
        ++steps.back().count;
        for (int64_t index = first; index < first + size; ++index) {
          if (index < length(document)) places[starts[document] + index] = std::ssize(tokens);
          tokens.push_back(index < length(document) ? starts[document] + index : -1);
        }
      }
    }
    documents.resize(steps.front().count);
    in_order = upload(documents, scan.v.device());
    tokens_ = upload(tokens, scan.v.device());
    places_ = upload(places, scan.v.device());
  }

  // To [chunks, key heads, heads to each, tokens, width], padded with zeros.
  at::Tensor cut(const at::Tensor& x, int64_t width) const {
    return ops_.gather_rows_or_zeros(x, tokens_)
        .view({tokens_.size(0) / size, size, key_heads_, -1, width})
        .permute({0, 2, 3, 1, 4})
        .to(at::kFloat, false, /*copy=*/true, at::MemoryFormat::Contiguous);
  }
  at::Tensor join(const at::Tensor& x, at::ScalarType type) const {
    return ops_.gather_rows(x.to(type).permute({0, 3, 1, 2, 4}).reshape({tokens_.size(0), -1}), places_);
  }

  int64_t size = 0;
  std::vector<Range> steps;
  at::Tensor in_order;  // The documents of the first step.

 private:
  const Operations& ops_;
  int64_t key_heads_;
  at::Tensor tokens_, places_;
};

at::Tensor of_step(const at::Tensor& x, const Range& step) { return x.narrow(0, step.first, step.count); }
at::Tensor row_dots(const at::Tensor& a, const at::Tensor& b) { return (a * b).sum(-1, true); }

// (1 + lower)^-1 of a strictly lower triangle, by doubling the blocks on its diagonal.
at::Tensor unit_lower_inverse(const at::Tensor& lower) {
  const at::Tensor index = at::arange(lower.size(-1), lower.options().dtype(at::kInt));
  const at::Tensor apart = index.unsqueeze(1).bitwise_xor(index);
  at::Tensor inverse = at::eye(lower.size(-1), lower.options()) - lower * (apart == 1);
  for (int64_t half = 2; half < lower.size(-1); half *= 2)
    inverse = inverse - inverse.matmul(lower * (apart.floor_divide(half) == 1)).matmul(inverse);
  return inverse;
}

// What both passes need.
struct ChunkedScan {
  ChunkedScan(const Operations& operations, const Scan& scan, const at::Tensor& states)
      : chunks(operations, scan),
        q(chunks.cut(scan.q, scan.key_dim)),
        k(chunks.cut(scan.k, scan.key_dim)),
        v(chunks.cut(scan.v, scan.value_dim())),
        beta(chunks.cut(scan.beta, 1)) {
    const at::Tensor log_decay = chunks.cut(scan.log_decay, 1);
    // Summing each pair's own terms avoids the difference of two large sums.
    between = log_decay.expand({-1, -1, -1, -1, chunks.size}).tril(-1).cumsum(3).exp().tril();
    from_start = log_decay.cumsum(3).exp();
    to_end = between.select(3, -1).unsqueeze(4);
    whole = from_start.slice(3, -1);
    scores = q.matmul(k.mT()) * between;
    if (scan.is_delta_rule) {
      overlaps = (k.matmul(k.mT()) * between).tril(-1);
      solver = unit_lower_inverse(beta * overlaps);
      updates = solver.matmul(beta * v);
      erasers = solver.matmul(beta * from_start * k);
    } else {
      updates = beta * v;
    }
    carry_state(operations, states);
  }

  void carry_state(const Operations& operations, const at::Tensor& states) {
    const std::vector<int64_t> shape = {chunks.steps.front().count, v.size(1), v.size(2), k.size(4), v.size(4)};
    at::Tensor state =
        states.defined() ? operations.gather_rows(states, chunks.in_order).view(shape) : v.new_zeros(shape);
    std::vector<at::Tensor> all_starts, all_updates, ends;
    for (const Range& step : chunks.steps) {
      if (states.defined()) ends.insert(ends.begin(), state.slice(0, step.count).clone());
      state = all_starts.emplace_back(state.slice(0, 0, step.count));
      at::Tensor& own = all_updates.emplace_back(of_step(updates, step));
      if (erasers.defined()) own = own - of_step(erasers, step).matmul(state);
      state = of_step(k, step).mT().matmul(of_step(to_end, step) * own).addcmul(of_step(whole, step), state);
    }
    starts = at::cat(all_starts);
    updates = at::cat(all_updates);
    ends.insert(ends.begin(), state);
    if (states.defined()) operations.scatter_rows(at::cat(ends).flatten(1), chunks.in_order, states);
  }

  ScanChunks chunks;
  at::Tensor q, k, v, beta;
  at::Tensor between, from_start, to_end, whole;  // The decay between two tokens, and to the chunk's ends.
  at::Tensor scores, overlaps;                    // q k^T and k k^T, decayed.
  at::Tensor solver, erasers;                     // The delta rule's updates are solver (beta v) - erasers S.
  at::Tensor starts, updates;                     // S before each chunk, and beta u.
};

// The gradients of S after each chunk, and of the updates.
std::pair<at::Tensor, at::Tensor> carry_gradient(const ChunkedScan& scan, const at::Tensor& out_grad) {
  const at::Tensor ends_grad = scan.starts.new_zeros(scan.starts.sizes());
  const at::Tensor updates_grad = scan.scores.mT().matmul(out_grad);
  for (auto step = scan.chunks.steps.rbegin(); step != scan.chunks.steps.rend(); ++step) {
    const auto own = [&](const at::Tensor& x) { return of_step(x, *step); };
    own(updates_grad).addcmul_(own(scan.to_end), own(scan.k).matmul(own(ends_grad)));
    if (step + 1 == scan.chunks.steps.rend()) break;
    const at::Tensor earlier = ends_grad.narrow(0, step[1].first, step->count);
    earlier.copy_(own(scan.q).mT().matmul(own(scan.from_start) * own(out_grad)));
    earlier.addcmul_(own(scan.whole), own(ends_grad));
    if (scan.erasers.defined()) earlier.sub_(own(scan.erasers).mT().matmul(own(updates_grad)));
  }
  return {ends_grad, updates_grad};
}

at::Tensor for_each_head(const at::Tensor& values, const at::Tensor& chunked) {
  return values.view({chunked.size(1), chunked.size(2), 1, 1});
}

}  // namespace

ScanGradients ScanGradients::empty_for(const Scan& scan) {
  const auto like = [](const at::Tensor& x) { return x.new_empty(x.sizes()); };
  return {like(scan.q), like(scan.k), like(scan.v), like(scan.log_decay), like(scan.beta)};
}

at::Tensor Operations::scan_forward(const Scan& scan, const at::Tensor& states) const {
  if (scan.v.numel() == 0) return scan.v.clone();
  const ChunkedScan all(*this, scan, states);
  at::Tensor out = all.scores.matmul(all.updates).addcmul(all.from_start, all.q.matmul(all.starts));
  if (scan.skip.defined()) out = out.addcmul(for_each_head(scan.skip, out), all.v);
  return all.chunks.join(out, scan.v.scalar_type());
}

ScanGradients Operations::scan_backward(const Scan& scan, const at::Tensor& out_grad,
                                        const at::Tensor& skip_grad) const {
  if (scan.v.numel() == 0) return ScanGradients::empty_for(scan);
  const ChunkedScan all(*this, scan, {});
  const at::Tensor incoming = all.chunks.cut(out_grad, scan.value_dim());
  auto [ends_grad, updates_grad] = carry_gradient(all, incoming);
  if (scan.is_delta_rule) updates_grad = all.solver.mT().matmul(updates_grad);
  const at::Tensor v_grad = all.beta * updates_grad, beta_grad = row_dots(updates_grad, all.v);

  const at::Tensor q_grad = incoming.matmul(all.starts.mT()).mul_(all.from_start);
  const at::Tensor k_grad = all.updates.matmul(ends_grad.mT()).mul_(all.to_end);
  // The gradients of the logarithms of the four decays.
  const at::Tensor of_from_start = row_dots(all.q, q_grad), of_to_end = row_dots(all.k, k_grad);
  const at::Tensor of_whole = row_dots(all.starts.flatten(3), ends_grad.flatten(3)).unsqueeze(3) * all.whole;
  const at::Tensor scores_grad = incoming.matmul(all.updates.mT());
  const at::Tensor of_between = (scores_grad * all.scores).tril_(-1);
  q_grad.add_(scores_grad.mul_(all.between).matmul(all.k));
  k_grad.add_(scores_grad.mT().matmul(all.q));
  if (scan.is_delta_rule) {
    const at::Tensor erased = updates_grad.matmul(all.starts.mT()).mul_(all.from_start);
    const at::Tensor along_key = row_dots(all.k, erased);
    const at::Tensor overlaps_grad = updates_grad.matmul(all.updates.mT()).tril_(-1);
    beta_grad.sub_(along_key).sub_(row_dots(overlaps_grad, all.overlaps));
    of_from_start.addcmul_(all.beta, along_key, -1);
    of_between.addcmul_(overlaps_grad.mul_(-all.beta), all.overlaps);
    overlaps_grad.mul_(all.between);
    k_grad.addcmul_(all.beta, erased, -1).add_((overlaps_grad + overlaps_grad.mT()).matmul(all.k));
  }
  // A token's decay is a factor of every decay that reaches over it.
  const at::Tensor spans = at::eye(all.chunks.size, all.q.options()).fill_(1).triu_();
  const at::Tensor log_decay_grad = spans.matmul(of_between).tril_(-1).sum(4, true) + spans.matmul(of_from_start) +
                                    (1 - spans).matmul(of_to_end) + of_whole;
  if (skip_grad.defined()) skip_grad.add_((incoming * all.v).sum(at::IntArrayRef{0, 3, 4}).flatten());
  if (scan.skip.defined()) v_grad.addcmul_(for_each_head(scan.skip, v_grad), incoming);
  const at::ScalarType type = scan.v.scalar_type();
  return {all.chunks.join(q_grad.sum(2, true), type), all.chunks.join(k_grad.sum(2, true), type),
          all.chunks.join(v_grad, type), all.chunks.join(log_decay_grad, at::kFloat),
          all.chunks.join(beta_grad, at::kFloat)};
}

TimeSteps Operations::time_steps(const TimeStepInputs& inputs) const {
  const at::Tensor size = at::softplus(inputs.x + inputs.bias).clamp(inputs.least, inputs.most);
  return {size, size * inputs.a_log.exp().neg()};
}

at::Tensor Operations::time_steps_backward(const TimeStepInputs& inputs, const TimeSteps& gradients,
                                           const at::Tensor& bias_grad, const at::Tensor& a_log_grad) const {
  const at::Tensor raw = inputs.x + inputs.bias, size = at::softplus(raw);
  const at::Tensor clamped = size.clamp(inputs.least, inputs.most);
  at::Tensor gradient = gradients.log_decay * inputs.a_log.exp().neg();
  if (a_log_grad.defined()) a_log_grad.add_((gradient * clamped).sum(0));
  if (gradients.size.defined()) gradient.add_(gradients.size);
  gradient.mul_(size == clamped).mul_(raw.sigmoid());
  if (bias_grad.defined()) bias_grad.add_(gradient.sum(0));
  return gradient;
}

}  // namespace drover::ops
