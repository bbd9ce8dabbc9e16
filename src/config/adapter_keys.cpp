// The keys of LoRA and its variants, and the rules between them and the rest.
#include "config/fields.h"
#include "config/keys.h"
#include "config/resolve.h"
#include "config/yaml_reader.h"

namespace drover::config {
namespace {

Field lora_targets(Config& config) {
  LoraTargets& targets = config.lora_target_modules;
  const Field list = text_list(targets.suffixes);
  const Field pattern = text(targets.pattern);
  const auto read = [list, pattern](const Value& value, Findings& findings) {
    (expanded(value, findings).kind == Value::Kind::list ? list : pattern).read(value, findings);
  };
  return {"list of text, or text", read,
          [&targets, list, pattern] { return (targets.pattern ? pattern : list).write(); }};
}

Field adapter_choice(Draft& c) {
  const auto set = [&c](size_t index) {
    c.adapter = index == 0 ? AdapterKind::none : AdapterKind::lora;
    c.asks_for_qlora = index == 2;
  };
  return choice_by_index({"none false", "lora", "qlora"},
                         {"*", "Use `lora` or `qlora`, or remove the key to train all weights"}, set,
                         [&c] { return static_cast<size_t>(c.adapter); });
}

Table bitsandbytes_keys() {
  return {
      {"bnb_4bit_quant_type", one_of({"nf4"}, {"*", "Use `nf4`"}), "The 4-bit data type of `load_in_4bit`."},
      {"bnb_4bit_use_double_quant", one_of({"true"}, {"*", "Remove it"}),
       "Double quantisation: the scales are quantised too."},
      noted("bnb_4bit_compute_dtype", "`bf16` sets the compute type"),
      noted("bnb_4bit_quant_storage", "quantised weights are sharded as they are"),
      refused("llm_int8_*", "Remove it: only weights are quantised, and all frozen linear layers of the blocks"),
  };
}

// It has one value, so `is_set` tells all.
Field untying(const Draft& c) {
  Field field =
      one_of({"false"}, {"*", "Remove it, and name both matrices in `lora_modules_to_save`: they then stay tied"});
  field.write = [&c] { return c.is_set("peft_ensure_weight_tying") ? Value{Value::Kind::plain, "false"} : Value{}; };
  return field;
}

}  // namespace

Table adapter_keys(Draft& c) {
  const Condition with_lora{"`adapter: lora`", [&] { return c.adapter != AdapterKind::none || c.lora_model_dir; },
                            true};
  const Condition with_adapter{with_lora.needs, with_lora.holds};
  return {
      {"adapter", adapter_choice(c), "`none` is full fine-tuning. `qlora` is `lora` with `load_in_4bit`."},
      {"load_in_4bit", truth(c.load_in_4bit), "Keep the frozen linear layers in NF4, with double quantisation.",
       with_adapter},
      {"load_in_8bit", truth(c.load_in_8bit), "Keep the frozen linear layers in 8 bits, with a scale for each row.",
       with_adapter},
      {"bnb_config_kwargs", read_only(nested_mapping(bitsandbytes_keys())),
       "bitsandbytes options. Only values that match what Drover does are accepted."},
      {"lora_r", whole(c.lora_r, 1), "The adapter's rank. Unset: 8.", with_lora},
      {"lora_alpha", number(c.lora_alpha, positive),
       "The adapter's output is scaled by `lora_alpha` / `lora_r`. Unset: 8.", with_lora},
      {"lora_dropout", number(c.lora_dropout, zero_to_below_one), "Dropout on the adapter's input. Unset: 0.",
       with_lora},
      {"lora_target_modules", lora_targets(c),
       "The layers to adapt. A list matches the ends of their names, a single string is a regular expression, and "
       "`all-linear` sets `lora_target_linear`. Unset: the query and value layers, as in PEFT.",
       with_lora},
      {"lora_target_linear", truth(c.lora_target_linear), "Adapt every linear layer except the LM head.", with_lora},
      {"lora_target_parameters", text_list(c.lora_target_parameters),
       "Stacks of experts' matrices to adapt, by the ends of their names, such as `experts.gate_up_proj`.", with_lora},
      {"peft_use_rslora", truth(c.peft_use_rslora),
       "Scale the adapter by `lora_alpha` / sqrt(`lora_r`), as rsLoRA does.", with_lora},
      {"peft_use_dora", written_if(truth(c.peft_use_dora), [&] { return c.peft_use_dora; }),
       "DoRA: also train the length of each row of an adapted matrix.", with_lora},
      {"lora_rank_pattern", mapping_to(c.lora_rank_pattern, [](int64_t& rank) { return whole(rank, 1); }),
       "Other ranks for some layers, by a regular expression for the end of their names. The first match wins.",
       with_lora},
      {"lora_alpha_pattern", mapping_to(c.lora_alpha_pattern, [](double& alpha) { return number(alpha, positive); }),
       "The same for `lora_alpha`.", with_lora},
      {"peft_trainable_token_indices",
       one_or_by_name(c.peft_trainable_token_indices, [](std::vector<int64_t>& ids) { return whole_list(ids, 0); }),
       "Token ids whose rows of the embedding are trained, and of an LM head that is tied to it. A mapping gives them "
       "for `embed_tokens` and `lm_head` by name.",
       with_lora},
      {"loraplus_lr_ratio", number(c.loraplus_lr_ratio, positive),
       "LoRA+: the learning rate of the B matrices and of vectors, as a multiple of `learning_rate`.", with_lora},
      {"loraplus_lr_embedding", number(c.loraplus_lr_embedding, not_negative),
       "LoRA+: the peak learning rate of LoRA on the token embedding, unless `embedding_lr` is set.",
       used_by("`loraplus_lr_ratio`", [&] { return c.loraplus_lr_ratio.has_value(); })},
      {"lora_modules_to_save", text_list(c.lora_modules_to_save), "Layers trained in full and saved with the adapter.",
       with_lora},
      {"peft_ensure_weight_tying", untying(c),
       "`false` unties an embedding and an LM head that are both in `lora_modules_to_save`, as Axolotl does. Unset: "
       "they stay tied.",
       with_lora},
      {"lora_model_dir", text(c.lora_model_dir),
       "An adapter to start from. It implies `adapter: lora`, and supplies the `lora_` keys that are unset."},
  };
}

void resolve_adapter(Config& c, Findings& findings) {
  LoraTargets& targets = c.lora_target_modules;
  if (targets.pattern == "all-linear" || std::erase(targets.suffixes, "all-linear") > 0) {
    targets.pattern.reset();
    c.lora_target_linear = true;
    if (!c.is_set("lora_target_linear")) c.places["lora_target_linear"] = c.place_of("lora_target_modules");
  }
  if (c.lora_model_dir) {
    if (c.adapter == AdapterKind::none && c.is_set("adapter"))
      note_overridden(c, "adapter", "lora_model_dir", findings);
    c.adapter = AdapterKind::lora;
  }
  if (c.adapter == AdapterKind::none) return c.reset<LoraConfig>();
  if (c.loraplus_lr_ratio && c.optimizer == OptimizerKind::muon)
    refuse_both(c, "loraplus_lr_ratio", "optimizer", "Use `adamw`", findings);
  if (c.reinit_weights)
    refuse_with_adapter(c, "reinit_weights", "Remove one: an adapter needs trained weights beneath it", findings);
}

}  // namespace drover::config
