// The keys of QAT, LISA, EAFT, NEFTune and LoftQ, and the rules between them and the rest.
#include <fmt/format.h>

#include "config/fields.h"
#include "config/resolve.h"

namespace drover::config {
namespace {

Table qat_keys(Draft& c) {
  QatConfig& qat = c.qat;
  Field group_size = whole(c.qat_group_size, 1);
  group_size.write = [&qat, write = whole(qat.group_size, 1).write] {
    return qat.weight_dtype == QatFormat::int4 ? write() : Value{};
  };
  return {
      {"weight_dtype",
       choice(qat.weight_dtype, {"none", "int4", "int8", "nvfp4", "mxfp4"}, {"*", "Use `int4`, `nvfp4` or `mxfp4`"}),
       "The format that the weights of linear layers and the LM head are fake-quantised to: `int4`, `nvfp4` or "
       "`mxfp4`. Required."},
      {"activation_dtype",
       choice(qat.activation_dtype, {"none", "int4", "int8", "nvfp4", "mxfp4"},
              {"*", "Use `int8`, `nvfp4` or `mxfp4`"}),
       "The format that the inputs of those layers are fake-quantised to: `int8`, `nvfp4` or `mxfp4`."},
      {"group_size", group_size,
       "How many consecutive weights share a scale. Unset: 32, but NVFP4 always has 16 and MXFP4 32."},
      {"fake_quant_after_n_steps", whole(qat.fake_quant_after_n_steps, 0),
       "Steps to train before fake quantisation starts."},
      refused("quantize_embedding", "Remove it: the embedding is not fake-quantised"),
  };
}

Table peft_keys(Draft& c) {
  const Field bits = choice_by_index(
      {"0", "4"}, {"*", "Write 4"}, [&c](size_t index) { c.loftq = index == 1; }, [&c] { return c.loftq ? 1U : 0U; });
  const Table loftq = {
      {"loftq_bits", bits,
       "With 4, the adapted layers are quantised to NF4, and the adapter is initialised from the quantisation error."},
      {"loftq_iter", one_of({"1"}, {"*", "Remove it"}), "The number of LoftQ iterations."},
  };
  Field settings = unset_by_false(nested_mapping(loftq));
  settings.read = [&c, read = settings.read](const Value& value, Findings& findings) {
    c.loftq = true;
    read(value, findings);
  };
  return {{"loftq_config", settings, "LoftQ's settings. `loftq_bits` is 4 unless it is set to 0."}};
}

void resolve_qat(Draft& c, Findings& findings) {
  QatConfig& qat = c.qat;
  const Place place = c.place_of("qat");
  if (!qat.is_on() || qat.weight_dtype == QatFormat::int8) {
    return findings.refuse(place, "`qat.weight_dtype` is unset or `int8`, which is not supported",
                           "Use `int4`, `nvfp4` or `mxfp4`");
  }
  if (qat.activation_dtype == QatFormat::int4)
    findings.refuse(place, "`qat.activation_dtype: int4` is not supported", "Use `int8`, `nvfp4` or `mxfp4`");
  qat.group_size = c.qat_group_size.value_or(qat.group_size);
  if (const int64_t group = qat.group_of(qat.weight_dtype); c.qat_group_size.value_or(group) != group) {
    findings.refuse(place, fmt::format("`qat.group_size` is {}, and this format has {}", *c.qat_group_size, group),
                    "Remove it");
  }
  refuse_with_adapter(c, "qat", "Use full fine-tuning", findings);
  if (c.fp8) refuse_both(c, "qat", "fp8", "Keep one of them", findings);
  if (c.tensor_parallel_size > 1)
    refuse_both(c, "qat", "tensor_parallel_size", "Shard with `dp_shard_size`: a scale needs a whole row", findings);
}

void check_lisa(const Config& c, Findings& findings) {
  if (!c.lisa_n_layers || !c.lisa_step_interval) {
    return findings.refuse(c.place_of(c.lisa_n_layers ? "lisa_n_layers" : "lisa_step_interval"),
                           "LISA needs both `lisa_n_layers` and `lisa_step_interval`", "Set both, or neither");
  }
  refuse_with_adapter(c, "lisa_n_layers", "Use full fine-tuning", findings);
  if (c.optimizer == OptimizerKind::muon) refuse_both(c, "lisa_n_layers", "optimizer", "Use `adamw`", findings);
  if (!c.unfrozen_parameters.empty())
    refuse_both(c, "lisa_n_layers", "unfrozen_parameters", "Keep one way to choose what is trained", findings);
}

}  // namespace

Table technique_keys(Draft& c) {
  const Condition with_eaft = used_by("`use_eaft`", [&] { return c.use_eaft; });
  return {
      {"qat", unset_by_false(written_if(nested_mapping(qat_keys(c)), [&] { return c.qat.is_on(); })),
       "Quantisation-aware training: compute with fake-quantised values, and update the full-precision weights."},
      {"lisa_n_layers", unset_by_false(unset_by(0, whole(c.lisa_n_layers, 1))),
       "LISA: how many randomly chosen blocks are trained at a time."},
      {"lisa_step_interval", unset_by_false(unset_by(0, whole(c.lisa_step_interval, 1))),
       "Steps between LISA's choices of blocks."},
      {"use_eaft", written_if(truth(c.use_eaft), [&] { return c.use_eaft; }),
       "EAFT: multiply each token's loss by the entropy of the model's top-k predictions at that position."},
      {"eaft_alpha", unset_by_false(number(c.eaft_alpha, not_negative)), "The exponent of EAFT's entropy.", with_eaft},
      {"eaft_k", unset_by_false(whole(c.eaft_k, 2)), "The k of EAFT's top-k entropy, up to 1024.", with_eaft},
      {"neftune_noise_alpha",
       unset_by_false(
           written_if(number(c.neftune_noise_alpha, not_negative), [&] { return c.neftune_noise_alpha > 0; })),
       "NEFTune: in training, add uniform noise to the embeddings, up to this over sqrt(sample length x hidden size)."},
      {"peft", unset_by_false(written_if(nested_mapping(peft_keys(c)), [&] { return c.loftq; })),
       "How a new adapter is initialised.",
       used_by("`adapter: lora`", [&] { return c.adapter != AdapterKind::none || c.lora_model_dir; })},
  };
}

void resolve_techniques(Draft& c, Findings& findings) {
  if (c.is_set("qat")) resolve_qat(c, findings);
  if (c.lisa_n_layers || c.lisa_step_interval) check_lisa(c, findings);
  if (c.loftq && c.has_rewards())
    refuse_both(c, "peft", "rl", "Remove it: the policy would not start as its reference", findings);
  constexpr int64_t most_eaft_tokens = 1024;  // Their copies stay within the plan's allowance for gaps.
  if (c.use_eaft && c.eaft_k > most_eaft_tokens)
    findings.refuse(c.place_of("eaft_k"), fmt::format("`eaft_k` is above {}", most_eaft_tokens), "Lower it");
}

}  // namespace drover::config
