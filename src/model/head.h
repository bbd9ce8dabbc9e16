// The final norm and the projection onto the vocabulary. Training makes logits a chunk at a time, never whole.
// Tensor-parallel ranks each have a part of the vocabulary.
#pragma once

#include <functional>

#include "model/layers/lora.h"
#include "model/layers/token_rows.h"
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

// A loss on the whole distribution. It gets this rank's fp32 logits for some of the targets, and returns their losses.
// With `with_gradient`, it leaves the gradient of the step's loss in their place.
using LogitLoss = std::function<at::Tensor(const Range& targets, const at::Tensor& logits, bool with_gradient)>;

class Head {
 public:
  Head(const Scope& scope, const ModelSpec& model);

  // With `with_gradient`, the backward pass runs on each chunk while its logits are at hand.
  HeadResult cross_entropy(const ForwardContext& context, const at::Tensor& x, const Targets& targets,
                           const kernels::LossOptions& options, bool with_gradient) const;

  // The same for any loss. `rows` is as in Targets.
  HeadResult with_loss(const ForwardContext& context, const at::Tensor& x, const at::Tensor& rows,
                       const LogitLoss& loss, bool with_gradient) const;
  // As Operations::cross_entropy, for this rank's columns of the logits, which it may overwrite. All ranks get the
  // losses.
  void split_cross_entropy(const ForwardContext& context, const at::Tensor& logits, const Targets& targets,
                           const kernels::LossOptions& options, const at::Tensor& losses,
                           const at::Tensor& logits_grad) const;

  // fp32 [rows of x, vocab_size], for the few rows that generation needs. Every tensor-parallel rank gets all.
  at::Tensor logits(const ForwardContext& context, const at::Tensor& x) const;
  // The two halves of that, for this rank's columns. The first is the norm, and gives the compute type.
  at::Tensor input(const ForwardContext& context, const at::Tensor& x) const;
  at::Tensor own_logits(const ForwardContext& context, const at::Tensor& normalised) const {
    return project(context, normalised, matrix(context), 1);
  }

 private:
  // Writes a chunk's losses, and returns the gradient of its logits in the compute type if that is wanted. It may
  // return a factor for each row too, which is yet to be applied to that gradient.
  using ChunkLoss = std::function<std::pair<at::Tensor, at::Tensor>(const Range& targets, const at::Tensor& logits,
                                                                    const at::Tensor& losses)>;

  HeadResult in_chunks(const ForwardContext& context, const at::Tensor& x, const at::Tensor& rows, float temperature,
                       const ChunkLoss& loss, bool with_gradient) const;
  at::Tensor matrix(const ForwardContext& context) const;
  at::Tensor project(const ForwardContext& context, const at::Tensor& normalised, const at::Tensor& weight,
                     float temperature) const;
  // Each rank has a column for each of its tokens, but at most `most`.
  at::Tensor all_gathered(const ForwardContext& context, const at::Tensor& logits, int64_t most) const;
  at::Tensor entropy_factors(const ForwardContext& context, const at::Tensor& logits,
                             const EntropyFactor& factor) const;
  // Writes the losses, and returns the gradient of `logits` in the compute type if it is wanted. Overwrites `logits`.
  at::Tensor score(const ForwardContext& context, const at::Tensor& logits, const Targets& targets,
                   const kernels::LossOptions& options, const at::Tensor& losses, bool with_gradient) const;

  const params::ParameterTable& table_;
  Norm norm_;
  params::ParameterId weight_;
  std::optional<params::ParameterId> bias_;
  Lora lora_;
  std::optional<TokenRows> token_rows_;
  int64_t vocab_size_;
  float soft_cap_;
  float scale_;
};

}  // namespace drover::model
