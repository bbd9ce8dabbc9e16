#include "config/sharding.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/files.h"
#include "config/fields.h"
#include "config/yaml_reader.h"

namespace drover::config {
namespace {

// Returns whether `name` is one of FSDP's.
bool set_strategy(const std::string& name, Sharding& sharding) {
  const std::map<std::string, int64_t> stages = {{"full_shard", 3},         {"shard_grad_op", 2},
                                                 {"no_shard", 0},           {"hybrid_shard", 3},
                                                 {"hybrid_shard_zero2", 2}, {"_hybrid_shard_zero2", 2}};
  if (!stages.contains(name)) return false;
  sharding.stage = stages.at(name);
  sharding.within_hosts = name.find("hybrid") != std::string::npos;
  return true;
}

Field strategy_field(Sharding& sharding) {
  return {"text", [&](const Value& value, Findings&) {
            const Sharding before = sharding;
            if (const std::optional<bool> reshards = parse_truth(value.text)) {
              sharding.stage = *reshards ? 3 : 2;
            } else if (!set_strategy(lower_case(value.text), sharding)) {
              throw InputError(value.place, fmt::format("{} cannot be {}", shown(value.key), shown(value.text)),
                               "Write FULL_SHARD, SHARD_GRAD_OP, HYBRID_SHARD or NO_SHARD");
            }
            if (before.stage && before.stage != sharding.stage) {
              throw InputError(value.place, "`sharding_strategy` contradicts `reshard_after_forward`",
                               "Remove one of them");
            }
          }};
}

std::optional<Sharding> stock_deepspeed(const std::string& file_name) {
  const std::map<std::string, Sharding> stock = {
      {"zero1.json", {.stage = 1}},
      {"zero1_torch_compile.json", {.stage = 1}},
      {"zero2.json", {.stage = 2, .offloads_optimizer = true}},
      {"zero2_torch_compile.json", {.stage = 2, .offloads_optimizer = true}},
      {"zero3.json", {.stage = 3}},
      {"zero3_bf16.json", {.stage = 3, .uses_bf16 = true}},
      {"zero3_bf16_cpuoffload_all.json",
       {.stage = 3, .offloads_optimizer = true, .offloads_params = true, .uses_bf16 = true}},
      {"zero3_bf16_cpuoffload_params.json", {.stage = 3, .offloads_params = true, .uses_bf16 = true}},
  };
  return stock.contains(file_name) ? std::optional(stock.at(file_name)) : std::nullopt;
}

std::string member_text(const Value& mapping, std::string_view name) {
  const auto found = std::ranges::find(mapping.items, name, &Value::key);
  return found == mapping.items.end() ? "" : lower_case(found->text);
}

void read_zero_optimization(const Value& zero, Sharding& sharding, std::vector<std::string>& tuning,
                            Findings& findings) {
  for (const Value& member : read_as_mapping(zero, findings).items) {
    const std::string device = member_text(member, "device");
    const bool offloads = (!device.empty() && device != "none") || parse_truth(member.text) == true;
    const auto path = std::ranges::find(member.items, "nvme_path", &Value::key);
    if (device == "nvme" && path != member.items.end()) sharding.offload_dir = path->text;
    if (member.key == "stage") {
      const std::optional<double> stage = parse_number(member.text);
      if (!stage || std::ranges::count(std::array{0, 1, 2, 3}, *stage) == 0) {
        throw InputError(member.place, "`stage` is not a stage of ZeRO", "Write 0, 1, 2 or 3");
      }
      sharding.stage = static_cast<int64_t>(*stage);
    } else if (member.key == "offload_optimizer" || member.key == "cpu_offload") {
      sharding.offloads_optimizer = offloads;
    } else if (member.key == "offload_param") {
      sharding.offloads_params = offloads;
    } else {
      tuning.push_back(member.key);
    }
  }
}

// Whether it leaves all to the trainer's own keys.
bool defers(const Value& value) {
  if (value.is_collection()) return std::ranges::all_of(value.items, defers);
  return value.text.empty() || value.text == "auto" || (value.key == "type" && lower_case(value.text) == "adamw");
}

Sharding read_deepspeed_settings(const Value& settings, const Place& place, Findings& findings) {
  const std::map<std::string, const char*> own_keys = {{"optimizer", "optimizer"},
                                                       {"scheduler", "lr_scheduler"},
                                                       {"gradient_clipping", "max_grad_norm"},
                                                       {"gradient_accumulation_steps", "gradient_accumulation_steps"},
                                                       {"train_batch_size", "global_batch_size"},
                                                       {"train_micro_batch_size_per_gpu", "micro_batch_size"}};
  Sharding sharding{.stage = 0};
  std::vector<std::string> tuning;
  for (const Value& member : read_as_mapping(settings, findings).items) {
    const bool is_enabled = parse_truth(member_text(member, "enabled")) == true;
    if (member.key == "zero_optimization") {
      read_zero_optimization(member, sharding, tuning, findings);
    } else if (member.key == "bf16") {
      sharding.uses_bf16 = parse_truth(member_text(member, "enabled"));
    } else if (member.key == "fp16") {
      sharding.uses_fp16 = is_enabled;
    } else if (!own_keys.contains(member.key)) {
      tuning.push_back(member.key);
    } else if (!defers(member)) {
      findings.refuse(member.place, fmt::format("DeepSpeed's {} is not applied", shown(member.key)),
                      fmt::format("Remove it or write \"auto\", and set `{}` in the config", own_keys.at(member.key)));
    }
  }
  if (!tuning.empty()) {
    findings.note(place, fmt::format("these only tune DeepSpeed, and have no effect: `{}`", fmt::join(tuning, "`, `")));
  }
  return sharding;
}

}  // namespace

Sharding read_fsdp(const Value& value, Findings& findings) {
  Sharding sharding{.key = "fsdp"};
  for (const Value& item : read_as_list(value, findings)) {
    for (const std::string& word : split(lower_case(read_text(item)))) {
      if (word == "offload") {
        sharding.offloads_optimizer = sharding.offloads_params = true;
      } else if (!set_strategy(word, sharding) && word != "auto_wrap" && parse_truth(word) != true) {
        throw InputError(item.place, fmt::format("{} is not an option of `fsdp`", shown(word)),
                         "Write `full_shard`, `shard_grad_op`, `hybrid_shard`, `no_shard`, `offload` or `auto_wrap`");
      }
    }
  }
  return sharding;
}

Sharding read_fsdp_config(const Value& value, Findings& findings) {
  Sharding sharding{.key = "fsdp_config"};
  Value mapping = read_as_mapping(value, findings);
  for (Value& member : mapping.items) {
    if (member.key.starts_with("fsdp_")) member.key.erase(0, std::string_view("fsdp_").size());
  }
  const Table keys = {
      {"offload_params", truth(sharding.offloads_params)},
      {"activation_checkpointing", truth(sharding.recomputes)},
      {"sharding_strategy", strategy_field(sharding)},
      {"reshard_after_forward", strategy_field(sharding)},
      noted("version auto_wrap_policy transformer_layer_cls_to_wrap min_num_params cpu_ram_efficient_loading "
            "sync_module_states use_orig_params limit_all_gathers backward_prefetch forward_prefetch state_dict_type "
            "final_state_dict_type cpu_offload_pin_memory",
            "it tunes PyTorch's FSDP, which Drover does not use"),
      refused("mixed_precision_policy", "Remove it, and set `bf16`"),
  };
  read_mapping(keys, mapping, findings);
  sharding.offloads_optimizer = sharding.offloads_params;
  return sharding;
}

Sharding read_deepspeed(const Value& written, Findings& findings) {
  const Value value = expanded(written, findings);
  std::optional<Sharding> sharding;
  const fs::path path = with_home_expanded(value.text);
  if (std::error_code missing; value.is_collection()) {
    sharding = read_deepspeed_settings(value, value.place, findings);
  } else if (fs::exists(path, missing)) {
    Value settings = read_yaml_file(path, findings);
    settings.key = "deepspeed";
    sharding = read_deepspeed_settings(settings, {path.string()}, findings);
  } else {
    sharding = stock_deepspeed(path.filename());
  }
  if (!sharding) {
    throw InputError(value.place, fmt::format("the DeepSpeed file {} does not exist", shown(value.text)),
                     "Check the path, or set `zero_stage` in its place");
  }
  sharding->key = "deepspeed";
  return *sharding;
}

}  // namespace drover::config
