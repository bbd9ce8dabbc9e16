// The settings of the device: which one, its number formats, and its memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace drover::config {

enum class Toggle { automatic, on, off };

enum class DeviceChoice { automatic, cpu, cuda, rocm };

struct DeviceConfig {
  DeviceChoice device = DeviceChoice::automatic;
  Toggle bf16 = Toggle::automatic;  // Loading leaves it off with fp16.
  bool fp16 = false;
  bool fp8 = false;
  Toggle tf32 = Toggle::off;
  std::optional<int64_t> threads;
  bool fused_kernels = true;
  bool load_in_4bit = false;  // `adapter: qlora` is `lora` with this.
  bool load_in_8bit = false;

  // Memory
  std::optional<int64_t> memory_limit;  // Bytes.
  Toggle gradient_checkpointing = Toggle::automatic;
  Toggle activation_offloading = Toggle::automatic;
  Toggle offload_optimizer = Toggle::automatic;
  Toggle offload_params = Toggle::automatic;
  std::optional<std::string> offload_dir;
};

}  // namespace drover::config
