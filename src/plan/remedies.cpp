// Tries changes to a config that does not fit, so that every one that is suggested is known to work.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "params/trainable.h"
#include "plan/fit.h"
#include "plan/layouts.h"

namespace drover::plan {
namespace {

// Changes the workload and returns the setting that does so, or nothing if it does not apply.
using Change = std::function<std::string(Workload&)>;

Change leave_open(const char* key, config::Toggle config::Config::* setting) {
  return [=](Workload& work) {
    if (work.config.*setting == config::Toggle::automatic) return std::string();
    work.config.*setting = config::Toggle::automatic;
    return fmt::format("`{}: auto`", key);
  };
}

std::string open_micro_batch(Workload& work) {
  if (work.config.micro_batch_is_open || work.config.micro_batch_size == 1) return "";
  work.config.micro_batch_is_open = true;
  return fmt::format("`micro_batch_size: auto` with `global_batch_size: {}`", work.config.global_batch_size);
}

std::string shard_fully(Workload& work, const backend::Machine& machine) {
  config::Config& config = work.config;
  const int64_t data_ranks = machine.ranks / config.tensor_parallel_size.value_or(1) /
                             config.context_parallel_size.value_or(1) / config.pipeline_parallel_size.value_or(1);
  const comm::Mesh leanest = most_sharded_layout(work, machine);
  if (data_ranks == 1 || (leanest.size.shard == data_ranks && leanest.shards_weights())) return "";
  config.dp_replicate_size = 1;
  config.dp_shard_size = data_ranks;
  config.zero_stage = 3;
  return fmt::format("`dp_shard_size: {}` with `dp_replicate_size: 1` and `zero_stage: 3`", data_ranks);
}

std::string add_adapter(Workload& work) {
  config::Config& config = work.config;
  const bool is_whole = work.table.count_elements(true) == work.table.count_elements(false);
  if (!work.trains() || config.adapter != config::AdapterKind::none || config.reinit_weights || !is_whole) return "";
  config.adapter = config::AdapterKind::lora;
  params::apply_lora(params::lora_settings_from(config, work.table), work.table);
  work.rules = params::match_partition_rules(config.partition_rules, work.table);
  return "`adapter: lora`";
}

std::string quantise_base(Workload& work) {
  config::Config& config = work.config;
  if (config.adapter == config::AdapterKind::none || config.load_in_4bit || config.load_in_8bit ||
      !work.auxiliary_models.empty())
    return "";
  config.load_in_4bit = true;
  params::quantise_frozen_linears(config, true, work.table);
  return "`load_in_4bit: true`";
}

// To the longest power of two that fits with every sequence full.
std::string shorten_sequences(Workload& work, const backend::Machine& machine) {
  constexpr int64_t shortest = 64;
  BatchOptions options = batch_options(work.config, machine, work.model.vocab_size);
  options.images = work.main_shapes().at(1).images;
  const int64_t longest = work.main_shapes().at(1).tokens;
  Workload shorter = work;
  std::string setting;
  for (int64_t length = shortest; length < longest; length *= 2) {
    for (BatchShapes* shapes : {&shorter.training, &shorter.evaluation}) {
      if (!shapes->empty()) *shapes = full_sequence_shapes(length, options);
    }
    shorter.longest_prompt = length;
    if (shorter.answering) shorter.answering->longest_prompt = length;
    if (!can_fit(shorter, machine)) break;
    work.longest_prompt = length;
    work.answering = shorter.answering;
    work.training = shorter.training;
    work.evaluation = shorter.evaluation;
    setting = fmt::format("`sequence_len: {}`", length);
  }
  return setting;
}

// Those that keep the run's numbers come first.
std::vector<Change> changes_for(const backend::Machine& machine) {
  const auto use_bf16 = [&machine](Workload& work) {
    if (machine.precision(work.config) != backend::Precision::fp32) return "";
    work.config.bf16 = config::Toggle::on;
    return "`bf16: true`";
  };
  const auto fuse = [](Workload& work) {
    return std::exchange(work.config.fused_kernels, true) ? "" : "`fused_kernels: true`";
  };
  return {leave_open("gradient_checkpointing", &config::Config::gradient_checkpointing),
          open_micro_batch,
          fuse,
          [&machine](Workload& work) { return shard_fully(work, machine); },
          leave_open("offload_optimizer", &config::Config::offload_optimizer),
          leave_open("activation_offloading", &config::Config::activation_offloading),
          leave_open("offload_params", &config::Config::offload_params),
          use_bf16,
          add_adapter,
          quantise_base,
          [&machine](Workload& work) { return shorten_sequences(work, machine); }};
}

// The settings of `changes`, if together they make the run fit.
std::optional<std::string> try_together(Workload work, const backend::Machine& machine,
                                        const std::vector<Change>& changes) {
  std::vector<std::string> settings;
  for (const Change& change : changes) {
    if (std::string setting = change(work); !setting.empty()) settings.push_back(std::move(setting));
  }
  if (settings.empty() || !can_fit(work, machine)) return std::nullopt;
  return fmt::format("{}", fmt::join(settings, " and "));
}

}  // namespace

std::vector<std::string> settings_that_fit(const Workload& work, const backend::Machine& machine) {
  std::vector<Change> changes = changes_for(machine);
  std::vector<std::string> remedies;
  for (const Change& change : changes) {
    if (const auto settings = try_together(work, machine, {change})) remedies.push_back(*settings);
  }
  if (!remedies.empty()) return remedies;

  // No change is enough alone: take all, and give up those that are not needed, the most drastic first.
  std::optional<std::string> settings = try_together(work, machine, changes);
  if (!settings) return {};
  for (int64_t index = std::ssize(changes) - 1; index >= 0; --index) {
    std::vector<Change> fewer = changes;
    fewer.erase(fewer.begin() + index);
    if (auto enough = try_together(work, machine, fewer)) {
      settings = std::move(enough);
      changes = std::move(fewer);
    }
  }
  return {*settings};
}

}  // namespace drover::plan
