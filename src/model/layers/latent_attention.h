// DeepSeek's multi-head latent attention. Keys and values come from a narrow latent vector, and all heads share the
// part of a key that rotates.
#pragma once

#include "model/layers/layer.h"
#include "model/layers/rope.h"

namespace drover::model {

struct LatentAttentionSpec {
  static constexpr float norm_epsilon = 1e-6F;  // Of the latent vectors, whatever the model's.

  int64_t heads = 0;
  int64_t q_rank = 0;  // 0 if the queries have one matrix, and no latent vector.
  int64_t kv_rank = 0;
  int64_t plain_dim = 0;  // A query or key is so many features, and then `rotary_dim`.
  int64_t rotary_dim = 0;
  int64_t value_dim = 0;
  float scale = 1;
  float dropout = 0;
  bool bias = false;  // On the latent vectors and the output.
  std::shared_ptr<const RopeSpec> rope;

  std::unique_ptr<Layer> build(const Scope& scope) const;
  Capabilities capabilities() const { return {.shared_prefixes = true, .context_parallel = true}; }
  bool operator==(const LatentAttentionSpec&) const = default;
};

}  // namespace drover::model
