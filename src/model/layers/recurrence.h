// What the gated delta rule and Mamba-2 have in common between their projections: a convolution and an activation of
// the queries, keys and values, a time step for each head, and the scan of ops::Scan.
#pragma once

#include <array>

#include "model/layers/causal_conv.h"

namespace drover::model {

struct RecurrenceSpec {
  int64_t key_heads = 0;  // Mamba-2's groups,
  int64_t key_dim = 0;    // and its state size.
  int64_t heads = 0;
  int64_t value_dim = 0;
  int64_t conv_kernel = 4;
  bool conv_bias = false;
  kernels::Activation activation = kernels::Activation::silu;
  float least_time_step = 0;
  float most_time_step = INFINITY;

  bool operator==(const RecurrenceSpec&) const = default;
};

class Recurrence {
 public:
  enum class Rule { delta, mamba };

  // Columns of a projection. Only the delta rule has `beta`; Mamba-2's is its time step.
  struct Inputs {
    at::Tensor q, k, v, time_step, beta;
  };

  // `keys`, `values` and `heads` say how tensor-parallel ranks divide those: by key heads, or not at all.
  Recurrence(const Scope& scope, const RecurrenceSpec& spec, Rule rule, const params::Dimension& keys,
             const params::Dimension& values, const params::Dimension& heads);

  at::Tensor forward(const ForwardContext& context, const Inputs& inputs) const;
  // Overwrites the inputs with their gradients.
  void backward(const ForwardContext& context, const Inputs& inputs, const at::Tensor& out_grad) const;

 private:
  // The queries, keys or values, after each step.
  struct Stages {
    at::Tensor entered, convolved, activated;
  };
  struct Prepared {
    std::array<Stages, 3> parts;
    ops::TimeStepInputs time_steps;
    at::Tensor raw_beta;
    ops::Scan scan;
  };

  Prepared prepare(const ForwardContext& context, const WholeDocuments& documents, const Inputs& inputs,
                   bool keeps_stages) const;
  size_t conv_part(size_t part) const { return rule_ == Rule::delta ? part : 2 - part; }
  std::optional<ops::Norm> l2_norm(const at::Tensor& like, size_t part) const;

  RecurrenceSpec spec_;
  Rule rule_;
  int64_t key_heads_;  // This tensor-parallel rank's.
  CausalConv conv_;
  params::ParameterId time_step_bias_, a_log_;
  std::optional<params::ParameterId> skip_;
};

}  // namespace drover::model
