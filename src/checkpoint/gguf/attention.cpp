#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "checkpoint/gguf/conversion.h"

namespace drover::checkpoint::gguf {
namespace {

using Blocks = std::vector<const model::AttentionSpec*>;

// The n for which `is_last(block)` holds for every n-th block and no other.
std::optional<int64_t> period_of(int64_t blocks, const std::function<bool(int64_t)>& is_last) {
  int64_t period = 1;
  while (period <= blocks && !is_last(period - 1)) ++period;
  for (int64_t block = 0; block < blocks; ++block) {
    if (is_last(block) != ((block + 1) % period == 0)) return std::nullopt;
  }
  return period;
}

const model::AttentionSpec* first_with(const Blocks& blocks, bool window) {
  const auto found =
      std::ranges::find_if(blocks, [&](const auto* it) { return it != nullptr && (it->window > 0) == window; });
  return found != blocks.end() ? *found : nullptr;
}

void set_window_keys(Conversion& whole, const Blocks& blocks) {
  const model::AttentionSpec* const sliding = first_with(blocks, true);
  const int64_t window = sliding != nullptr ? sliding->window : whole.model.max_positions;
  if (whole.architecture.has(listed_windows)) {
    std::vector<bool> slides(blocks.size());
    for (size_t block = 0; block < blocks.size(); ++block) slides[block] = blocks[block]->window > 0;
    whole.file.set_flags(whole.key("attention.sliding_window_pattern"), slides);
  } else if (whole.architecture.has(periodic_windows)) {
    const std::optional<int64_t> period =
        period_of(std::ssize(blocks), [&](int64_t block) { return blocks[block]->window == 0; });
    whole.require(period.has_value(), "irregular pattern of sliding windows");
    whole.file.set_count(whole.key("attention.sliding_window_pattern"), *period);
  } else {
    if (window < whole.model.max_positions)
      whole.deviations.insert(
          fmt::format("ignores this model's sliding window, so it agrees only within {} tokens", window));
    return;
  }
  whole.file.set_count(whole.key("attention.sliding_window"), window);
}

void set_rope_keys_of_blocks(Conversion& whole, const Blocks& blocks) {
  const RopeBlocks rule = whole.architecture.rope_blocks;
  const model::RopeSpec *full = nullptr, *sliding = nullptr;
  for (size_t block = 0; block < blocks.size(); ++block) {
    const model::AttentionSpec* const it = blocks[block];
    if (it == nullptr) continue;
    const bool rotates = rule == RopeBlocks::all || (rule == RopeBlocks::all_or_none && it->rope) ||
                         (rule == RopeBlocks::sliding && it->window > 0) ||
                         (rule == RopeBlocks::all_but_fourth && block % 4 != 3);
    whole.require(rotates == (it->rope != nullptr), "other choice of the blocks without RoPE than its usual one");
    if (rotates) (it->window > 0 ? sliding : full) = it->rope.get();
  }
  if (rule == RopeBlocks::all_or_none) whole.file.set_flag(whole.key("rope.scaling.finetuned"), full != nullptr);
  if (full != nullptr || sliding != nullptr) set_rope_keys(whole, full != nullptr ? *full : *sliding);
  if (sliding == nullptr) return;
  if (whole.architecture.has(plain_sliding_rope)) {
    whole.require(sliding->origin.scaling == model::RopeOrigin::Scaling::none,
                  "RoPE scaling in the blocks with a window");
    // OLMo's has one theta for all blocks, and Gemma's would apply YaRN to all.
    const bool is_olmo = whole.architecture.name == "olmo2";
    whole.require(full == nullptr || (is_olmo ? full->origin.theta == sliding->origin.theta
                                              : full->origin.scaling != model::RopeOrigin::Scaling::yarn),
                  is_olmo ? "other theta for the blocks with a window" : "YaRN");
    whole.file.set_real(whole.key("rope.freq_base_swa"), sliding->origin.theta);
  } else {
    whole.require(full == nullptr || *full == *sliding, "other RoPE for the blocks with a window");
  }
}

// A block takes those of the last block with keys of its own, or of the one before that if it has a window.
void set_shared_kv_keys(Conversion& whole, const Blocks& blocks) {
  const int64_t own = std::ranges::count(blocks, false, &model::AttentionSpec::reads_shared_kv);
  for (const model::AttentionSpec* reader : std::span(blocks).subspan(own)) {
    const int64_t writer = own - (reader->window > 0 ? 2 : 1);
    whole.require(writer >= 0 && blocks[writer]->shared_kv == reader->shared_kv,
                  "sharing of keys and values from these blocks");
  }
  whole.file.set_count(whole.key("attention.shared_kv_layers"), std::ssize(blocks) - own);
}

void set_head_sizes(Conversion& whole, std::string_view suffix, int64_t keys, int64_t values) {
  whole.file.set_count(whole.key(fmt::format("attention.key_length{}", suffix)), keys);
  whole.file.set_count(whole.key(fmt::format("attention.value_length{}", suffix)), values);
}

// llama.cpp attends to the latent vectors themselves, as one KV head.
void set_latent_keys(Conversion& whole, const model::LatentAttentionSpec& spec) {
  const size_t depth = whole.model.blocks.size();
  const bool is_taken_for_lite = depth == 26 || depth == 27 || (depth == 48 && whole.model.vocab_size == 128256);
  whole.require(spec.q_rank == 0 || !is_taken_for_lite, "latent queries at this depth");
  whole.file.set_count(whole.key("attention.head_count"), spec.heads);
  whole.file.set_count(whole.key("attention.head_count_kv"), 1);
  whole.file.set_count(whole.key("attention.q_lora_rank"), spec.q_rank);
  whole.file.set_count(whole.key("attention.kv_lora_rank"), spec.kv_rank);
  set_head_sizes(whole, "", spec.kv_rank + spec.rotary_dim, spec.kv_rank);
  set_head_sizes(whole, "_mla", spec.plain_dim + spec.rotary_dim, spec.value_dim);
  set_rope_keys(whole, *spec.rope);
}

// `all` is the projection's matrix or bias: the queries, their gates, the keys and the values.
void add_projections(const LayerConversion& layer, const model::AttentionSpec& spec, const Rows& all,
                     const std::string& kind, double query_scale) {
  const params::Heads& heads = spec.heads;
  const int64_t queries = heads.query * heads.dim, keys = heads.kv * heads.dim,
                first_key = (spec.has_output_gate ? 2 : 1) * queries;
  const auto rotated = [&](const Rows& rows) {
    return with_pairs_moved(layer.whole, rows, spec.rope.get(), heads.dim);
  };
  const Rows q = rotated(all.part(0, queries)).times(query_scale), k = rotated(all.part(first_key, keys)),
             v = all.part(first_key + keys, keys);
  if (spec.qkv_names.size() == 1) return layer.add("attn_qkv." + kind, joined({q, k, v}));
  if (spec.has_output_gate && spec.qkv_names.size() == 3) {
    layer.add("attn_q." + kind,
              joined({q, all.part(queries, queries)}).in_order(transposed_order(2, heads.query, heads.dim)));
  } else {
    layer.add("attn_q." + kind, q);
    if (spec.has_output_gate) layer.add("attn_gate." + kind, all.part(queries, queries));
  }
  if (!spec.reads_shared_kv) layer.add("attn_k." + kind, k);
  if (!spec.reads_shared_kv && !spec.values_are_keys) layer.add("attn_v." + kind, v);
}

}  // namespace

void set_attention_keys(Conversion& conversion) {
  const model::ModelSpec& model = conversion.model;
  if (const auto latent = model.layers<model::LatentAttentionSpec>(); !latent.empty())
    return set_latent_keys(conversion, *latent.front());
  const Blocks blocks = layer_of_each_block<model::AttentionSpec>(model);
  const model::AttentionSpec *const sliding = first_with(blocks, true), *const full = first_with(blocks, false);
  if (sliding == nullptr && full == nullptr) {
    conversion.require(conversion.architecture.name == "mamba2", "model without attention");
    conversion.file.set_count(conversion.key("attention.head_count"),
                              model.layers<model::Mamba2Spec>().front()->recurrence.heads);
    return conversion.file.set_count(conversion.key("attention.head_count_kv"), 0);
  }
  const model::AttentionSpec& usual = full != nullptr ? *full : *sliding;
  File& file = conversion.file;
  const bool is_periodic = conversion.architecture.has(periodic_attention);
  std::vector<int32_t> kv_heads(blocks.size());
  std::ranges::transform(blocks, kv_heads.begin(), [&](const auto* it) {
    return it != nullptr ? it->heads.kv : is_periodic ? usual.heads.kv : 0;
  });
  file.set_count(conversion.key("attention.head_count"), usual.heads.query);
  set_for_each_block(conversion, "attention.head_count_kv", kv_heads);
  set_head_sizes(conversion, "", usual.heads.dim, usual.heads.dim);
  if (is_periodic) {
    const std::optional<int64_t> period =
        period_of(std::ssize(blocks), [&](int64_t block) { return blocks[block] != nullptr; });
    conversion.require(period.has_value(), "irregular pattern of attention blocks");
    file.set_count(conversion.key("full_attention_interval"), *period);
  }
  if (conversion.architecture.has(listed_windows)) {
    const int64_t size = (sliding != nullptr ? *sliding : usual).heads.dim;
    set_head_sizes(conversion, "_swa", size, size);
    file.set_count(conversion.key("rope.dimension_count_swa"), size);
    set_shared_kv_keys(conversion, blocks);
  }
  conversion.require((usual.soft_cap > 0) == (conversion.architecture.name == "gemma2"),
                     "choice of a soft cap for the scores");
  if (usual.soft_cap > 0) file.set_real(conversion.key("attn_logit_softcapping"), usual.soft_cap);
  if (conversion.architecture.has(scale_keys)) file.set_real(conversion.key("attention.scale"), usual.scale);
  set_window_keys(conversion, blocks);
  set_rope_keys_of_blocks(conversion, blocks);
}

void convert(const LayerConversion& layer, const model::AttentionSpec& spec) {
  Conversion& whole = layer.whole;
  const Architecture& architecture = whole.architecture;
  whole.require(!spec.qkv_bias || architecture.has(qkv_bias), "bias on the queries, keys and values");
  whole.require(!spec.output_bias || architecture.has(output_bias), "bias on the output of attention");
  whole.require(!architecture.has(square_heads) || spec.heads.query * spec.heads.dim == whole.model.hidden_size,
                "`head_dim` but the hidden size over the heads");
  const double score_scale =
      architecture.has(scale_keys) ? 1 : spec.scale / architecture.score_scale(whole.model, spec.heads);
  std::vector<std::string> modules = spec.qkv_names;
  if (spec.reads_shared_kv || spec.values_are_keys) modules.resize(spec.reads_shared_kv ? 1 : 2);
  add_projections(layer, spec, layer.take_all(modules, "weight").times(layer.input_scale), "weight",
                  spec.q_norm ? 1 : score_scale);
  if (spec.qkv_bias)
    add_projections(layer, spec, layer.take_all(modules, "bias"), "bias", spec.q_norm ? 1 : score_scale);
  const auto norm = [&](const model::NormSpec& it) {
    return with_pairs_moved(whole, whole.take_norm(layer.prefix, it), spec.rope.get(), spec.heads.dim);
  };
  if (spec.q_norm) layer.add("attn_q_norm.weight", norm(*spec.q_norm).times(score_scale));
  if (spec.k_norm && !spec.reads_shared_kv) layer.add("attn_k_norm.weight", norm(*spec.k_norm));
  if (!spec.sinks_name.empty()) layer.add("attn_sinks.weight", layer.take(spec.sinks_name));
  LayerConversion scaled = layer;
  scaled.scale *= spec.output_scale;
  scaled.add_output("attn_output", spec.output_name, spec.output_bias);
}

void convert(const LayerConversion& layer, const model::LatentAttentionSpec& spec) {
  Conversion& whole = layer.whole;
  const auto take = [&](const char* module) { return layer.take(fmt::format("self_attn.{}.weight", module)); };
  const int64_t key_dim = spec.plain_dim + spec.rotary_dim;
  // llama.cpp's scale has the square of what it takes for YaRN's magnitude.
  const model::RopeOrigin& origin = spec.rope->origin;
  const double magnitude =
      spec.rope->magnitude *
      (origin.scaling == model::RopeOrigin::Scaling::linear ? 1 + 0.1 * std::log(origin.factor) : 1);
  const double score_scale = spec.scale * std::sqrt(key_dim) / (magnitude * magnitude);
  // The latent norms have an epsilon of their own. The model's acts like it on an input that is this much larger.
  const double latent_scale = std::sqrt(whole.model.final_norm.epsilon / model::LatentAttentionSpec::norm_epsilon);
  const Rows queries =
      with_pairs_moved(whole, take(spec.q_rank > 0 ? "q_b_proj" : "q_proj"), spec.rope.get(), key_dim, spec.plain_dim);
  layer.add(spec.q_rank > 0 ? "attn_q_b.weight" : "attn_q.weight", queries.times(score_scale));
  if (spec.q_rank > 0) {
    layer.add("attn_q_a.weight", take("q_a_proj").times(latent_scale));
    layer.add("attn_q_a_norm.weight", take("q_a_layernorm"));
  }
  const Rows down = take("kv_a_proj_with_mqa"), up = take("kv_b_proj");
  layer.add(
      "attn_kv_a_mqa.weight",
      joined({down.part(0, spec.kv_rank).times(latent_scale),
              with_pairs_moved(whole, down.part(spec.kv_rank, spec.rotary_dim), spec.rope.get(), spec.rotary_dim)}));
  layer.add("attn_kv_a_norm.weight", take("kv_a_layernorm"));
  std::vector<Rows> keys, values;
  for (int64_t first = 0; first < up.count; first += spec.plain_dim + spec.value_dim) {
    keys.push_back(
        {spec.kv_rank, spec.plain_dim, [head = up.part(first, spec.plain_dim)](int64_t start, int64_t count) {
           return head.whole().t().narrow(0, start, count);
         }});
    values.push_back(up.part(first + spec.plain_dim, spec.value_dim));
  }
  layer.add("attn_k_b.weight", joined(keys), {spec.heads, spec.kv_rank, spec.plain_dim});
  layer.add("attn_v_b.weight", joined(values), {spec.heads, spec.value_dim, spec.kv_rank});
  layer.add_output("attn_output", "self_attn.o_proj");
}

}  // namespace drover::checkpoint::gguf
