// A blueprint brought to life: its weights in a store, and a decoder that computes with them.
#pragma once

#include "checkpoint/blueprint.h"
#include "checkpoint/initial_weights.h"
#include "model/decoder.h"
#include "ops/backend.h"

namespace drover {

class LoadedModel {
 public:
  enum class Use { inference, training };

  // Keeps a reference to `blueprint`.
  LoadedModel(Blueprint& blueprint, Use use);

  const Blueprint& blueprint() const { return blueprint_; }
  const ops::Operations& operations() const { return *backend_.operations; }
  const Store& store() const { return store_; }
  const Decoder& decoder() const { return decoder_; }

  // Writes the adapter if there is one, and otherwise the model.
  void export_to(const fs::path& folder) const;

 private:
  const Blueprint& blueprint_;
  ops::Backend backend_;
  InitialWeights initial_;
  Store store_;
  Decoder decoder_;
};

}  // namespace drover
