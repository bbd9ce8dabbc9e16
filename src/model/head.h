// The final norm and the projection onto the vocabulary. Training makes logits a chunk at a time, never whole.
// Tensor-parallel ranks each have a part of the vocabulary.
#pragma once

#include <functional>

#include "model/layers/lora.h"
#include "model/spec.h"

namespace drover::model {

// EAFT multiplies a target's loss by a power of the entropy of its likeliest tokens, which counts as a constant.
struct EntropyFactor {
  int64_t tokens = 0;
  double power = 1;
};

// The tokens that carry a loss; the others skip the head. Each tensor is [targets].
struct Targets {
  at::Tensor rows;     // int64: which token predicts.
  at::Tensor tokens;   // int64: what it should predict.
  at::Tensor weights;  // fp32: the derivative of the step's loss by its loss.
  // In place of `weights`, where they depend on the losses: gives those of some targets from theirs.
  std::function<at::Tensor(const Range& targets, const at::Tensor& losses)> weigh;
  float temperature = 1;  // Divides the logits.
  std::optional<EntropyFactor> entropy_factor;
};

struct HeadResult {
  at::Tensor losses;  // fp32 [targets]
  at::Tensor x_grad;  // fp32 [tokens, hidden_size], if asked for.
};

class Head {
 public:
  Head(const Scope& scope, const ModelSpec& model);

  // With `with_gradient`, the backward pass runs on each chunk while its logits are at hand.
  HeadResult cross_entropy(const ForwardContext& context, const at::Tensor& x, const Targets& targets,
                           const kernels::LossOptions& options, bool with_gradient) const;

  // fp32 [rows of x, vocab_size], for the few rows that generation needs. Every tensor-parallel rank gets all.
  at::Tensor logits(const ForwardContext& context, const at::Tensor& x) const;

 private:
  at::Tensor matrix(const ForwardContext& context) const;
  at::Tensor input(const ForwardContext& context, const at::Tensor& x) const;
  at::Tensor project(const ForwardContext& context, const at::Tensor& normalised, const at::Tensor& weight,
                     float temperature) const;
  // Each rank has a column for each of its tokens, but at most `most`.
  at::Tensor all_gathered(const ForwardContext& context, const at::Tensor& logits, int64_t most) const;
  at::Tensor entropy_factors(const ForwardContext& context, const at::Tensor& logits,
                             const EntropyFactor& factor) const;
  // As Operations::cross_entropy, for this rank's columns of the logits. All ranks get the losses.
  void split_cross_entropy(const ForwardContext& context, const at::Tensor& logits, const Targets& targets,
                           const kernels::LossOptions& options, const at::Tensor& losses,
                           const at::Tensor& logits_grad) const;
  // Writes the losses, and returns the gradient of `logits` in the compute type if it is wanted. Overwrites `logits`.
  at::Tensor score(const ForwardContext& context, const at::Tensor& logits, const Targets& targets,
                   const kernels::LossOptions& options, const at::Tensor& losses, bool with_gradient) const;

  const params::ParameterTable& table_;
  Norm norm_;
  params::ParameterId weight_;
  std::optional<params::ParameterId> bias_;
  Lora lora_;
  int64_t vocab_size_;
  float soft_cap_;
  float scale_;
};

}  // namespace drover::model
