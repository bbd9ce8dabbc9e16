// The final norm and the projection onto the vocabulary. Training makes logits a chunk at a time, never whole.
#pragma once

#include <functional>

#include "layers/lora.h"
#include "layers/norm.h"
#include "layers/split_vocabulary.h"

namespace drover {

// EAFT multiplies a target's loss by a power of the entropy of its likeliest tokens, which counts as a constant.
struct EntropyFactor {
  int64_t tokens = 0;
  double power = 1;
};

// The tokens that carry a loss; the others skip the head. Each tensor is [targets].
struct Targets {
  at::Tensor rows;     // int64: which token predicts.
  at::Tensor tokens;   // int64: what it should predict.
  at::Tensor weights;  // fp32: the derivative of the objective by its loss.
  // In place of `weights`, where they depend on the losses: gives those of some targets from theirs.
  std::function<at::Tensor(const Range& targets, const at::Tensor& losses)> weigh;
  float temperature = 1;  // Divides the logits.
  std::optional<EntropyFactor> entropy_factor;
};

struct HeadResult {
  at::Tensor losses;  // fp32 [targets]
  at::Tensor x_grad;  // fp32 [tokens, width], if asked for.
};

class Head {
 public:
  Head(const ModelDescription& model, const ParameterTable& table);

  // With `with_gradient`, the backward pass runs on each chunk while its logits are at hand.
  HeadResult cross_entropy(const Pass& pass, const at::Tensor& x, const Targets& targets,
                           const kernels::LossOptions& options, bool with_gradient) const;

  // fp32 [rows of x, vocabulary], for the few rows that generation needs. Every tensor-parallel rank gets all.
  at::Tensor logits(const Pass& pass, const at::Tensor& x) const;

 private:
  at::Tensor matrix(const Pass& pass) const;
  at::Tensor input(const Pass& pass, const at::Tensor& x) const;
  at::Tensor project(const Pass& pass, const at::Tensor& normalised, const at::Tensor& weight, float temperature) const;
  at::Tensor factors(const Pass& pass, const at::Tensor& scores, const EntropyFactor& factor) const;
  // Writes the losses of `scores`, and returns their gradient in the compute type if it is wanted. Spoils `scores`.
  at::Tensor score(const Pass& pass, const at::Tensor& scores, const Targets& targets,
                   const kernels::LossOptions& options, const at::Tensor& losses, bool with_gradient) const;

  Norm norm_;
  ParameterId weight_;
  std::optional<LoraAdapter> adapter_;
  VocabularyPart vocabulary_;
  float cap_;
};

}  // namespace drover
