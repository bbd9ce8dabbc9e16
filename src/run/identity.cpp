#include "run/identity.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/digest.h"

namespace drover {

std::string fingerprint_of(const std::vector<DataFingerprint>& files) {
  Digest digest;
  for (const DataFingerprint& file : files) digest.add_field(file.samples);
  return digest.hex();
}

std::string trained_fingerprint(const ParameterTable& table) {
  Digest digest;
  digest.add_field(fmt::format("{}", table.lora().scale));
  for (const Parameter& row : table.rows()) {
    if (row.trainable) digest.add_field(fmt::format("{} {}", row.name, fmt::join(row.shape, "x")));
  }
  return digest.hex();
}

}  // namespace drover
