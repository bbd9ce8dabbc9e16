// The keys that lay a run out on ranks.
#include <fmt/format.h>

#include <utility>

#include "config/fields.h"
#include "config/sharding.h"

namespace drover::config {
namespace {

Table rule_keys(PartitionRule& rule) {
  return {
      {"match", text(rule.match), "A regular expression for a tensor's whole name."},
      {"placement", choice(rule.placement, {"shard", "replicate"}), "Its placement among the `dp_shard_size` ranks."},
  };
}

Field rule_list(std::vector<PartitionRule>& rules) {
  const auto read = [&](const Value& value, Findings& findings) {
    for (const Value& entry : read_as_list(value, findings)) {
      PartitionRule& rule = rules.emplace_back(entry.place);
      if (read_mapping(rule_keys(rule), read_as_mapping(entry, findings), findings).size() == 2) continue;
      findings.refuse(entry.place, "a partition rule needs `match` and `placement`",
                      "Write `- {match: REGEX, placement: replicate}`");
    }
  };
  const auto write = [&] {
    Value list{Value::Kind::list};
    for (PartitionRule& rule : rules) list.items.push_back(write_mapping(rule_keys(rule)));
    return list;
  };
  return {"list of rules", read, write};
}

Field sharding_field(const char* type, Draft& c, Sharding (*read)(const Value&, Findings&)) {
  return {type, [&c, read](const Value& value, Findings& findings) {
            const bool is_off = parse_truth(value.text) == false || value.text == "[]" || value.text == "{}";
            if (!is_off) c.sharding.push_back(read(value, findings));
          }};
}

Field stage_field(std::optional<int64_t>& stage) {
  return choice_by_index({"0", "1", "2", "3"}, {}, [&](size_t index) { stage = index; }, nullptr);
}

}  // namespace

Table layout_keys(Draft& c) {
  Field stage = stage_field(c.zero_stage);
  stage.write = whole(c.zero_stage, 0).write;
  return {
      {"dp_replicate_size", whole(c.dp_replicate_size, 1),
       "The number of data-parallel replicas, each with a full copy of the model. Unset: the remaining ranks."},
      {"dp_shard_size", unset_by(-1, whole(c.dp_shard_size, 1)),
       "The number of data-parallel ranks that one copy is sharded over. Unset: the remaining ranks, if sharding is "
       "requested or needed."},
      {"tensor_parallel_size", whole(c.tensor_parallel_size, 1),
       "Ranks that split the attention heads, the MLP's intermediate size and the vocabulary."},
      {"context_parallel_size sequence_parallel_degree", whole(c.context_parallel_size, 1),
       "Ranks that split the tokens of a micro-batch."},
      {"pipeline_parallel_size", whole(c.pipeline_parallel_size, 1), "Ranks that split the blocks."},
      {"virtual_pipeline_size", whole(c.virtual_pipeline_size, 1),
       "The pipeline stages of each rank. Above 1, the interleaved schedule idles less and sends more. Unset: 1, "
       "unless "
       "the whole layout is chosen."},
      {"sequence_parallel", toggle(c.sequence_parallel),
       "Tensor-parallel ranks split the tokens between layers, which saves memory. `auto`: with bf16 and fp16."},
      {"reduce_dtype", choice(c.reduce_dtype, {"fp32", "bf16"}),
       "The type in which GPUs send what they sum: gradients, and tensor-parallel results. bf16 halves that traffic."},
      {"expert_parallel_size", whole(c.expert_parallel_size, 1),
       "Ranks that split the experts. They are among the data-parallel ranks, and must divide them."},
      {"zero_stage", stage,
       "What is sharded: nothing, optimizer state, gradients too, or weights too. Unset: 3 with `dp_shard_size`."},
      {"shard_within_hosts", truth(c.shard_within_hosts),
       "Hybrid sharding: an unset `dp_shard_size` stays within a host, and hosts replicate."},
      {"fsdp_config", sharding_field("mapping", c, read_fsdp_config),
       "Axolotl's FSDP settings. They set `zero_stage`, hybrid sharding, offloading and gradient checkpointing."},
      {"fsdp", sharding_field("list of text", c, read_fsdp), "Axolotl's older list of FSDP options."},
      {"deepspeed", sharding_field("file or mapping", c, read_deepspeed),
       "Its ZeRO stage, offloading, `bf16` and `fp16` are applied. Axolotl's stock file names work without the file."},
      {"partition_rules", rule_list(c.partition_rules),
       "Each is `{match: REGEX, placement: shard or replicate}` over whole tensor names. The first that matches wins."},
      {"ddp_timeout", timeout(c.ddp_timeout),
       "The job fails if a rank is unresponsive for this long, or if a GPU collective takes this long."},
  };
}

void resolve_layout(Draft& c, Findings& findings) {
  std::optional<int64_t> asked_stage;
  for (const Sharding& sharding : c.sharding) {
    const auto contradict = [&](std::string_view key) {
      findings.refuse(c.place_of(sharding.key),
                      fmt::format("`{}` contradicts `{}` at {}", sharding.key, key, c.place_of(key).str()),
                      "Remove one of them");
    };
    const auto turn_on = [&](bool asked, const char* key, Toggle& setting) {
      if (asked && setting == Toggle::off) contradict(key);
      if (asked) setting = Toggle::on;
    };
    turn_on(sharding.offloads_optimizer, "offload_optimizer", c.offload_optimizer);
    turn_on(sharding.offloads_params, "offload_params", c.offload_params);
    // Axolotl's configs turn the one off in order to use the other.
    if (sharding.recomputes && std::exchange(c.gradient_checkpointing, Toggle::on) == Toggle::off) {
      findings.note(c.place_of("gradient_checkpointing"),
                    fmt::format("gradient checkpointing stays on, since `{}` asks for it", sharding.key));
    }
    turn_on(sharding.uses_bf16 == true, "bf16", c.bf16);
    if (sharding.uses_bf16 == false && std::exchange(c.bf16, Toggle::off) == Toggle::on) contradict("bf16");
    if (sharding.uses_fp16 && !std::exchange(c.fp16, true) && c.is_set("fp16")) contradict("fp16");
    if (!sharding.offload_dir.empty()) {
      if (c.offload_dir.value_or(sharding.offload_dir) != sharding.offload_dir) contradict("offload_dir");
      c.offload_dir = sharding.offload_dir;
    }
    c.shard_within_hosts = c.shard_within_hosts || sharding.within_hosts;
    if (!sharding.stage) continue;
    if (c.zero_stage && c.zero_stage != sharding.stage) contradict("zero_stage");
    if (asked_stage && asked_stage != sharding.stage) contradict(c.sharding.front().key);
    asked_stage = sharding.stage;
  }
  if (!c.zero_stage && (!c.sharding.empty() || c.shard_within_hosts)) c.zero_stage = asked_stage.value_or(3);
  if (c.zero_stage == 0 && c.dp_shard_size > 1) {
    findings.refuse(c.place_of("dp_shard_size"), "`dp_shard_size` is above 1, and ZeRO stage 0 shards nothing",
                    "Use `dp_replicate_size`, or a higher stage");
  }
}

}  // namespace drover::config
