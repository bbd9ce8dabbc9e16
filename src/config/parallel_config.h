// The settings of how a run is divided among ranks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "config/device_config.h"

namespace drover::config {

struct PartitionRule {
  Place place;
  std::string match;
  enum class Placement { shard, replicate } placement = Placement::shard;
};

// `fsdp_config` and `deepspeed` are resolved into these and the memory keys.
struct ParallelConfig {
  std::optional<int64_t> dp_replicate_size;
  std::optional<int64_t> dp_shard_size;
  std::optional<int64_t> tensor_parallel_size;
  std::optional<int64_t> context_parallel_size;
  std::optional<int64_t> pipeline_parallel_size;
  std::optional<int64_t> expert_parallel_size;
  std::optional<int64_t> virtual_pipeline_size;
  Toggle sequence_parallel = Toggle::automatic;
  enum class ReduceType { fp32, bf16 } reduce_dtype = ReduceType::fp32;
  std::optional<int64_t> zero_stage;
  bool shard_within_hosts = false;
  std::vector<PartitionRule> partition_rules;
  std::optional<double> ddp_timeout = 1800;  // Seconds; always set.

  bool reduces_in_bf16() const { return reduce_dtype == ReduceType::bf16; }
};

}  // namespace drover::config
