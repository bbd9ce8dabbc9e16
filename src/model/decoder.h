// The one decoder: an embedding, blocks and a head, built from a spec for one rank.
#pragma once

#include "data/micro_batch.h"
#include "model/head.h"
#include "model/image_inputs.h"
#include "model/scalar_head.h"
#include "model/unit.h"

namespace drover::model {

// The whole model's parameters, as its layers declare them.
params::ParameterTable declare_parameters(const ModelSpec& model);

// What a step's dropout masks depend on, besides the sample and the place in it.
struct DropoutSeed {
  uint64_t seed = 0;
  int64_t step = 0;
};

class Decoder {
 public:
  // `table` is this rank's. Keeps the references. Only a rank that runs a vision tower needs a `feed`.
  Decoder(const ModelSpec& spec, const params::ParameterTable& table, const ops::Operations& operations,
          const params::Weights& weights, const comm::Ranks& ranks, const ImageFeed& feed = {});

  // Puts this rank's tokens of `batch` on the device. `batch` must outlive the result. Without a seed, dropout is off.
  ForwardContext make_context(const data::MicroBatch& batch, const std::optional<DropoutSeed>& dropout,
                              DecodeCache* cache = nullptr) const;
  // The two halves of that which need no data, for a dry run.
  ForwardContext empty_context(DecodeCache* cache = nullptr) const {
    const comm::Ranks& ranks = cache != nullptr ? generating_ranks_ : ranks_;
    return {.ops = operations_,
            .weights = weights_,
            .ranks = ranks,
            .splits_residual = ranks.sequence_parallel,
            .qat = qat_,
            .cache = cache};
  }
  void start_named_tensors(const ForwardContext& context) const;

  // Null without a vision tower.
  const ImageInputsMaker* images() const { return images_ ? &*images_ : nullptr; }

  // For the contexts from now on. Until it is called, the decoder computes as after the last step.
  void set_step(int64_t step) { qat_ = spec_.qat.in_step(step); }

  const ModelSpec& spec() const { return spec_; }
  const params::ParameterTable& table() const { return table_; }
  const ops::Operations& operations() const { return operations_; }
  const comm::Ranks& ranks() const { return ranks_; }
  const Capabilities& capabilities() const { return capabilities_; }
  // Context-parallel ranks cut through documents.
  bool shares_prefixes() const { return capabilities_.shared_prefixes && ranks_.context.size() == 1; }

  // One before the head, numbered as in the table. It is built when it is first asked for.
  const Unit& unit(int64_t index) const;
  // A model has one of these two.
  const Head& head() const { return head_.value(); }
  const ScalarHead& scalar_head() const { return scalar_head_.value(); }
  bool has_scalar_head() const { return scalar_head_.has_value(); }

  const std::vector<NamedTensorSpec>& named_tensors() const { return named_tensors_; }
  // Room for one of them, or for its gradient.
  at::Tensor empty(const ForwardContext& context, const NamedTensorSpec& tensor) const;

  // A copy of `values` on the model's device.
  template <typename Value>
  at::Tensor upload(const std::vector<Value>& values) const {
    return ops::upload(values, weights_.compute_options().device());
  }

 private:
  SharedPrefixes shared_prefixes_of(const data::MicroBatch& batch) const;

  const ModelSpec& spec_;
  const params::ParameterTable& table_;
  const ops::Operations& operations_;
  const params::Weights& weights_;
  const comm::Ranks& ranks_;
  comm::Ranks generating_ranks_;
  Scope scope_;
  Capabilities capabilities_;
  std::vector<NamedTensorSpec> named_tensors_;
  Qat qat_;
  std::optional<ImageInputsMaker> images_;
  mutable std::vector<std::unique_ptr<Unit>> units_;
  std::optional<Head> head_;
  std::optional<ScalarHead> scalar_head_;
};

}  // namespace drover::model
