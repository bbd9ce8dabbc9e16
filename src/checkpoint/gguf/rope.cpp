#include <ATen/ops/tensor.h>

#include <cmath>
#include <numeric>

#include "checkpoint/gguf/conversion.h"

namespace drover::checkpoint::gguf {
namespace {

using Scaling = model::RopeOrigin::Scaling;

// How much slower each pair turns than theta alone would have it.
Rows factors_of(const std::vector<float>& frequencies, double theta) {
  constexpr double at_rest = 1e30;
  std::vector<float> factors;
  for (const float frequency : frequencies) {
    const double plain =
        std::pow(theta, -static_cast<double>(factors.size()) / static_cast<double>(frequencies.size()));
    factors.push_back(static_cast<float>(frequency > 0 ? plain / frequency : at_rest));
  }
  return rows_of(at::tensor(factors));
}

// The pairs that each axis of an image's positions turns. A text has the same position on all three.
std::vector<int32_t> sections_of(const Conversion& conversion, int32_t pairs) {
  model::Settings config = conversion.source.text_settings();
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    const std::vector<int64_t> stated = config.child(key).integers("mrope_section");
    if (stated.size() == 3 && std::reduce(stated.begin(), stated.end()) == pairs)
      return {static_cast<int32_t>(stated[0]), static_cast<int32_t>(stated[1]), static_cast<int32_t>(stated[2]), 0};
  }
  return {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0};
}

}  // namespace

void set_rope_keys(Conversion& conversion, const model::RopeSpec& rope) {
  const Architecture& architecture = conversion.architecture;
  const model::RopeOrigin& origin = rope.origin;
  File& file = conversion.file;
  const auto pairs = static_cast<int32_t>(rope.inverse_frequencies.size());
  file.set_count(conversion.key("rope.dimension_count"), 2 * int64_t{pairs});
  file.set_real(conversion.key("rope.freq_base"), origin.theta);
  if (architecture.has(rope_sections))
    file.set_counts(conversion.key("rope.dimension_sections"), sections_of(conversion, pairs));
  if (origin.trained_positions > 0 && (origin.scaling != Scaling::none || rope.query_growth > 0))
    file.set_count(conversion.key("rope.scaling.original_context_length"), origin.trained_positions);
  if (rope.query_growth > 0) {
    file.set_real(conversion.key("attention.temperature_scale"), rope.query_growth);
    file.set_count(conversion.key("attention.temperature_length"), rope.query_period);
  }

  double magnitude = rope.magnitude;
  const bool takes_factors = architecture.has(rope_factors);
  if (!rope.long_inverse_frequencies.empty()) {
    file.add("rope_factors_short.weight", factors_of(rope.inverse_frequencies, origin.theta));
    file.add("rope_factors_long.weight", factors_of(rope.long_inverse_frequencies, origin.theta));
    conversion.deviations.insert("chooses LongRoPE's factors by its context size, and not by the length of the text");
  } else if (origin.scaling == Scaling::by_pair || architecture.name == "gemma4" ||
             (takes_factors && !origin.has_usual_ramp)) {
    conversion.require(takes_factors, "RoPE scaling of this type");
    file.add("rope_freqs.weight", factors_of(rope.inverse_frequencies, origin.theta));
  } else if (origin.scaling != Scaling::none) {
    file.set_text(conversion.key("rope.scaling.type"), origin.scaling == Scaling::yarn ? "yarn" : "linear");
    file.set_real(conversion.key("rope.scaling.factor"), origin.factor);
    if (origin.scaling == Scaling::yarn)
      magnitude /= 1 + 0.1 * std::log(origin.factor);  // llama.cpp applies that itself.
    if (!origin.has_usual_ramp)
      conversion.deviations.insert("blends YaRN's frequencies over a slightly different range");
  }
  if (std::abs(magnitude - 1) > 1e-6) file.set_real(conversion.key("rope.scaling.attn_factor"), magnitude);
}

Rows with_pairs_moved(const Conversion& conversion, const Rows& rows, const model::RopeSpec* rope, int64_t head_dim,
                      int64_t first) {
  if (rope == nullptr || rope->is_interleaved == conversion.architecture.has(interleaved_rope)) return rows;
  const int64_t pairs = std::ssize(rope->inverse_frequencies);
  const std::vector<int64_t> moved =
      rope->is_interleaved ? transposed_order(pairs, 2, 1) : transposed_order(2, pairs, 1);
  std::vector<int64_t> order(rows.count);
  for (int64_t row = 0; row < rows.count; ++row) {
    const int64_t feature = row % head_dim - first;
    order[row] = feature >= 0 && feature < 2 * pairs ? row - feature + moved[feature] : row;
  }
  return rows.in_order(std::move(order));
}

}  // namespace drover::checkpoint::gguf
