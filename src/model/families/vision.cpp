#include "model/families/vision.h"

#include <fmt/format.h>

#include <cmath>

namespace drover::model {
namespace {

// One number stands for all channels.
std::vector<double> read_by_channel(Settings& processor, const std::string& key, std::vector<double> values) {
  if (processor.has(key))
    values = processor.json().at(key).is_array() ? processor.numbers(key) : std::vector{processor.number(key)};
  if (values.size() == 1) values.resize(data::Bitmap::channels, values.front());
  if (values.size() != data::Bitmap::channels)
    throw processor.error(key, "does not have three numbers", "Give one each for red, green and blue");
  return values;
}

// By Pillow's numbers. The weights are rounded as in torchvision, but for Lanczos, which only its later versions have.
data::Resampling read_resampling(Settings& processor, config::ResizeFilter filter) {
  using enum config::ResizeFilter;
  if (processor.has("resample")) {
    const int64_t number = processor.integer("resample");
    if (number < 1 || number > 3)
      throw processor.error("resample", fmt::format("is {}", number), "Use 1 (Lanczos), 2 (bilinear) or 3 (bicubic)");
    filter = std::array{lanczos, bilinear, bicubic}[number - 1];
  }
  return {filter, filter != lanczos};
}

}  // namespace

std::string ProcessorInputs::token(const std::string& key, int64_t fallback) const {
  const int64_t id = config.integer(key, fallback);
  if (id < 0 || id >= tokenizer.size())
    throw config.error(key, fmt::format("is {}, and the tokenizer has no such token", id),
                       "Use the model's own tokenizer");
  return tokenizer.token_of(static_cast<data::TokenId>(id));
}

void ProcessorInputs::require(const std::string& key, int64_t fallback, int64_t needed) const {
  if (const int64_t value = processor.size(key, fallback); value != needed)
    throw processor.error(key, fmt::format("is {}, which does not fit the vision tower", value),
                          fmt::format("Set it to {}", needed));
}

data::ImageProcessor read_usual_processor(const ProcessorInputs& inputs, const ProcessorDefaults& defaults) {
  Settings& settings = inputs.processor;
  data::ImageProcessor processor{.patch_size = inputs.vision.patch_size,
                                 .merge = inputs.vision.merge,
                                 .resampling = read_resampling(settings, defaults.filter),
                                 .image_token = inputs.token("image_token_id", inputs.vision.image_token)};
  const double stated_factor = settings.positive("rescale_factor", 1 / 255.0);
  const double factor = settings.flag("do_rescale", true) ? stated_factor : 1;
  const std::vector<double> mean = read_by_channel(settings, "image_mean", defaults.mean),
                            deviation = read_by_channel(settings, "image_std", defaults.deviation);
  const bool normalises = settings.flag("do_normalize", defaults.normalises), centres = inputs.vision.centres_pixels;
  for (size_t channel = 0; channel < mean.size(); ++channel) {
    if (normalises && deviation[channel] == 0) throw settings.error("image_std", "has a 0", "Give numbers above 0");
    const double scale = normalises ? factor / deviation[channel] : factor,
                 shift = normalises ? -mean[channel] / deviation[channel] : 0;
    processor.scale[channel] = static_cast<float>(centres ? 2 * scale : scale);
    processor.shift[channel] = static_cast<float>(centres ? 2 * shift - 1 : shift);
  }
  return processor;
}

void require_resizing(Settings& processor) {
  if (!processor.flag("do_resize", true))
    throw processor.error("do_resize", "is false, and the tower takes only whole patches",
                          "Write `processor_kwargs: {do_resize: true}`");
}

Transformer vit_like(Settings& tower, int64_t hidden_size, const std::string& heads_key, int64_t default_heads) {
  const int64_t heads = tower.size(heads_key, default_heads);
  require_divides(tower, heads_key, heads, "hidden_size", hidden_size);
  return {
      .norm = {.epsilon = 1e-6F, .is_layer_norm = true},
      .attention = {.heads = {heads, heads, hidden_size / heads},
                    .scale = inverse_sqrt(static_cast<double>(hidden_size) / static_cast<double>(heads)),
                    .qkv_bias = true,
                    .output_bias = true,
                    .looks_ahead = LooksAhead::always},
      .mlp = {
          .activation = read_activation(tower, "hidden_act", "gelu_pytorch_tanh"), .is_gated = false, .bias = true}};
}

std::shared_ptr<const RopeSpec> read_axial_rotary(Settings& tower, int64_t head_dim, double default_theta,
                                                  bool is_gemmas) {
  constexpr int64_t row = 1, column = 2, widest = 4096;
  if (head_dim % 4 != 0 || head_dim > widest)
    throw tower.error("hidden_size", fmt::format("gives the tower's heads {} features", head_dim),
                      "Make that a multiple of 4, up to 4096");
  const auto theta = static_cast<float>(tower.child("rope_parameters").positive("rope_theta", default_theta));
  const int64_t pairs = head_dim / 4;
  RopeSpec rope{.is_split_by_axis = is_gemmas};
  for (const int64_t axis : is_gemmas ? std::array{column, row} : std::array{row, column}) {
    for (int64_t pair = 0; pair < pairs; ++pair) {
      rope.inverse_frequencies.push_back(1 / std::pow(theta, static_cast<float>(pair) / static_cast<float>(pairs)));
      rope.axes.push_back(axis);
    }
  }
  return std::make_shared<RopeSpec>(std::move(rope));
}

int64_t read_side(Settings& settings, const std::string& key, int64_t fallback) {
  constexpr int64_t most = 64;
  const int64_t side = settings.size(key, fallback);
  if (side > most) throw settings.error(key, fmt::format("is {}", side), fmt::format("Use at most {}", most));
  return side;
}

}  // namespace drover::model
