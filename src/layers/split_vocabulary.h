// Lookups and the loss where each tensor-parallel rank has some of the vocabulary.
#pragma once

#include "layers/pass.h"

namespace drover {

class VocabularyPart {
 public:
  explicit VocabularyPart(const Parameter& matrix)
      : rows_(matrix.placement.rows.front()), whole_(matrix.placement.whole_rows) {}

  bool is_whole() const { return rows_.count == whole_; }
  int64_t whole_size() const { return whole_; }

  // The row of each token, which is arbitrary for another rank's.
  at::Tensor rows_of(const at::Tensor& tokens) const {
    return is_whole() ? tokens : tokens.sub(rows_.first).clamp_(0, rows_.count - 1);
  }
  // bool [tokens, 1]
  at::Tensor is_elsewhere(const at::Tensor& tokens) const {
    return tokens.lt(rows_.first).logical_or_(tokens.ge(rows_.end())).unsqueeze(1);
  }

  // All columns of the logits, from this rank's.
  at::Tensor gathered(const Pass& pass, const at::Tensor& logits) const;

  // The `count` largest of each row's logits on all ranks, or all if there are fewer.
  at::Tensor largest(const Pass& pass, const at::Tensor& logits, int64_t count) const;

  // As Operations::cross_entropy, for this rank's columns of the logits, which it overwrites. All ranks get the losses.
  void cross_entropy(const Pass& pass, const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& weights,
                     const kernels::LossOptions& options, const at::Tensor& losses,
                     const at::Tensor& logits_grad) const;

 private:
  Range rows_;
  int64_t whole_;
};

}  // namespace drover
