// The names that `chat_template` takes.
#pragma once

#include <array>
#include <string_view>

namespace drover::config {

struct TemplateName {
  std::string_view name;
  // Apart by spaces: the models whose tokenizer has this template. Empty if it is built in.
  std::string_view model_types;
};

constexpr auto template_names = std::to_array<TemplateName>({
    {"alpaca"},
    {"chatml"},
    {"gemma"},
    {"llama3"},
    {"mistral_v1"},
    {"phi_3"},
    {"phi_35"},
    {"gemma3", "gemma3 gemma3_text"},
    {"mistral_v2v3", "mistral mixtral"},
    {"mistral_v3_tekken", "mistral ministral"},
    {"mistral_v7_tekken", "mistral ministral ministral3 mistral3 mistral4"},
    {"qwen_25", "qwen2"},
    {"qwen3", "qwen3 qwen3_moe qwen3_next qwen3_vl"},
    {"qwen2_vl", "qwen2_5_vl qwen3_vl"},
    {"qwen3_5", "qwen3_5 qwen3_5_text qwen3_5_moe qwen3_5_moe_text"},
    {"gemma4", "gemma4 gemma4_text gemma4_unified gemma4_unified_text"},
    {"gemma4_unified", "gemma4_unified gemma4_unified_text"},
    {"deepseek_v2", "deepseek_v2"},
    {"deepseek_v3", "deepseek_v3"},
    {"cohere", "cohere2"},
    {"falcon_h1", "falcon_h1"},
    {"nemotron_h", "nemotron_h"},
});

// Before a built-in name: that template is used only if the tokenizer has none.
constexpr std::string_view fallback_template_prefix = "tokenizer_default_fallback_";

}  // namespace drover::config
