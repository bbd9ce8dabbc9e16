// A mixture of experts: a router sends each token to its top k of many gated MLPs.
#pragma once

#include "model/layers/layer.h"

namespace drover::model {

struct ExpertsSpec {
  int64_t count = 0;
  int64_t per_token = 0;
  int64_t intermediate_size = 0;
  kernels::Activation activation = kernels::Activation::silu;
  bool normalises_top_k = true;  // Otherwise a token's experts weigh what the softmax over all gave them.
  double aux_loss_coef = 0;      // Of the load-balancing loss.
  std::optional<double> capacity_factor;
  std::string router_name = "mlp.gate";
  std::string experts_name = "mlp.experts";
  std::vector<std::string> input_names = {"gate_proj", "up_proj"};  // Within an expert.
  std::string output_name = "down_proj";

  // The most tokens of a sequence that one expert takes.
  int64_t capacity(int64_t sequence_tokens) const;

  std::unique_ptr<Layer> build(const Scope& scope) const;
  // The router counts each document's tokens, so it cannot share prefixes.
  Capabilities capabilities() const { return {.context_parallel = true}; }
  std::vector<NamedTensorSpec> named_tensors() const;
  bool operator==(const ExpertsSpec&) const = default;
};

// What routers add up over the blocks for the load-balancing loss. The first three have a column for
// each expert.
namespace router_sums {
constexpr const char* choices = "router.choices";              // For each sequence.
constexpr const char* probabilities = "router.probabilities";  // For each sequence. The loss sets its gradient.
constexpr const char* block_choices = "router.block_choices";  // For each block.
constexpr const char* dropped = "router.dropped";              // One number: the choices that were over capacity.
}  // namespace router_sums

}  // namespace drover::model
