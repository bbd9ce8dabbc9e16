// Attention between its projections, for any layer that has made queries, keys and values. It deals with shared
// prefixes, the KV cache and context parallelism.
#pragma once

#include "model/layers/context_parallel.h"
#include "model/layers/scope.h"

namespace drover::model {

// Which later tokens a query sees.
enum class LooksAhead { never, within_image, within_image_beyond_window, always };

class AttentionCore {
 public:
  struct Options {
    int64_t head_dim = 0;
    float scale = 1;
    int64_t window = 0;
    float soft_cap = 0;
    float dropout = 0;
    std::string sinks_name;           // Empty without sinks.
    const void* cache_key = nullptr;  // Layers with the same one share a KV cache. Null for one of its own.
    LooksAhead looks_ahead = LooksAhead::never;
  };

  // `heads` has an element for each query head.
  AttentionCore(const Scope& scope, const Options& options, const params::Dimension& heads);

  // `kv` has the keys and then the values.
  Attended forward(const ForwardContext& context, const at::Tensor& q, const at::Tensor& kv) const;
  void backward(const ForwardContext& context, const at::Tensor& q, const at::Tensor& kv, const Attended& attended,
                const at::Tensor& out_grad, const at::Tensor& q_grad, const at::Tensor& kv_grad) const;

 private:
  ops::Attention operands(const ForwardContext& context, const at::Tensor& q, const at::Tensor& kv) const;

  Options options_;
  DropoutSite dropout_;
  std::optional<params::ParameterId> sinks_;
};

}  // namespace drover::model
