// Self-attention with its projections: multi-head, grouped-query or multi-query.
#pragma once

#include "model/layers/attention_core.h"
#include "model/layers/layer.h"
#include "model/layers/norm.h"
#include "model/layers/rope.h"

namespace drover::model {

// Keys and values that one block makes and later ones use. All of them point to the same object.
struct SharedKv {
  std::string name;  // Of the tensor that passes between the blocks.
};

struct AttentionSpec {
  params::Heads heads;
  float scale = 1;     // Of the scores.
  int64_t window = 0;  // The keys that a query sees, its own included; 0 for all.
  float soft_cap = 0;  // Scores become soft_cap x tanh(score / soft_cap); 0 for none.
  float dropout = 0;
  std::shared_ptr<const RopeSpec> rope;  // Null without RoPE.
  std::optional<NormSpec> q_norm;        // Of each head, before RoPE. Set both or neither.
  std::optional<NormSpec> k_norm;
  bool qkv_bias = false;
  bool output_bias = false;
  float output_scale = 1;
  std::optional<params::Initialiser> output_initialiser;  // Unset: the model's.
  // One name is one fused matrix.
  std::vector<std::string> qkv_names = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};
  std::string output_name = "self_attn.o_proj";
  bool heads_grouped_in_files = false;  // Falcon's fused matrix has each KV head behind its own query heads.
  std::string sinks_name;               // Empty without sinks.

  // These need the QK norms.
  bool qk_norm_spans_heads = false;
  bool qk_norms_follow_rope = false;
  // The sigmoid of a gate scales the result. Its matrix is the second of four `qkv_names`, or else the queries' has a
  // gate beside each head.
  bool has_output_gate = false;
  std::optional<NormSpec> v_norm;
  bool values_are_keys = false;  // Before the keys' norm. There is no matrix for V.
  std::shared_ptr<const SharedKv> shared_kv;
  bool reads_shared_kv = false;  // It then has no matrices or norms for K and V. Otherwise it writes them.
  LooksAhead looks_ahead = LooksAhead::never;

  std::unique_ptr<Layer> build(const Scope& scope) const;
  Capabilities capabilities() const;
  std::vector<NamedTensorSpec> named_tensors() const;
  bool operator==(const AttentionSpec&) const = default;
};

}  // namespace drover::model
