// A mixture of experts: a router sends each token to its top k of many MLPs.
#pragma once

#include "model/layers/mlp.h"
#include "model/layers/norm.h"

namespace drover::model {

struct RouterSpec {
  std::string name = "mlp.gate";
  bool bias = false;
  std::optional<NormSpec> norm;  // Of its input.
  float logit_scale = 1;
  bool uses_sigmoid = false;        // In place of the softmax over all experts.
  std::string selection_bias_name;  // A buffer that is added to the scores only to choose by, or empty.
  ops::ExpertGroups groups;
  // With it, a token's weights are divided by their sum plus this. Otherwise they are its experts' scores.
  std::optional<float> epsilon = 0;
  float scale = 1;                // Multiplies the weights.
  std::string expert_scale_name;  // A parameter with a further factor for each expert, or empty.

  bool operator==(const RouterSpec&) const = default;
};

// How published files hold the experts' matrices. Drover reads any of them either apart or stacked.
enum class ExpertFiles {
  apart,
  stacked,
  // gpt-oss's: stacked as [experts, inputs, outputs], with gate and up interleaved, and with biases.
  interleaved,
};

struct ExpertsSpec {
  int64_t count = 0;
  int64_t per_token = 0;
  int64_t intermediate_size = 0;
  kernels::Activation activation = kernels::Activation::silu;
  RouterSpec router;
  double aux_loss_coef = 0;  // Of the load-balancing loss.
  std::optional<double> capacity_factor;
  std::string experts_name = "mlp.experts";
  std::string experts_name_in_memory;                               // In transformers, if that is another.
  std::vector<std::string> input_names = {"gate_proj", "up_proj"};  // Within an expert. One alone has no gate.
  std::string output_name = "down_proj";
  ExpertFiles files = ExpertFiles::apart;
  bool peft_fuses_adapters = true;     // Those of separate experts, as it loads them. Otherwise it would drop them.
  std::optional<NormSpec> input_norm;  // For the routed experts, and not the router.
  // With it, they work at this width, between two linear layers in the module of `latent_name`.
  std::optional<int64_t> latent_size;
  std::string latent_name;
  std::optional<MlpSpec> shared;  // An expert that takes every token.
  std::string shared_gate_name;   // A linear layer whose sigmoid scales its result, or empty.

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
