// Readers of the keys of config.json that describe a Mamba-2 mixer.
#pragma once

#include "model/families/family.h"
#include "model/layers/mamba2.h"

namespace drover::model {

// The keys as the `mamba2` family and Nemotron-H spell them. The sizes of heads and state have other keys in each.
Mamba2Spec read_mamba2(Settings& config, const std::string& heads_key, const std::string& head_dim_key,
                       const std::string& state_key);

// The keys that start with `mamba_`, as in Falcon-H1 and Granite. The heads have `width` features in all.
Mamba2Spec read_prefixed_mamba2(Settings& config, const Transformer& parts, int64_t width);

}  // namespace drover::model
