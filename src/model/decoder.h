// The one decoder: an embedding, blocks and a head, built from a description.
#pragma once

#include "data/micro_batch.h"
#include "layers/head.h"
#include "model/units.h"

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

  // The units before the head, numbered as in the parameter table.
  const std::vector<std::unique_ptr<Unit>>& units() const { return units_; }
  const Head& head() const { return head_; }
  // Room for this rank's part of a micro-batch's residual stream.
  at::Tensor empty_stream(const Pass& pass) const {
    return pass.ids.new_empty({pass.tokens.count, width_}, at::kFloat);
  }

  // A copy of `values` on the model's device.
  template <typename Value>
  at::Tensor upload(const std::vector<Value>& values) const {
    return upload(values.data(), std::ssize(values), c10::CppTypeToScalarType<Value>::value);
  }

 private:
  at::Tensor upload(const void* data, int64_t count, at::ScalarType type) const;

  const ops::Operations& operations_;
  const Store& store_;
  const Ranks& ranks_;
  int64_t width_;
  std::vector<std::unique_ptr<Unit>> units_;
  Head head_;
  at::Tensor inverse_frequencies_;
  float rotary_magnitude_ = 1;
};

}  // namespace drover
