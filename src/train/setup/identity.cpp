#include "train/setup/identity.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/digest.h"

namespace drover::train {

std::string fingerprint_of(const std::vector<data::DataFingerprint>& files) {
  Digest digest;
  for (const data::DataFingerprint& file : files) digest.add_field(file.samples);
  return digest.hex();
}

std::string trained_fingerprint(const params::ParameterTable& table) {
  Digest digest;
  digest.add_field(fmt::format("{}", table.lora().scale));
  for (const params::Parameter& parameter : table.parameters()) {
    if (parameter.role == params::Role::lora_a && parameter.lora_scale != table.lora().scale)
      digest.add_field(fmt::format("{}", parameter.lora_scale));
    if (!parameter.tokens.empty()) digest.add_field(fmt::format("{}", fmt::join(parameter.tokens, " ")));
    if (parameter.trainable) digest.add_field(fmt::format("{} {}", parameter.name, fmt::join(parameter.shape, "x")));
  }
  return digest.hex();
}

}  // namespace drover::train
