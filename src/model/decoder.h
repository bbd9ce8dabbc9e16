// The one decoder: an embedding, blocks and a head, built from a description.
#pragma once

#include "data/micro_batch.h"
#include "layers/head.h"
#include "layers/scalar_head.h"
#include "model/units.h"
#include "ops/upload.h"

namespace drover {

// What a step's dropout masks depend on, besides the sample and the place in it.
struct DropoutSeed {
  uint64_t seed = 0;
  int64_t step = 0;
};

class Decoder {
 public:
  // Keeps references to all but `share`.
  Decoder(const ModelShare& share, const ops::Operations& operations, const Store& store, const Ranks& ranks);

  // Puts this rank's tokens of a micro-batch on the device. Without a seed, dropout is off.
  Pass begin_pass(const MicroBatch& batch, const std::optional<DropoutSeed>& dropout) const;

  // For the passes that begin from now on.
  void start_rounding(const QatConfig& qat) { qat_ = qat; }

  // The units before the head, numbered as in the parameter table.
  const std::vector<std::unique_ptr<Unit>>& units() const { return units_; }
  // A model has one of these two.
  const Head& head() const { return head_.value(); }
  const ScalarHead& scalar_head() const { return scalar_head_.value(); }
  bool has_scalar_head() const { return scalar_head_.has_value(); }
  const Ranks& ranks() const { return ranks_; }
  // Room for this rank's part of a micro-batch's residual stream.
  at::Tensor empty_stream(const Pass& pass) const {
    return pass.ids.new_empty({pass.tokens.count, width_}, at::kFloat);
  }

  // The position at which all of a document's rotary angles change, so that its cached keys go stale. 0 for never.
  int64_t angles_change_at() const { return rotary_ ? rotary_->long_from : 0; }

  // A copy of `values` on the model's device.
  template <typename Value>
  at::Tensor upload(const std::vector<Value>& values) const {
    return drover::upload(values, store_.compute_options().device());
  }

 private:
  struct Rotary {
    at::Tensor frequencies;  // [1, pairs], or with LongRoPE [2, pairs].
    float magnitude = 1;
    int64_t long_from = 0;
  };

  Repeats repeats_of(const MicroBatch& batch) const;
  Rotary upload_rotary(const RotaryDescription& rotary) const;
  Turns turns_of(const Rotary& rotary, const MicroBatch& batch, const Pass& pass) const;

  const ops::Operations& operations_;
  const Store& store_;
  const Ranks& ranks_;
  int64_t width_;
  int64_t experts_;
  bool skips_repeats_;
  QatConfig qat_;
  std::vector<std::unique_ptr<Unit>> units_;
  std::optional<Head> head_;
  std::optional<ScalarHead> scalar_head_;
  std::optional<Rotary> rotary_;
  std::optional<Rotary> window_rotary_;
};

}  // namespace drover
