// Phi-3, 3.5 and 4: Llama with one matrix for Q, K and V and one for gate and up, and LongRoPE.
#include "families/family.h"
#include "families/rotary.h"

namespace drover {

ModelDescription describe_phi3(Settings& config) {
  ModelDescription model = describe_llama_like(config, {.vocabulary = 32064,
                                                        .width = 3072,
                                                        .mlp_width = 8192,
                                                        .max_positions = 4096,
                                                        .norm_epsilon = 1e-5,
                                                        .padding_token = 32000,
                                                        .has_own_rotary = true});
  model.names.query_key_value = {"self_attn.qkv_proj"};
  model.names.mlp_input = {"mlp.gate_up_proj"};
  model.rotary = read_long_rotary(config, model.head_size, model.max_positions);
  model.residual_dropout = config.probability("resid_pdrop", 0);  // transformers never applies `embd_pdrop`.
  for (BlockDescription& block : model.blocks) block.window = config.has("sliding_window") ? read_window(config) : 0;
  return model;
}

}  // namespace drover
