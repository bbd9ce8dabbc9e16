#include "data/record_images.h"

#include <fmt/format.h>

#include "base/json.h"
#include "data/content_parts.h"
#include "data/nested_json.h"
#include "data/samples.h"

namespace drover::data {
namespace {

using FieldNames = std::vector<std::string>;

FieldNames without_ignored(FieldNames names, const config::DatasetConfig& dataset, const TextCodec& codec) {
  std::erase_if(names, [&](const std::string& name) {
    return !codec.images.are_supported || std::ranges::count(dataset.ignore_fields, name) > 0;
  });
  return names;
}

FieldNames image_columns(const config::DatasetConfig& dataset, const TextCodec& codec) {
  return without_ignored(dataset.field_images ? FieldNames{*dataset.field_images} : FieldNames{"images", "image"},
                         dataset, codec);
}

std::optional<std::string> first_filled(const Record& record, const FieldNames& names) {
  for (const std::string& name : names) {
    if (const Json* value = Fields(record).find(name); !is_blank(value) && !value->empty()) return name;
  }
  return std::nullopt;
}

// A CSV file holds a list as text, and pandas writes that as Python does.
Json listed_images(const Json& value, const std::string& name, const Place& place) {
  if (!value.is_string()) return as_list(value);
  std::string text = value;
  if (text.starts_with("['") && text.find('"') == std::string::npos) std::ranges::replace(text, '\'', '"');
  return as_list(text.starts_with("[\"") || text == "[]" ? unpacked(text, place, fmt::format("`{}`", name)) : value);
}

Json parts_of(const Json& content) {
  return content.is_string() ? Json::array({text_part(content.get<std::string>())}) : content;
}

// Each `<image>` in the text becomes a bare part. Content without any stays as it is.
Json with_placeholders_apart(const Json& content) {
  if (!content.is_string() && !has_image_part(content)) return content;
  Json parts = Json::array();
  for (const Json& part : parts_of(content)) {
    if (is_image_part(part)) {
      parts.push_back(part);
      continue;
    }
    std::string_view text = part.at("text").get_ref<const std::string&>();
    for (size_t at = 0; (at = text.find(image_placeholder)) != std::string_view::npos;) {
      if (at > 0) parts.push_back(text_part(text.substr(0, at)));
      parts.push_back(image_part(nullptr));
      text.remove_prefix(at + image_placeholder.size());
    }
    if (!text.empty()) parts.push_back(text_part(text));
  }
  return has_image_part(parts) ? parts : content;
}

bool shows_image(const Json& message) { return has_image_part(message.at("content")); }

}  // namespace

bool has_image_column(const Record& record, const config::DatasetConfig& dataset, const TextCodec& codec) {
  return std::ranges::any_of(image_columns(dataset, codec),
                             [&](const std::string& name) { return record.fields.contains(name); });
}

RecordImages::RecordImages(const Record& record, const config::DatasetConfig& dataset, const TextCodec& codec)
    : record_(record), codec_(codec), has_column_(has_image_column(record, dataset, codec)) {
  if (const auto name = first_filled(record, without_ignored({"videos", "video", "audios", "audio"}, dataset, codec))) {
    throw InputError(record.place, fmt::format("the record has `{}`, and only text and images are supported", *name),
                     "Remove the record, or add the field to the dataset's `ignore_fields`");
  }
  if (const auto name = first_filled(record, image_columns(dataset, codec)))
    column_ = listed_images(*Fields(record).use(*name), *name, record.place);
  is_shown_.resize(column_.size());
}

const Json& RecordImages::from_column(size_t index) {
  if (index >= column_.size()) {
    throw InputError(
        record_.place,
        fmt::format("the messages have a place for image {}, and the record lists {}", index + 1, column_.size()),
        R"(List one for each placeholder in the `images` field, or in the one that `field_images` names)");
  }
  is_shown_[index] = true;
  return column_[index];
}

void RecordImages::show(const Json& source) {
  auto found = std::ranges::find(read_, source, [](const auto& entry) -> const Json& { return entry.first; });
  if (found == read_.end())
    found =
        read_.emplace(found, source, read_image(source, codec_.images.required(record_.place), record_.place, files_));
  last_.push_back(found->second);
}

Json RecordImages::for_template(Json messages) {
  last_.clear();
  if (has_column_) {
    for (Json& message : messages) message["content"] = with_placeholders_apart(message["content"]);
    const auto user = std::ranges::find_if(messages, [](const Json& message) { return message.at("role") == "user"; });
    if (!column_.empty() && user != messages.end() && std::ranges::none_of(messages, shows_image)) {
      Json& content = (*user)["content"] = parts_of((*user)["content"]);
      content.insert(content.begin(), column_.size(), image_part(nullptr));
    }
  }
  size_t placeholders = 0;
  for (Json& message : messages) {
    if (codec_.images.template_takes_only_parts) message["content"] = parts_of(message["content"]);
    if (!shows_image(message)) continue;
    codec_.images.required(record_.place);
    for (Json& part : message["content"]) {
      if (!is_image_part(part)) continue;
      const Json& source = part.at("source");
      const bool is_index = source.is_number_integer() && source >= 0;
      show(source.is_null() ? from_column(placeholders++) : is_index ? from_column(source) : source);
      part.erase("source");
    }
  }
  const auto names_image = [](const Json& message) {
    return json_line(message.at("content")).find(image_placeholder) != std::string::npos;
  };
  lacks_image_ =
      lacks_image_ || (codec_.images.are_supported && last_.empty() && std::ranges::any_of(messages, names_image));
  return messages;
}

std::vector<Image> RecordImages::expand(std::vector<TokenId>& ids, std::vector<TokenId>* labels) const {
  if (last_.empty()) return {};
  const ImageProcessor& processor = codec_.images.required(record_.place);
  const TokenId image_id = codec_.tokenizer.id_of(processor.image_token).value();
  if (const int64_t written = std::ranges::count(ids, image_id); written != std::ssize(last_)) {
    throw InputError(
        record_.place,
        fmt::format("the conversation has {} image{}, and as the chat template writes it, {} of the token {}",
                    last_.size(), last_.size() == 1 ? "" : "s", written, processor.image_token),
        written > std::ssize(last_) ? "Remove that token from the text"
                                    : "Use the model's own chat template, and put images in the user's turns");
  }
  std::vector<Image> images = last_;
  for (int64_t end = 0; Image& image : images) {
    const std::vector<TokenId> own = codec_.tokenizer.encode(processor.text(processor.layout(image.size)), false).ids;
    image.tokens = {std::find(ids.begin() + end, ids.end(), image_id) - ids.begin(), std::ssize(own)};
    end = image.tokens.end();
    ids.insert(ids.erase(ids.begin() + image.tokens.first), own.begin(), own.end());
    if (labels != nullptr) labels->insert(labels->erase(labels->begin() + image.tokens.first), own.size(), not_trained);
    for (auto tile = own.begin(); (tile = std::find(tile, own.end(), image_id)) != own.end();
         tile += image.grid.tokens())
      image.tile_starts.push_back(tile - own.begin());
  }
  return images;
}

void RecordImages::require_all_shown() const {
  if (const int64_t shown = std::ranges::count(is_shown_, true); shown < std::ssize(column_)) {
    throw InputError(
        record_.place,
        fmt::format("the record lists {} images, and its messages have a place for {}", column_.size(), shown),
        R"(Write `<image>` or {"type": "image"} once for each, or remove the record)");
  }
}

}  // namespace drover::data
