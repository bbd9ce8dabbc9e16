// The LoRA matrices of the token embedding. A is looked up like the embedding, and there is no dropout, as in PEFT.
#pragma once

#include "layers/split_vocabulary.h"

namespace drover {

class EmbeddingAdapter {
 public:
  EmbeddingAdapter(const ParameterTable& table, const std::string& module, std::optional<int64_t> padding_token);

  // Adds to the fp32 `out`, for the tokens whose rows this rank has.
  void forward(const Pass& pass, const at::Tensor& out) const;
  void backward(const Pass& pass, const at::Tensor& out_grad) const;

 private:
  at::Tensor look_up(const Pass& pass) const;

  ParameterId a_;
  ParameterId b_;
  VocabularyPart vocabulary_;
  std::optional<int64_t> padding_token_;
  float scale_;
};

}  // namespace drover
