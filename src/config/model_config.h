// The settings that say which model is loaded, and how it reads text.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace drover::config {

// A free-form mapping, as the text of a JSON object.
struct JsonText {
  std::string text = "{}";
};

struct SpecialTokens {
  std::map<std::string, std::string> named;  // "eos_token" to "<|im_end|>".
  std::vector<std::string> additional;       // `additional_special_tokens`.
};

enum class ResizeFilter { bilinear, bicubic, lanczos };

// A reward or value model that comes from other files takes none of these from the policy.
struct BaseModelConfig {
  std::string base_model;
  std::string revision_of_model = "main";
  std::optional<std::string> tokenizer_config;
  JsonText overrides_of_model_config;
  bool reinit_weights = false;
  SpecialTokens special_tokens;
  std::vector<std::string> tokens;
  std::optional<std::string> chat_template;        // A name from config/template_names.h. Unset: the next key decides.
  std::optional<std::string> chat_template_jinja;  // The template's text, or the path of a file with it.
  JsonText chat_template_kwargs;
  std::vector<std::string> eot_tokens;
  std::optional<double> router_aux_loss_coef;
  std::optional<double> expert_capacity_factor;

  std::optional<std::string> processor_type;  // Set if the data is said to have images.
  JsonText processor_kwargs;
  std::vector<int64_t> image_size;  // Empty, the side of a square, or a width and a height.
  ResizeFilter image_resize_algorithm = ResizeFilter::bilinear;
  std::optional<int64_t> max_image_pixels;
  bool freeze_mm_modules = false;
};

}  // namespace drover::config
