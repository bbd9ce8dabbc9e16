// The arithmetic is in fp32 and in transformers' order, since a position multiplies any rounding in a frequency.
#include "model/families/rotary.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/json.h"

namespace drover::model {
namespace {

constexpr double two_pi = 2 * std::numbers::pi;

// Leaves short waves, slows long ones by the factor, and blends those between.
void scale_as_llama3(Settings& rope, double trained_positions, RopeSpec& rotary) {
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

double yarn_growth(double factor, double weight) { return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1; }

float yarn_magnitude(Settings& rope, double factor) {
  const auto magnitude = [&](double weight) { return yarn_growth(factor, weight); };
  const double above = rope.number("mscale", 0);
  const double below = rope.number("mscale_all_dim", 0);
  const double derived = above != 0 && below != 0 ? magnitude(above) / magnitude(below) : magnitude(1);
  return static_cast<float>(rope.positive("attention_factor", derived));
}

void scale_as_yarn(Settings& rope, double theta, double trained_positions, double max_positions, RopeSpec& rotary) {
  const double factor = rope.positive("factor", max_positions / trained_positions);
  rotary.magnitude = yarn_magnitude(rope, factor);

  // The index of the frequency that makes so many turns over the trained length.
  const auto pairs = static_cast<double>(rotary.inverse_frequencies.size());
  const auto index_of = [&](double turns) {
    return pairs * std::log(trained_positions / (turns * two_pi)) / std::log(theta);
  };
  double first = index_of(rope.positive("beta_fast", 32));
  double last = index_of(rope.positive("beta_slow", 1));
  rotary.origin.factor = factor;
  rotary.origin.has_usual_ramp = rope.flag("truncate", true) && first == index_of(32) && last == index_of(1);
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

const char* rotary_key(Settings& config) {
  return config.asks_for_something("rope_scaling") ? "rope_scaling" : "rope_parameters";
}

Settings one_set_of_parameters(Settings& config) {
  Settings rope = config.child(rotary_key(config));
  if (rope.has("full_attention") || rope.has("sliding_attention")) {
    throw config.error(rotary_key(config), "is split by layer type, which this family does not allow",
                       "Give one set of parameters");
  }
  return rope;
}

double read_theta(Settings& config, Settings& rope, const char* key, double fallback) {
  if (config.is_null(key) && !rope.has("rope_theta")) {
    throw config.error(key, "is null", "Set it to the value that the model was trained with");
  }
  return rope.positive("rope_theta", config.positive(key, fallback));
}

// The wavelengths, over two pi, of the pairs of `features`.
std::vector<float> periods_of(Settings& config, double theta, int64_t features) {
  if (features % 2 != 0 || features == 0) {
    throw config.error("head_dim", fmt::format("comes to {}, and rotary positions turn pairs", features),
                       "Make it even");
  }
  std::vector<float> periods;
  for (int64_t index = 0; index < features; index += 2) {
    periods.push_back(std::pow(static_cast<float>(theta), static_cast<float>(index) / static_cast<float>(features)));
  }
  return periods;
}

std::vector<float> inverses(std::vector<float> periods) {
  for (float& period : periods) period = 1 / period;
  return periods;
}

std::vector<float> slowed_by(Settings& rope, const char* key, std::vector<float> periods) {
  const std::vector<double> factors = rope.numbers(key);
  if (factors.size() != periods.size() || std::ranges::min(factors) <= 0) {
    throw rope.error(key, fmt::format("has {} numbers", factors.size()),
                     fmt::format("Give {}, all above 0", periods.size()));
  }
  for (size_t index = 0; index < periods.size(); ++index) periods[index] *= static_cast<float>(factors[index]);
  return inverses(periods);
}

double read_share(Settings& config, Settings& rope, double fallback) {
  const double share = rope.positive("partial_rotary_factor", config.positive("partial_rotary_factor", fallback));
  if (share > 1) throw config.error("partial_rotary_factor", "is above 1", "Give the share of a head that turns");
  return share;
}

int64_t share_of(int64_t head_dim, double share) { return static_cast<int64_t>(static_cast<double>(head_dim) * share); }

std::string type_of(Settings& rope) { return rope.text("rope_type", rope.text("type", "default")); }

// `features` are those that rotate.
RopeSpec scaled_rotary(Settings& config, Settings rope, double theta, int64_t features, int64_t max_positions) {
  RopeSpec rotary{inverses(periods_of(config, theta, features))};
  const std::string trained_key = "original_max_position_embeddings";
  const auto trained_positions = static_cast<double>(config.size(trained_key, rope.size(trained_key, max_positions)));
  const std::string type = type_of(rope);
  rotary.origin = {
      .theta = theta, .scaling = RopeOrigin::Scaling::by_pair, .trained_positions = std::llround(trained_positions)};
  if (type == "linear") {
    rotary.origin.scaling = RopeOrigin::Scaling::linear;
    rotary.origin.factor = rope.positive("factor");
    for (float& frequency : rotary.inverse_frequencies) frequency /= static_cast<float>(rope.positive("factor"));
  } else if (type == "llama3") {
    scale_as_llama3(rope, trained_positions, rotary);
  } else if (type == "yarn") {
    rotary.origin.scaling = RopeOrigin::Scaling::yarn;
    scale_as_yarn(rope, theta, trained_positions, static_cast<double>(max_positions), rotary);
  } else if (type == "proportional") {
    // Only the fastest pairs rotate.
    const int64_t turning = share_of(features, read_share(config, rope, 1)) / 2;
    for (int64_t pair = 0; float& frequency : rotary.inverse_frequencies)
      frequency = pair++ < turning ? frequency / static_cast<float>(rope.positive("factor", 1)) : 0;
  } else if (type == "default" || type == "mrope") {  // A text has the same position on each of M-RoPE's axes.
    rotary.origin.scaling = RopeOrigin::Scaling::none;
  } else {
    throw config.error(rotary_key(config), fmt::format("has the type `{}`, which is not supported", type),
                       "Use default, linear, llama3, proportional or yarn");
  }
  return rotary;
}

RopeSpec whole_rotary(Settings& config, Settings rope, double theta, int64_t head_dim, int64_t max_positions) {
  if (type_of(rope) != "proportional" &&
      rope.number("partial_rotary_factor", config.number("partial_rotary_factor", 1)) != 1)
    throw config.error("partial_rotary_factor", "is not supported for this family", "Remove it");
  return scaled_rotary(config, rope, theta, head_dim, max_positions);
}

}  // namespace

RopeSpec read_rotary(Settings& config, int64_t head_dim, int64_t max_positions, double default_theta) {
  Settings rope = one_set_of_parameters(config);
  return whole_rotary(config, rope, read_theta(config, rope, "rope_theta", default_theta), head_dim, max_positions);
}

RopeSpec read_partial_rotary(Settings& config, int64_t head_dim, int64_t max_positions, double default_share,
                             double default_theta) {
  Settings rope = one_set_of_parameters(config);
  const int64_t features =
      type_of(rope) == "proportional" ? head_dim : share_of(head_dim, read_share(config, rope, default_share));
  return scaled_rotary(config, rope, read_theta(config, rope, "rope_theta", default_theta), features, max_positions);
}

RopeSpec read_ntk_rotary(Settings& config, int64_t head_dim, int64_t max_positions) {
  Settings rope = one_set_of_parameters(config);
  if (type_of(rope) != "dynamic" || !rope.has("alpha")) return read_rotary(config, head_dim, max_positions, 10000);
  const auto features = static_cast<double>(head_dim);
  const double growth = std::pow(rope.positive("alpha"), features / (features - 2));
  const double theta = read_theta(config, rope, "rope_theta", 10000) * growth;
  return {.inverse_frequencies = inverses(periods_of(config, theta, head_dim)), .origin = {theta}};
}

void require_rotary_scaling(Settings& config) {
  if (config.has(rotary_key(config))) return;
  throw config.error("rope_parameters", "is missing", "Copy it from the config.json of the model's release");
}

void read_query_growth(Settings& config, RopeSpec& rope) {
  require_rotary_scaling(config);
  Settings own = one_set_of_parameters(config);
  rope.query_growth = static_cast<float>(own.number("llama_4_scaling_beta"));
  rope.query_period = own.size("original_max_position_embeddings");
}

float yarn_softmax_factor(Settings& config) {
  Settings rope = one_set_of_parameters(config);
  if (type_of(rope) == "default" || rope.number("mscale_all_dim", 0) == 0) return 1;
  return static_cast<float>(std::pow(yarn_growth(rope.positive("factor"), rope.number("mscale_all_dim")), 2));
}

RopeSpec read_long_rotary(Settings& config, int64_t head_dim, int64_t max_positions) {
  Settings rope = one_set_of_parameters(config);
  const int64_t features = share_of(head_dim, read_share(config, rope, 1));
  const double theta = read_theta(config, rope, "rope_theta", 10000);
  const std::vector<float> periods = periods_of(config, theta, features);
  const int64_t trained = config.size("original_max_position_embeddings", 4096);
  const std::string type = type_of(rope);
  if (type == "default") return {.inverse_frequencies = inverses(periods), .origin = {theta}};
  if (type != "longrope" && type != "su" && type != "yarn") {  // The last two are its earlier names.
    throw config.error(rotary_key(config), fmt::format("has the type `{}`, which this family does not have", type),
                       "Use default or longrope");
  }
  const double factor = rope.positive("factor", static_cast<double>(max_positions) / static_cast<double>(trained));
  const double magnitude = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(std::max<int64_t>(2, trained)));
  return {.inverse_frequencies = slowed_by(rope, "short_factor", periods),
          .magnitude = static_cast<float>(rope.positive("attention_factor", magnitude)),
          .long_inverse_frequencies = slowed_by(rope, "long_factor", periods),
          .long_from = trained,
          .origin = {.theta = theta, .scaling = RopeOrigin::Scaling::by_pair, .trained_positions = trained}};
}

RopeByLayerType read_rotary_by_layer_type(Settings& config, const RopeOfLayerType& full, const RopeOfLayerType& sliding,
                                          int64_t max_positions) {
  Settings kinds = config.child("rope_parameters");
  if (!kinds.json().empty() && !kinds.has("full_attention") && !kinds.has("sliding_attention")) {
    throw config.error("rope_parameters", "is not split by layer type",
                       "Put its settings under `full_attention` and `sliding_attention`");
  }
  Json scaled = kinds.child("full_attention").json();
  scaled.update(config.child("rope_scaling").json());
  Settings of_full(scaled, [place = config.place_of(rotary_key(config))](const std::string&) { return place; });
  const auto read = [&](Settings rope, const char* theta_key, const RopeOfLayerType& kind) {
    return whole_rotary(config, rope, read_theta(config, rope, theta_key, kind.default_theta), kind.head_dim,
                        max_positions);
  };
  return {read(of_full, "rope_theta", full), read(kinds.child("sliding_attention"), "rope_local_base_freq", sliding)};
}

std::shared_ptr<const RopeSpec> reversed(RopeSpec rope) {
  for (float& frequency : rope.inverse_frequencies) frequency = -frequency;
  return std::make_shared<RopeSpec>(std::move(rope));
}

}  // namespace drover::model
