#include "model/families/registry.h"

namespace drover::model {

Describe describe_falcon;
Describe describe_gemma2;
Describe describe_gemma3;
Describe describe_gpt2;
Describe describe_lfm2;
Describe describe_llama;
Describe describe_mistral;
Describe describe_mixtral;
Describe describe_nanochat;
Describe describe_nanogpt;
Describe describe_phi3;
Describe describe_qwen2;
Describe describe_qwen3;
Describe describe_qwen3_moe;

const std::map<std::string, Describe*>& families() {
  static const std::map<std::string, Describe*> all = {
      {"falcon", describe_falcon},     {"gemma2", describe_gemma2},   {"gemma3_text", describe_gemma3},
      {"gpt2", describe_gpt2},         {"lfm2", describe_lfm2},       {"llama", describe_llama},
      {"ministral", describe_mistral}, {"mistral", describe_mistral}, {"mixtral", describe_mixtral},
      {"nanochat", describe_nanochat}, {"nanogpt", describe_nanogpt}, {"phi3", describe_phi3},
      {"qwen2", describe_qwen2},       {"qwen3", describe_qwen3},     {"qwen3_moe", describe_qwen3_moe},
  };
  return all;
}

}  // namespace drover::model
