// The kinds of device that Drover trains on, and the sizes of work that suit each.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace drover::backend {

enum class DeviceKind { cpu, cuda, rocm };

inline const char* name_of(DeviceKind device) { return std::array{"cpu", "cuda", "rocm"}[static_cast<size_t>(device)]; }

struct DeviceTraits {
  int64_t fewest_tokens = 512;  // In a micro-batch. With fewer, recomputing activations is the cheaper way to fit.
  int64_t most_tokens = 8192;   // More would cost memory and gain no speed.
  int64_t rollout_batch_size = 64;
  int64_t logit_chunk = 512;
  // A frozen vision tower takes one image at a time, so that its features do not depend on the batch, to the bit.
  bool encodes_images_apart = true;

  // The most tokens whose logits the head holds at once. Each chunk reads the head's matrix three times.
  int64_t head_chunk(int64_t vocab_size) const { return vocab_size > 65536 ? logit_chunk / 2 : logit_chunk; }
};

inline DeviceTraits traits_of(DeviceKind device) {
  if (device == DeviceKind::cpu) return {};
  return {.fewest_tokens = 2048,
          .most_tokens = 16384,
          .rollout_batch_size = 256,
          .logit_chunk = 4096,
          .encodes_images_apart = false};
}

}  // namespace drover::backend
