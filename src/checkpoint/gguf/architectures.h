// What each of llama.cpp's architectures can express, where they differ.
#pragma once

#include "model/spec.h"

namespace drover::checkpoint::gguf {

enum Trait : uint32_t {
  // Tensors
  qkv_bias = 1 << 0,
  output_bias = 1 << 1,
  mlp_bias = 1 << 2,
  fused_gate = 1 << 3,     // `ffn_up` has the gate too.
  own_head = 1 << 4,       // A tied head is stored again.
  tied_head = 1 << 5,      // No other is read.
  square_heads = 1 << 6,   // The query heads add up to the hidden size.
  doubled_mamba = 1 << 7,  // Its heads add up to twice that.
  // Scales
  scaled_embedding = 1 << 8,  // By the root of the hidden size.
  scale_keys = 1 << 9,        // For the embedding, the scores, the residual updates and the logits.
  // RoPE
  interleaved_rope = 1 << 10,
  rope_factors = 1 << 11,  // A tensor slows each pair.
  rope_sections = 1 << 12,
  plain_sliding_rope = 1 << 13,  // Scaling applies only to blocks without a window.
  // Blocks
  periodic_windows = 1 << 14,
  listed_windows = 1 << 15,
  periodic_attention = 1 << 16,  // Every n-th block attends. In other hybrids, a block without KV heads does not.
  leading_dense = 1 << 17,       // The first blocks may lack experts.
  routing_keys = 1 << 18,        // For whether the router's weights are normalised, and for their scale.
};

enum class RopeBlocks { all, none, all_or_none, sliding, all_but_fourth };

struct Architecture {
  std::string_view name;
  uint32_t traits = 0;
  kernels::Activation activation = kernels::Activation::silu;
  RopeBlocks rope_blocks = RopeBlocks::all;
  std::string_view second_norm = "ffn_norm.weight";
  std::string_view final_norm = "output_norm";

  bool has(Trait trait) const { return (traits & trait) != 0; }
  // What it multiplies the attention scores by, unless it has `scale_keys`.
  double score_scale(const model::ModelSpec& model, const params::Heads& heads) const;
};

// `text_family` is the `model_type` of the text model.
std::optional<Architecture> architecture_of(std::string_view text_family, const model::ModelSpec& model);

}  // namespace drover::checkpoint::gguf
