// What layers share while one micro-batch goes through the model, forward and backward.
#pragma once

#include <any>
#include <memory>
#include <span>

#include "backend/ops/operations.h"
#include "backend/ops/upload.h"
#include "base/random.h"
#include "comm/ranks.h"
#include "data/images/image.h"
#include "model/layers/named_tensors.h"
#include "model/layers/qat.h"
#include "params/weights.h"

namespace drover::model {

class DecodeCache;
struct ImageInputs;

// A place in the model where dropout applies. Its name picks its masks.
struct DropoutSite {
  DropoutSite(const std::string& name, float chance)
      : probability(chance), id(static_cast<uint32_t>(RandomStream(0, name).bits(0))) {}

  float probability;
  uint32_t id;
  // Where a tensor-parallel rank's part starts.
  uint32_t first_head = 0;
  uint32_t first_column = 0;
};

// Documents that share a prompt compute it once, so the hidden states have those tokens once. A layer that mixes tokens
// expands them to each document.
struct SharedPrefixes {
  std::vector<int64_t> rows;  // For each token of the micro-batch, its row in the hidden states.
  at::Tensor expand;          // The same on the device.
  at::Tensor distinct;        // int64: for each row of the hidden states, the first token that it stands for.

  bool are_used() const { return expand.defined(); }
};

struct ForwardContext {
  const ops::Operations& ops;
  const params::Weights& weights;
  const comm::Ranks& ranks;

  // Of the whole micro-batch, on the host. A packed sequence has several documents, which do not see each other.
  std::span<const int32_t> document_starts;  // With the end of the last.
  std::span<const int32_t> sequence_ends;
  std::span<const int32_t> all_positions;  // Empty in a dry run.

  Range tokens;                  // This context-parallel rank's, or with shared prefixes the distinct ones.
  bool splits_residual = false;  // With sequence parallelism: each tensor-parallel rank has some of those tokens.
  at::Tensor ids;                // int64 [tokens]
  at::Tensor positions;          // int64 [tokens]
  at::Tensor dropout_keys;       // int32 [tokens]; undefined turns dropout off.
  at::Tensor all_dropout_keys;   // The same for the whole micro-batch.
  SharedPrefixes prefixes;
  // These four are empty without images.
  at::Tensor grid_positions;               // int64 [tokens, 3]: time, row and column, where RoPE has those axes.
  std::span<const Range> image_spans;      // The tokens of each tile in the whole micro-batch.
  std::span<const data::PatchGrid> tiles;  // Only in a vision tower, whose documents they are.
  std::shared_ptr<const ImageInputs> images;
  Qat qat;
  DecodeCache* cache = nullptr;  // Only in generation.
  bool is_recompute = false;
  std::shared_ptr<NamedTensors> named = std::make_shared<NamedTensors>();
  std::shared_ptr<std::map<const void*, std::any>> memos = std::make_shared<std::map<const void*, std::any>>();

  // What several layers need, such as RoPE's cos and sin. It is made once for each `key` and micro-batch.
  template <typename Make>
  const auto& memo(const void* key, const Make& make) const {
    std::any& kept = (*memos)[key];
    if (!kept.has_value()) kept = make();
    return std::any_cast<const std::invoke_result_t<Make>&>(kept);
  }

  template <typename Value>
  at::Tensor upload(const std::vector<Value>& values) const {
    return ops::upload(values, weights.compute_options().device());
  }

  // The same for `count` values that a dry run need not make.
  template <typename Make>
  at::Tensor upload(int64_t count, const Make& make) const {
    if (!weights.compute_options().device().is_meta()) return upload(make());
    return upload(std::invoke_result_t<Make>()).new_empty({count});
  }

  // A matrix of the compute type with a row for each row of `like`.
  at::Tensor empty(const at::Tensor& like, int64_t columns) const {
    return like.new_empty({like.size(0), columns}, weights.compute_options());
  }

  // The sum of the tensor-parallel ranks' `part`, which it may overwrite. With several ranks, it is in the type that
  // they sum.
  at::Tensor all_reduced(const at::Tensor& part) const;

  // Their tensors, which have one shape, stacked along a new first dimension.
  at::Tensor of_tensor_ranks(const at::Tensor& own) const;

  // The rows of this rank's tokens, from those of the whole micro-batch.
  at::Tensor own_tokens(const at::Tensor& all) const {
    return prefixes.are_used() ? ops.gather_rows(all, prefixes.distinct) : all.narrow(0, tokens.first, tokens.count);
  }

  // Between all of this rank's tokens, which layers see, and its rows of the residual stream.
  Range residual_rows() const {
    return splits_residual ? even_split(tokens.count, ranks.tensor.size(), ranks.tensor.rank())
                           : Range{0, tokens.count};
  }
  at::Tensor all_gathered_rows(const at::Tensor& own) const;
  at::Tensor own_rows(const at::Tensor& all) const;
  at::Tensor reduced_to_own_rows(const at::Tensor& part) const;

  // A copy of `x`, unless the factor is 1.
  at::Tensor times(const at::Tensor& x, double factor) const {
    if (factor == 1) return x;
    at::Tensor copy = x.clone();
    ops.scale(copy, factor);
    return copy;
  }

  // What a backward pass starts from, for a gradient of the loss.
  at::Tensor scaled(const at::Tensor& gradient) const { return times(gradient, weights.gradient_scale()); }

  ops::Dropout dropout(const DropoutSite& site) const {
    return dropout_keys.defined()
               ? ops::Dropout{site.probability, site.id, dropout_keys, site.first_head, site.first_column}
               : ops::Dropout{};
  }

  // For this rank's rows of the residual stream.
  ops::Dropout residual_dropout(const DropoutSite& site) const;
};

}  // namespace drover::model
