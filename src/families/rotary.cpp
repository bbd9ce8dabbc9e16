// The arithmetic is in fp32 and in transformers' order, since a position multiplies any rounding in a frequency.
#include "families/rotary.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace drover {
namespace {

constexpr double two_pi = 2 * std::numbers::pi;

// Leaves short waves, slows long ones by the factor, and blends those between.
void scale_as_llama3(Settings& rope, double trained_positions, RotaryDescription& rotary) {
  const auto factor = static_cast<float>(rope.positive("factor"));
  const auto low = static_cast<float>(rope.positive("low_freq_factor"));
  const auto high = static_cast<float>(rope.positive("high_freq_factor"));
  if (high < low) throw rope.error("high_freq_factor", "is below `low_freq_factor`", "Make it the larger of the two");
  for (float& frequency : rotary.inverse_frequencies) {
    const float turns = static_cast<float>(trained_positions) / (static_cast<float>(two_pi) / frequency);
    if (turns >= high) continue;
    const float kept = turns <= low ? 0 : (turns - low) / (high - low);
    frequency = (1 - kept) * frequency / factor + kept * frequency;
  }
}

float yarn_magnitude(Settings& rope, double factor) {
  const auto magnitude = [&](double weight) { return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1; };
  const double above = rope.number("mscale", 0);
  const double below = rope.number("mscale_all_dim", 0);
  const double derived = above != 0 && below != 0 ? magnitude(above) / magnitude(below) : magnitude(1);
  return static_cast<float>(rope.positive("attention_factor", derived));
}

void scale_as_yarn(Settings& rope, double theta, double trained_positions, double max_positions,
                   RotaryDescription& rotary) {
  const double factor = rope.positive("factor", max_positions / trained_positions);
  rotary.magnitude = yarn_magnitude(rope, factor);

  // The index of the frequency that makes so many turns over the trained length.
  const auto pairs = static_cast<double>(rotary.inverse_frequencies.size());
  const auto index_of = [&](double turns) {
    return pairs * std::log(trained_positions / (turns * two_pi)) / std::log(theta);
  };
  double first = index_of(rope.positive("beta_fast", 32));
  double last = index_of(rope.positive("beta_slow", 1));
  if (rope.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  if (first == last) last += 0.001;

  for (double index = 0; float& frequency : rotary.inverse_frequencies) {
    const auto slowed = static_cast<float>(std::clamp((index++ - first) / (last - first), 0.0, 1.0));
    frequency = frequency / static_cast<float>(factor) * slowed + frequency * (1 - slowed);
  }
}

}  // namespace

RotaryDescription read_rotary(Settings& config, int64_t head_size, int64_t max_positions, double default_theta) {
  const std::string key = config.asks_for_something("rope_scaling") ? "rope_scaling" : "rope_parameters";
  Settings rope = config.child(key);
  if (rope.has("full_attention") || rope.has("sliding_attention")) {
    throw config.error(key, "is split by layer type, which this family does not allow", "Give one set of parameters");
  }
  if (rope.number("partial_rotary_factor", config.number("partial_rotary_factor", 1)) != 1) {
    throw config.error("partial_rotary_factor", "is not supported for this family", "Remove it");
  }
  if (head_size % 2 != 0) {
    throw config.error("head_dim", fmt::format("comes to {}, and rotary positions turn pairs", head_size),
                       "Make it even");
  }

  if (config.is_null("rope_theta") && !rope.has("rope_theta")) {
    throw config.error("rope_theta", "is null", "Set it to the value that the model was trained with");
  }
  const double theta = rope.positive("rope_theta", config.positive("rope_theta", default_theta));
  RotaryDescription rotary;
  for (int64_t index = 0; index < head_size; index += 2) {
    const float exponent = static_cast<float>(index) / static_cast<float>(head_size);
    rotary.inverse_frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }

  const std::string trained_key = "original_max_position_embeddings";
  const auto trained_positions = static_cast<double>(config.size(trained_key, rope.size(trained_key, max_positions)));
  const std::string type = rope.text("rope_type", rope.text("type", "default"));
  if (type == "linear") {
    for (float& frequency : rotary.inverse_frequencies) frequency /= static_cast<float>(rope.positive("factor"));
  } else if (type == "llama3") {
    scale_as_llama3(rope, trained_positions, rotary);
  } else if (type == "yarn") {
    scale_as_yarn(rope, theta, trained_positions, static_cast<double>(max_positions), rotary);
  } else if (type != "default") {
    throw config.error(key, fmt::format("has the type `{}`, which is not supported", type),
                       "Use default, linear, llama3 or yarn");
  }
  return rotary;
}

}  // namespace drover
