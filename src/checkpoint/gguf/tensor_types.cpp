#include "checkpoint/gguf/tensor_types.h"

#include <algorithm>
#include <array>

namespace drover::checkpoint::gguf {
namespace {

bool is_one_of(const Tensor& tensor, std::initializer_list<std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) { return tensor.name.ends_with(ending); });
}

// Vectors, convolutions and routers are small, and llama.cpp wants most of them in fp32.
bool stays_in_fp32(const Tensor& tensor) {
  return tensor.shape.size() == 1 || !tensor.name.ends_with(".weight") ||
         is_one_of(tensor,
                   {"_norm.weight", "ffn_gate_inp.weight", "conv1d.weight", ".conv.weight", "position_embd.weight"});
}

bool holds_values(const Tensor& tensor) { return is_one_of(tensor, {"attn_v.weight", "attn_qkv.weight"}); }
int64_t block_of(const Tensor& tensor) {
  return tensor.name.starts_with("blk.") ? std::stoll(tensor.name.substr(4)) : -1;
}

// The first and last eighth of a model, and every third layer between them.
bool is_sensitive(int64_t index, int64_t count) {
  return index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2;
}

// Four bits for most, and more for the matrices whose errors cost most.
ggml_type in_medium_mix(const Tensor& tensor, const std::vector<Tensor>& all) {
  const bool is_tied = std::ranges::count(all, "output.weight", &Tensor::name) == 0;
  if (tensor.name == "output.weight" || (is_tied && tensor.name.ends_with("token_embd.weight"))) return GGML_TYPE_Q6_K;
  // Attention is a small part of such a model.
  const bool has_eight_experts = std::ranges::any_of(
      all, [](const Tensor& it) { return it.name.ends_with("down_exps.weight") && it.shape[0] == 8; });
  if (has_eight_experts && (holds_values(tensor) || tensor.name.ends_with("attn_k.weight"))) return GGML_TYPE_Q8_0;
  if (has_eight_experts && tensor.name.ends_with("attn_output.weight")) return GGML_TYPE_Q5_K;
  if (holds_values(tensor) &&
      is_sensitive(std::count_if(all.data(), &tensor, holds_values), std::ranges::count_if(all, holds_values)))
    return GGML_TYPE_Q6_K;
  if (tensor.name.find("ffn_down") != std::string::npos &&
      is_sensitive(block_of(tensor), block_of(*std::ranges::max_element(all, {}, block_of)) + 1))
    return GGML_TYPE_Q6_K;
  return GGML_TYPE_Q4_K;
}

// A row must hold whole blocks: 256 values in a K type, and 32 in the types that stand in for them.
ggml_type fitted(ggml_type type, int64_t width) {
  if (width % ggml_blck_size(type) == 0) return type;
  if (width % ggml_blck_size(GGML_TYPE_Q8_0) != 0) return GGML_TYPE_F16;
  return type == GGML_TYPE_Q4_K ? GGML_TYPE_Q5_0 : type == GGML_TYPE_Q5_K ? GGML_TYPE_Q5_1 : GGML_TYPE_Q8_0;
}

}  // namespace

std::vector<ggml_type> tensor_types(const std::vector<Tensor>& tensors, FileType type) {
  constexpr std::array uniform = {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_Q8_0};
  std::vector<ggml_type> types;
  for (const Tensor& tensor : tensors) {
    const bool is_quantised = type == FileType::q8_0 || type == FileType::q4_k_m;
    types.push_back(
        stays_in_fp32(tensor) ? GGML_TYPE_F32
        : is_quantised && tensor.name == "per_layer_model_proj.weight"
            ? GGML_TYPE_F16
            : fitted(type == FileType::q4_k_m ? in_medium_mix(tensor, tensors) : uniform.at(static_cast<size_t>(type)),
                     tensor.shape.back()));
  }
  return types;
}

}  // namespace drover::checkpoint::gguf
