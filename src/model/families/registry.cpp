#include "model/families/registry.h"

namespace drover::model {

Describe describe_afmoe;
Describe describe_apertus;
Describe describe_arcee;
Describe describe_cohere2;
Describe describe_deepseek_v2;
Describe describe_deepseek_v3;
Describe describe_falcon;
Describe describe_falcon_h1;
Describe describe_gemma2;
Describe describe_gemma3;
Describe describe_gemma4;
Describe describe_gemma4_unified;
Describe describe_glm4;
Describe describe_glm4_moe;
Describe describe_glm4_moe_lite;
Describe describe_gpt2;
Describe describe_gpt_oss;
Describe describe_granite_hybrid;
Describe describe_hunyuan;
Describe describe_lfm2;
Describe describe_lfm2_moe;
Describe describe_llama;
Describe describe_mamba2;
Describe describe_minimax_m2;
Describe describe_ministral3;
Describe describe_mistral;
Describe describe_mistral4;
Describe describe_mixtral;
Describe describe_nanochat;
Describe describe_nanogpt;
Describe describe_nemotron;
Describe describe_nemotron_h;
Describe describe_olmo3;
Describe describe_phi;
Describe describe_phi3;
Describe describe_qwen2;
Describe describe_qwen2_5_vl;
Describe describe_qwen3;
Describe describe_qwen3_5;
Describe describe_qwen3_5_moe;
Describe describe_qwen3_moe;
Describe describe_qwen3_next;
Describe describe_qwen3_vl;
Describe describe_seed_oss;
Describe describe_smollm3;

const std::map<std::string, Describe*>& families() {
  static const std::map<std::string, Describe*> all = {
      {"afmoe", describe_afmoe},
      {"apertus", describe_apertus},
      {"arcee", describe_arcee},
      {"cohere2", describe_cohere2},
      {"deepseek_v2", describe_deepseek_v2},
      {"deepseek_v3", describe_deepseek_v3},
      {"falcon", describe_falcon},
      {"falcon_h1", describe_falcon_h1},
      {"gemma2", describe_gemma2},
      {"gemma3_text", describe_gemma3},
      {"gemma4_text", describe_gemma4},
      {"gemma4_unified_text", describe_gemma4_unified},
      {"glm4", describe_glm4},
      {"glm4_moe", describe_glm4_moe},
      {"glm4_moe_lite", describe_glm4_moe_lite},
      {"gpt2", describe_gpt2},
      {"gpt_oss", describe_gpt_oss},
      {"granitemoehybrid", describe_granite_hybrid},
      {"hunyuan_v1_dense", describe_hunyuan},
      {"lfm2", describe_lfm2},
      {"lfm2_moe", describe_lfm2_moe},
      {"llama", describe_llama},
      {"mamba2", describe_mamba2},
      {"minimax_m2", describe_minimax_m2},
      {"ministral", describe_mistral},
      {"ministral3", describe_ministral3},
      {"mistral", describe_mistral},
      {"mistral4", describe_mistral4},
      {"mixtral", describe_mixtral},
      {"nanochat", describe_nanochat},
      {"nanogpt", describe_nanogpt},
      {"nemotron", describe_nemotron},
      {"nemotron_h", describe_nemotron_h},
      {"olmo3", describe_olmo3},
      {"phi", describe_phi},
      {"phi3", describe_phi3},
      {"qwen2", describe_qwen2},
      {"qwen2_5_vl_text", describe_qwen2_5_vl},
      {"qwen3", describe_qwen3},
      {"qwen3_5_moe_text", describe_qwen3_5_moe},
      {"qwen3_5_text", describe_qwen3_5},
      {"qwen3_moe", describe_qwen3_moe},
      {"qwen3_next", describe_qwen3_next},
      {"qwen3_vl_text", describe_qwen3_vl},
      {"seed_oss", describe_seed_oss},
      {"smollm3", describe_smollm3},
  };
  return all;
}

}  // namespace drover::model
