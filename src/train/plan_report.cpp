#include "train/plan_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/device/gpu.h"
#include "base/free_memory.h"
#include "base/json.h"
#include "base/log.h"
#include "base/words.h"
#include "plan/layouts.h"
#include "train/cadence.h"
#include "train/step/loaded_model.h"

namespace drover::train {
namespace {

const char* precision(const RunPlan& plan) { return backend::name_of(plan.machine.precision(plan.work.config)); }

std::string counted(int64_t count, const char* noun) {
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

std::string describe_choices(const RunPlan& plan) {
  const config::Config& config = plan.work.config;
  const plan::Choices& choices = plan.fit.choices;
  const auto mark = [](bool is_open) { return is_open ? " (chosen)" : ""; };
  std::vector<std::string> parts = {
      fmt::format("micro_batch_size {}{}", choices.micro_batch_size, mark(config.micro_batch_is_open))};
  if (plan.work.trains()) {
    const int64_t of_tower = plan.work.table.trains_tower() ? plan.work.table.embedding_unit() - 1 : 0;
    parts.push_back(fmt::format("gradient_checkpointing recomputes {} {}{}", choices.recomputed_blocks,
                                choices.mesh.size.pipeline > 1
                                    ? "blocks of each stage, at most"
                                    : fmt::format("of {} blocks", std::ssize(plan.work.model.blocks) + of_tower),
                                mark(config.gradient_checkpointing == config::Toggle::automatic)));
  }
  if (config.has_rollouts()) {
    parts.push_back(fmt::format("rollout_batch_size {}{}", choices.rollout_batch_size,
                                mark(config.trl.rollout_batch_size != choices.rollout_batch_size)));
  }
  if (plan.work.answering) parts.push_back(fmt::format("{} answers at a time", choices.answer_batch_size));
  const auto add = [&](bool is_used, const char* key, config::Toggle setting) {
    if (is_used) parts.push_back(fmt::format("{}{}", key, mark(setting == config::Toggle::automatic)));
  };
  add(choices.merges_lora, "merge_lora", config.trl.merge_lora);
  add(choices.offload_optimizer, "offload_optimizer", config.offload_optimizer);
  add(choices.offload_activations, "activation_offloading", config.activation_offloading);
  add(choices.offload_params, "offload_params", config.offload_params);
  if (!choices.offloads()) parts.emplace_back("no offload");
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::string largest_first(const plan::Breakdown& breakdown) {
  auto items = breakdown.items();
  std::ranges::stable_sort(items, std::greater(), [](const auto& item) { return item.second; });
  std::vector<std::string> parts;
  for (const auto& [name, bytes] : items) {
    if (bytes > 0) parts.push_back(fmt::format("{} {}", name, format_bytes(bytes)));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string describe_limits(const RunPlan& plan) {
  const backend::Machine& machine = plan.machine;
  std::vector<std::string> limits;
  if (machine.rank_memory) {
    limits.push_back(fmt::format("{} {}", format_bytes(*machine.rank_memory),
                                 plan.work.config.memory_limit ? "allowed by `memory_limit`" : "free on the GPU"));
  }
  if (machine.host_memory)
    limits.push_back(fmt::format("{} {}", format_bytes(*machine.host_memory), plan.memory_source));
  return limits.empty() ? "no limit given" : fmt::format("{}", fmt::join(limits, "; "));
}

std::string describe_layout(const RunPlan& plan) {
  const backend::Machine& machine = plan.machine;
  const std::string device = fmt::format("{}, {}", backend::name_of(machine.device), precision(plan));
  if (machine.ranks == 1) return "1 rank; " + device;
  const std::string& reason = plan.fit.layout_reason;
  return fmt::format("{} on {}; {}{}; {}", counted(machine.ranks, "rank"), counted(machine.hosts, "host"),
                     plan::describe_mesh(plan.fit.choices.mesh),
                     reason.empty() ? "" : fmt::format(" (chosen: {})", reason), device);
}

std::optional<std::string> describe_idle_ranks(const RunPlan& plan) {
  const int64_t idle = plan.work.trains() ? plan::idle_ranks(plan.fit.choices.mesh, plan.work.config) : 0;
  if (idle == 0) return std::nullopt;
  return fmt::format(
      "{} would have no sequence to train on. Raise `global_batch_size`, or use fewer data-parallel ranks",
      counted(idle, "rank"));
}

std::string describe_estimate(const StepEstimate& estimate) {
  const double tera = estimate.flops / 1e12;
  const std::string flops =
      (tera < 1000 ? fmt::format("{:.3g}", tera) : format_count(std::llround(std::min(tera, 1e18)))) +
      " TFLOP per step";
  if (!estimate.seconds) return flops + "; name the GPU with --gpu to estimate its time";
  return fmt::format("{}; an estimated {:.3g} s, if {}", flops, *estimate.seconds, estimate.assumption);
}

int64_t shared_elements(const params::ParameterTable& table) {
  int64_t count = 0;
  for (const params::Parameter& parameter : table.parameters()) count += parameter.is_shared ? parameter.size() : 0;
  return count;
}

int64_t trained_elements(const plan::PlannedModel& auxiliary) {
  return auxiliary.is_trained ? auxiliary.table.count_elements(true) : 0;
}

std::string describe_auxiliary_model(const plan::PlannedModel& auxiliary, const plan::Workload& work) {
  std::string text =
      fmt::format("{}: {}, {} parameters, {} of them trained", auxiliary.name, auxiliary.model.family,
                  format_count(auxiliary.table.count_elements(false)), format_count(trained_elements(auxiliary)));
  if (!auxiliary.weight_owner) return text;
  return fmt::format("{} and {} shared with the {}", text, format_count(shared_elements(auxiliary.table)),
                     *auxiliary.weight_owner == 0 ? "policy" : work.auxiliary_models[*auxiliary.weight_owner - 1].name);
}

std::string describe_rule(const config::PartitionRule& rule, const std::vector<std::string>& names) {
  constexpr size_t most_named = 3;
  return fmt::format("`{}` {} {}: {}{}", rule.match,
                     rule.placement == config::PartitionRule::Placement::shard ? "shards" : "replicates",
                     counted(std::ssize(names), "tensor"),
                     fmt::join(std::span(names).first(std::min(most_named, names.size())), ", "),
                     names.size() > most_named ? ", ..." : "");
}

void note_idle_settings(const RunPlan& plan) {
  const config::Config& config = plan.work.config;
  const comm::Mesh& mesh = plan.fit.choices.mesh;
  if (config.virtual_pipeline_size > 1 && mesh.size.pipeline == 1)
    log_note("`virtual_pipeline_size` has no effect without a pipeline");
  if (config.sequence_parallel == config::Toggle::on && mesh.size.tensor == 1)
    log_note("`sequence_parallel` has no effect without tensor parallelism");
  if (config.reduces_in_bf16() && (mesh.ranks() == 1 || plan.machine.device == backend::DeviceKind::cpu))
    log_note("`reduce_dtype` has an effect only on several GPUs");
  if (mesh.size.shard > 1) return;
  if (config.zero_stage > 0) log_note("nothing is sharded, since `dp_shard_size` is 1 in this layout");
  if (!config.partition_rules.empty()) log_note("`partition_rules` has no effect, since nothing is sharded");
}

std::string describe_disk(const RunPlan& plan) {
  const DiskPlan& disk = plan.disk;
  std::string text = fmt::format("export {}; {} of {}", format_bytes(disk.export_bytes),
                                 counted(disk.checkpoints + disk.optional_checkpoints, "checkpoint"),
                                 format_bytes(disk.checkpoint_bytes));
  if (disk.optional_checkpoints > 0) text += " if there is room";
  if (plan.fit.memory.disk_bytes > 0) text += "; offload " + format_bytes(plan.fit.memory.disk_bytes);
  return text + (disk.free_bytes ? "" : "; free space is not checked");
}

std::string memory_table(const RunPlan& plan) {
  const plan::MemoryPlan& memory = plan.fit.memory;
  std::vector<std::pair<const char*, plan::Breakdown>> columns = {{"Each rank", memory.device}};
  if (plan.fit.choices.offloads()) columns.emplace_back("Offloaded", memory.offloaded);
  if (memory.host.total() != memory.device.total()) columns.emplace_back("Each host", memory.host);
  std::string text;
  const auto add_line = [&](std::string_view label, const auto& cell) {
    text += fmt::format("{:<14}", label);
    for (const auto& column : columns) text += fmt::format("{:>12}", cell(column));
    text += '\n';
  };
  add_line("Peak memory", [](const auto& column) { return column.first; });
  for (size_t item = 0; item < memory.device.items().size(); ++item) {
    add_line(fmt::format("  {}", memory.device.items()[item].first),
             [&](const auto& column) { return format_bytes(column.second.items()[item].second); });
  }
  add_line("  total", [](const auto& column) { return format_bytes(column.second.total()); });
  return text;
}

Json to_json(const plan::Breakdown& breakdown) {
  Json json;
  for (const auto& [name, bytes] : breakdown.items()) json[name] = bytes;
  return json;
}

Json to_json(std::optional<int64_t> limit) { return limit ? Json(*limit) : Json(); }

std::string at_least(int64_t bytes) {
  const bool large = bytes > (int64_t{16} << 30);
  const int64_t unit = int64_t{1} << (large ? 30 : 20);
  return fmt::format("{}{}", divide_rounding_up(bytes, unit), large ? "GiB" : "MiB");
}

std::string memory_refusal(const RunPlan& plan) {
  const backend::Machine& machine = plan.machine;
  const plan::MemoryPlan& memory = plan.fit.memory;
  std::vector<std::string> remedies = plan::settings_that_fit(plan.work, machine);
  std::string problem;
  if (plan.fit.shortage == plan::Shortage::offload_disk) {
    problem =
        fmt::format("The run fits in memory ({}) only by offloading {} to {}, which has {} to spare.\nOffloaded: {}.",
                    describe_limits(plan), format_bytes(memory.disk_bytes), offload_folder(plan.work.config).string(),
                    format_bytes(*machine.offload_disk), largest_first(memory.offloaded));
    remedies.push_back(fmt::format("`offload_dir` on a disk with {} free", at_least(memory.disk_bytes)));
  } else {
    const bool of_rank = plan.fit.shortage == plan::Shortage::rank_memory;
    const plan::Breakdown& needs = of_rank ? memory.device : memory.host;
    problem =
        fmt::format("The run does not fit in memory: {} needs {}, with {}.\nThat is with {}.\nLargest items: {}.",
                    machine.ranks == 1 ? "it"
                    : of_rank          ? "each rank"
                                       : "each host",
                    format_bytes(needs.total()), describe_limits(plan), describe_choices(plan), largest_first(needs));
    backend::Machine larger = machine;
    (of_rank ? larger.rank_memory : larger.host_memory) = needs.total();
    if (plan::can_fit(plan.work, larger)) {
      const char* more = !of_rank                        ? "{} of memory on each host"
                         : plan.work.config.memory_limit ? "`memory_limit: {}`"
                                                         : "{} free on each GPU";
      remedies.push_back(fmt::format(fmt::runtime(more), at_least(needs.total())));
    }
  }
  if (remedies.empty()) return problem + "\nNo setting makes it fit. Use a smaller model, or more memory and disk.";
  return fmt::format("{}\nIt would fit with any of these:\n  {}", problem, fmt::join(remedies, "\n  "));
}

std::string disk_refusal(const RunPlan& plan) {
  const DiskPlan& disk = plan.disk;
  const int64_t room = (*disk.free_bytes - disk.export_bytes) / disk.checkpoint_bytes;
  std::vector<std::string> remedies;
  const config::Config& config = plan.work.config;
  const bool keeps_best = keeps_best_checkpoint(config);
  if (room >= (keeps_best ? 3 : 2)) remedies.push_back(fmt::format("`save_total_limit: {}`", room - 1));
  if (*disk.free_bytes >= disk.export_bytes && !config.training_time && !keeps_best && !config.save_first_step) {
    remedies.emplace_back("`save_strategy: no`");
  }
  remedies.push_back(fmt::format("`output_dir` on a disk with {} free", at_least(disk.required())));
  return fmt::format(
      "The run does not fit on disk: it writes {} to {}, which has {} free.\nThat is {} of {}, and an export of {}.\n"
      "There would be room with any of these:\n  {}",
      format_bytes(disk.required()), config.output_dir, format_bytes(*disk.free_bytes),
      counted(disk.checkpoints, "checkpoint"), format_bytes(disk.checkpoint_bytes), format_bytes(disk.export_bytes),
      fmt::join(remedies, "\n  "));
}

}  // namespace

std::string plan_as_text(const RunPlan& plan) {
  const plan::Workload& work = plan.work;
  std::string text;
  const auto add_line = [&](const char* label, const std::string& value) {
    text += fmt::format("{:<9}{}\n", label, value);
  };
  add_line("Model",
           fmt::format("{}, {} parameters, {} of them trained", work.model.family,
                       format_count(work.table.count_elements(false)), format_count(work.table.count_elements(true))));
  for (const plan::PlannedModel& auxiliary : work.auxiliary_models)
    add_line("With", describe_auxiliary_model(auxiliary, work));
  add_line("Layout", describe_layout(plan));
  for (size_t index = 0; index < work.rules.names.size(); ++index) {
    add_line("Rule", describe_rule(work.config.partition_rules[index], work.rules.names[index]));
  }
  add_line("Steps", fmt::format("{}, batch size {}; at most {} per micro-batch", counted(plan.steps, "step"),
                                format_count(work.config.global_batch_size),
                                counted(work.main_shapes().at(plan.fit.choices.micro_batch_size).tokens, "token")));
  add_line("Choices", describe_choices(plan));
  if (const auto idle = describe_idle_ranks(plan)) add_line("Idle", *idle);
  if (plan.estimate) add_line("Time", describe_estimate(*plan.estimate));
  text += "\n" + memory_table(plan) + "\n";
  if (plan.machine.device == backend::DeviceKind::cpu) {
    add_line("Program", format_bytes(plan.fit.memory.program_bytes) + " of the workspace is the program and its data");
  } else {
    add_line("Allowed", format_bytes(plan.fit.memory.allowed_bytes) +
                            " of the workspace is an allowance for the GPU's context, collectives and allocator");
    add_line("Caution", "no GPU has run Drover yet, so run `drover doctor` before a long job");
  }
  add_line("Limit", describe_limits(plan));
  add_line("Disk", describe_disk(plan));
  const bool on_cpu = plan.machine.device == backend::DeviceKind::cpu;
  if (!plan.fits() || plan.machine.rank_memory || (on_cpu && plan.machine.host_memory))
    add_line("Fits", plan.fits() ? "yes" : "no");
  return text;
}

std::string plan_as_json(const RunPlan& plan) {
  const plan::Choices& choices = plan.fit.choices;
  const plan::MemoryPlan& memory = plan.fit.memory;
  const backend::Machine& machine = plan.machine;
  Json layout = {{"device", backend::name_of(machine.device)},
                 {"precision", precision(plan)},
                 {"nproc", machine.ranks_per_host},
                 {"nnodes", machine.hosts},
                 {"dp_replicate_size", choices.mesh.size.replicate},
                 {"dp_shard_size", choices.mesh.size.shard},
                 {"tensor_parallel_size", choices.mesh.size.tensor},
                 {"context_parallel_size", choices.mesh.size.context},
                 {"pipeline_parallel_size", choices.mesh.size.pipeline},
                 {"virtual_pipeline_size", choices.mesh.virtual_stages},
                 {"sequence_parallel", choices.mesh.sequence_parallel},
                 {"expert_parallel_size", choices.mesh.expert},
                 {"zero_stage", choices.mesh.size.shard > 1 ? choices.mesh.zero_stage : 0},
                 {"global_batch_size", plan.work.config.global_batch_size},
                 {"micro_batch_size", choices.micro_batch_size},
                 {"gradient_accumulation_steps", choices.micro_batches(plan.work.config.global_batch_size)},
                 {"recomputed_blocks", choices.recomputed_blocks},
                 {"activation_offloading", choices.offload_activations},
                 {"offload_optimizer", choices.offload_optimizer},
                 {"offload_params", choices.offload_params}};
  if (plan.work.config.has_rollouts()) {
    layout["rollout_batch_size"] = choices.rollout_batch_size;
    layout["merge_lora"] = choices.merges_lora;
  }
  Json auxiliary_models = Json::array();
  for (const plan::PlannedModel& auxiliary : plan.work.auxiliary_models) {
    auxiliary_models.push_back({{"name", auxiliary.name},
                                {"parameters", auxiliary.table.count_elements(false)},
                                {"trainable_parameters", trained_elements(auxiliary)},
                                {"shared_parameters", shared_elements(auxiliary.table)}});
  }
  Json rules = Json::array();
  for (size_t index = 0; index < plan.work.rules.names.size(); ++index) {
    rules.push_back(
        {{"match", plan.work.config.partition_rules[index].match}, {"tensors", plan.work.rules.names[index]}});
  }
  Json json = {{"fits", plan.fits()},
               {"layout", layout},
               {"partition_rules", rules},
               {"steps", plan.steps},
               {"parameters", plan.work.table.count_elements(false)},
               {"trainable_parameters", plan.work.table.count_elements(true)},
               {"other_models", auxiliary_models},
               {"peak_memory_bytes", memory.device.total()},
               {"breakdown", to_json(memory.device)},
               {"tensor_bytes", memory.tensor_bytes},
               {"offloaded", to_json(memory.offloaded)},
               {"allowance_bytes", memory.allowed_bytes},
               {"host_memory_bytes", memory.host.total()},
               {"host_breakdown", to_json(memory.host)},
               {"memory_limit_bytes", to_json(machine.rank_memory)},
               {"host_memory_limit_bytes", to_json(machine.host_memory)},
               {"disk_bytes", plan.disk.total() + memory.disk_bytes},
               {"checkpoint_bytes", plan.disk.checkpoint_bytes},
               {"export_bytes", plan.disk.export_bytes}};
  if (const std::optional<StepEstimate>& estimate = plan.estimate) {
    json["flops_per_step"] = estimate->flops;
    json["estimated_seconds"] = estimate->seconds ? Json(*estimate->seconds) : Json();
    json["estimate_assumes"] = estimate->seconds ? Json(estimate->assumption) : Json();
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

void log_plan(const RunPlan& plan) {
  const plan::MemoryPlan& memory = plan.fit.memory;
  if (plan.machine.ranks > 1) log_info("Layout: " + describe_layout(plan));
  note_idle_settings(plan);
  if (const auto idle = describe_idle_ranks(plan)) log_note(*idle);
  log_info("Plan: " + describe_choices(plan));
  log_info(fmt::format("Memory: {} ({}), of {}", format_bytes(memory.device.total()), largest_first(memory.device),
                       describe_limits(plan)));
  if (plan.fit.choices.offloads()) {
    const bool on_cpu = plan.machine.device == backend::DeviceKind::cpu;
    log_info(fmt::format("Offloaded to {}: {}", on_cpu ? offload_folder(plan.work.config).string() : "host memory",
                         largest_first(memory.offloaded)));
    if (!on_cpu && plan.work.config.offload_dir) log_note("`offload_dir` has no effect on a GPU");
    if (on_cpu && plan.machine.offload_dir_is_memory)
      log_warning("that folder is in memory. Set `offload_dir` to one on a disk.");
  }
  if (const std::optional<FreeMemory> free = free_memory(plan.machine.ranks_per_host);
      free && free->bytes < memory.host.total()) {
    log_warning(fmt::format("only {} is {}, so the system may kill the run. Lower or remove `memory_limit`.",
                            format_bytes(free->bytes), free->source));
  }
  const DiskPlan& disk = plan.disk;
  if (disk.checkpoints == 0 && disk.free_bytes && *disk.free_bytes - memory.disk_bytes < disk.checkpoint_bytes) {
    log_warning(fmt::format("{} has no room for a checkpoint of {}, so a run that is stopped will be lost",
                            plan.work.config.output_dir, format_bytes(disk.checkpoint_bytes)));
  }
}

void explain_gpu_exhaustion(const RunPlan& plan, const std::function<void()>& work) {
  try {
    work();
  } catch (const c10::OutOfMemoryError&) {
    const plan::MemoryPlan& memory = plan.fit.memory;
    const backend::GpuMemory used = backend::gpu_runtime()->memory();
    throw RunError(fmt::format(
        "The GPU ran out of memory, though the plan fitted.\n{}Planned: {} of tensors, and an allowance of {}.\nUsed: "
        "{} of "
        "tensors at most, {} with the allocator's gaps, and {} by the context and other programs, of {}.\nEnd other "
        "programs on the GPU, or set `memory_limit` below {}.",
        memory_table(plan), format_bytes(memory.tensor_bytes), format_bytes(memory.allowed_bytes),
        format_bytes(used.peak_tensors), format_bytes(used.peak_reserved),
        format_bytes(used.total - used.free - used.reserved), format_bytes(used.total),
        format_bytes(memory.device.total())));
  }
}

std::string refusal_of(const RunPlan& plan) {
  std::vector<std::string> refusals;
  if (!plan.fit.fits()) refusals.push_back(memory_refusal(plan));
  if (!plan.disk.fits()) refusals.push_back(disk_refusal(plan));
  return fmt::format("{}", fmt::join(refusals, "\n"));
}

void require_fit(const RunPlan& plan) {
  if (!plan.fits()) throw NoRoomError(refusal_of(plan));
}

}  // namespace drover::train
