// Brings a record's images into its conversations: first as parts for the chat template, and then as their tokens.
#pragma once

#include "config/data_config.h"
#include "data/image_source.h"
#include "data/text_codec.h"

namespace drover::data {

constexpr std::string_view image_placeholder = "<image>";

// Whether it has a column of images that the run can use, even an empty one.
bool has_image_column(const Record& record, const config::DatasetConfig& dataset, const TextCodec& codec);

// Each image is read once, however many of the record's conversations show it.
class RecordImages {
 public:
  // Keeps the references. Throws InputError for a column of videos or sounds.
  RecordImages(const Record& record, const config::DatasetConfig& dataset, const TextCodec& codec);

  // `messages` as a chat template takes them. If the column has images and no message a placeholder, they open the
  // first user's turn, as in TRL.
  Json for_template(Json messages);
  // Gives each image of those messages its tokens, in place of the one that the template wrote. They are not trained.
  // `labels` may be null.
  std::vector<Image> expand(std::vector<TokenId>& ids, std::vector<TokenId>* labels) const;

  // Whether some conversation so far has `<image>` in its text, and no image. With a column, that is an error.
  bool lacks_image() const { return lacks_image_; }
  void require_all_shown() const;  // Of the column's, by some conversation so far.
  const std::vector<ImageFile>& files() const { return files_; }

 private:
  const Json& from_column(size_t index);
  void show(const Json& source);

  const Record& record_;
  const TextCodec& codec_;
  bool has_column_;
  bool lacks_image_ = false;
  Json column_ = Json::array();
  std::vector<bool> is_shown_;
  std::vector<std::pair<Json, Image>> read_;  // By source.
  std::vector<ImageFile> files_;
  std::vector<Image> last_;
};

}  // namespace drover::data
