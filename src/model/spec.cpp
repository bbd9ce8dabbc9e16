#include "model/spec.h"

namespace drover::model {

Capabilities ModelSpec::capabilities() const {
  Capabilities all = Capabilities::token_wise();
  for (const BlockSpec& block : blocks) {
    for (const SublayerSpec& sublayer : block.sublayers) all.keep_common(sublayer.layer.capabilities());
  }
  return all;
}

std::vector<NamedTensorSpec> ModelSpec::named_tensors() const {
  std::vector<NamedTensorSpec> all = {{.name = hidden_states, .columns = hidden_size}};
  for (const BlockSpec& block : blocks) {
    for (const SublayerSpec& sublayer : block.sublayers) {
      for (NamedTensorSpec& tensor : sublayer.layer.named_tensors()) {
        if (std::ranges::count(all, tensor.name, &NamedTensorSpec::name) == 0) all.push_back(std::move(tensor));
      }
    }
  }
  return all;
}

}  // namespace drover::model
