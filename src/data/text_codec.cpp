#include "data/text_codec.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/log.h"
#include "config/table.h"
#include "config/template_names.h"
#include "data/built_in_templates.h"
#include "data/record_templates.h"

namespace drover::data {
namespace {

bool has_tokenizer(const fs::path& folder) {
  constexpr std::array names = {"tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json"};
  std::error_code ignored;
  return std::ranges::any_of(names, [&](const char* name) { return fs::exists(folder / name, ignored); });
}

// A folder with only tekken.json serves pre-tokenized data. For any other, this says what is missing.
void name_unread_tokenizer(const fs::path& folder) {
  if (std::error_code absent; !fs::exists(folder / "tekken.json", absent)) return;
  try {
    const Tokenizer refused(folder);
  } catch (const InputError& reason) {
    log_warning(fmt::format("only pre-tokenized data can be used: {}", reason.what()));
  }
}

bool changes_text_codec(const config::BaseModelConfig& config) {
  return !config.special_tokens.named.empty() || !config.special_tokens.additional.empty() || !config.tokens.empty() ||
         config.chat_template || config.chat_template_jinja || !config.eot_tokens.empty() ||
         !Json::parse(config.chat_template_kwargs.text).empty();
}

// `chat_template_jinja` is the template itself if it holds Jinja, and otherwise the path of one.
TemplateSource configured_template(const config::Config& config) {
  const std::string& value = *config.chat_template_jinja;
  const Place place = config.place_of("chat_template_jinja");
  if (value.find("{{") != std::string::npos || value.find("{%") != std::string::npos) return {value, place};
  if (std::error_code ignored; !fs::is_regular_file(value, ignored)) {
    throw InputError(place, fmt::format("`chat_template_jinja` is neither Jinja nor a file: {:?}", value),
                     "Give the template's text, or its path from the working folder");
  }
  return {std::string(without_bom(read_file(value))), {value, 1}};
}

// Unset if the tokenizer's own is meant.
std::optional<TemplateSource> named_template(const config::Config& config, const fs::path& folder,
                                             std::string_view model_type) {
  if (!config.chat_template) return std::nullopt;
  std::string_view name = *config.chat_template;
  const Place place = config.place_of("chat_template");
  if (name.starts_with(config::fallback_template_prefix)) {
    if (read_chat_template(folder)) return std::nullopt;
    name.remove_prefix(config::fallback_template_prefix.size());
  }
  const std::string_view model_types =
      std::ranges::find(config::template_names, name, &config::TemplateName::name)->model_types;
  if (model_types.empty()) return TemplateSource{built_in_template(name), place};
  const bool is_of_family = std::ranges::count(config::split(model_types), model_type) > 0;
  if (!is_of_family || !read_chat_template(folder)) {
    throw InputError(
        place,
        fmt::format("`chat_template: {}` stands for the tokenizer's own template in a model of that family, and {}",
                    name, is_of_family ? "this tokenizer has none" : fmt::format("this is a {} model", model_type)),
        "Give the template in `chat_template_jinja`, or name a built-in one such as `chatml`");
  }
  log_note(fmt::format("{}: `chat_template: {}` takes the tokenizer's own template", place.str(), name));
  return std::nullopt;
}

void load_chat(const config::Config& config, const fs::path& folder, std::string_view model_type, TextCodec& codec) {
  const Json configured = Json::parse(config.chat_template_kwargs.text);
  const auto take = [&](const TemplateSource& source) {
    codec.chat = make_chat_template(source, config, codec.tokenizer, configured);
  };
  if (config.chat_template_jinja) {
    take(configured_template(config));
  } else if (const std::optional<TemplateSource> named = named_template(config, folder, model_type)) {
    take(*named);
  } else if (const std::optional<TemplateSource> source = read_chat_template(folder)) {
    try {
      take(*source);
    } catch (const InputError& error) {
      log_note(fmt::format("the model's chat template cannot be run, which matters only for chat: {}", error.what()));
      codec.refused_chat = {*source, error};
    }
  }
  for (const auto& [name, value] : configured.items()) {
    if (codec.chat && codec.chat->uses_variable(name)) continue;
    log_note(
        fmt::format("{}: the chat template never reads `{}`", config.place_of("chat_template_kwargs").str(), name));
  }
}

// The special token that follows an assistant's words, if the template shows one.
std::vector<TokenId> probe_end_of_turn(const Tokenizer& tokenizer, const ChatTemplate& chat) {
  const Json messages =
      Json::parse(R"([{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}])");
  RenderedChat rendered;
  try {
    rendered = chat.render(messages, nullptr, false, {});
  } catch (const InputError&) {
    return {};  // It may still take the user's conversations, or never be used.
  }
  const std::optional<RenderedTurn>& turn = rendered.turns.back();
  if (!turn) return {};
  const Encoding encoding = tokenizer.encode(rendered.text, false);
  for (size_t index = 0; index < encoding.ids.size(); ++index) {
    const size_t begin = encoding.offsets[index].begin;
    const TokenId id = encoding.ids[index];
    const bool is_marker = tokenizer.is_special(id) && id != tokenizer.named_id("unk_token");
    if (begin >= turn->body.end && begin < turn->end && (is_marker || id == tokenizer.named_id("eos_token"))) {
      return {id};
    }
  }
  return {};
}

}  // namespace

const ImageProcessor& ImageSupport::required(const Place& place) const {
  if (processor) return *processor;
  if (refusal) throw InputError(*refusal);
  throw InputError(place, "there is an image, and Drover reads only text with this model",
                   "Remove it, or use a Qwen3.5, Qwen3-VL, Gemma 4 or SmolVLM model that has a vision tower");
}

const ChatTemplate& TextCodec::required_chat(const Place& place) const {
  if (chat) return *chat;
  if (refused_chat) throw refused_chat->reason;
  throw InputError(
      place, "conversations need a chat template, and the tokenizer has none",
      "Set `chat_template: chatml` or `chat_template_jinja`, or start from a model that was tuned for chat");
}

std::vector<TokenId> TextCodec::turn_ending_ids() const {
  std::vector<TokenId> ids = end_of_turn_ids;
  if (const std::optional<TokenId> eos = tokenizer.named_id("eos_token")) ids.push_back(*eos);
  for (const TokenId id : model_stop_ids) {
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  return ids;
}

Tokenizer load_tokenizer(const config::BaseModelConfig& config, const fs::path& folder, std::string_view model_type) {
  Tokenizer tokenizer(folder, model_type);
  // New tokens get their ids in this order, which is Axolotl's.
  for (const auto& [role, token] : config.special_tokens.named) tokenizer.set_named_token(role, token);
  for (const std::string& token : config.tokens) tokenizer.add_token(token, false);
  for (const std::string& token : config.special_tokens.additional) tokenizer.add_token(token, true);
  return tokenizer;
}

std::optional<TextCodec> load_text_codec(const config::Config& config, const fs::path& folder,
                                         std::string_view model_type) {
  if (!has_tokenizer(folder) && !changes_text_codec(config)) {
    name_unread_tokenizer(folder);
    return std::nullopt;
  }
  TextCodec codec{load_tokenizer(config, folder, model_type)};
  codec.tokenizer.log_differences();
  load_chat(config, folder, model_type, codec);

  for (const std::string& token : config.eot_tokens) {
    const std::optional<TokenId> id = codec.tokenizer.id_of(token);
    if (!id) {
      throw InputError(config.place_of("eot_tokens"), fmt::format("{:?} in `eot_tokens` is not one token", token),
                       "Check its spelling, or add it under `tokens`");
    }
    if (codec.chat) codec.end_of_turn_ids.push_back(*id);
  }
  if (codec.chat && config.eot_tokens.empty()) codec.end_of_turn_ids = probe_end_of_turn(codec.tokenizer, *codec.chat);
  return codec;
}

void save_text_codec(const TextCodec& codec, const fs::path& folder, std::string_view model_type) {
  codec.tokenizer.save(folder, model_type);
  if (codec.chat) write_chat_template(codec.chat->source(), folder);
  if (codec.refused_chat) write_chat_template(codec.refused_chat->source, folder);
}

}  // namespace drover::data
