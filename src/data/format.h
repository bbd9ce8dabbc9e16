// A dataset's type: how one record becomes token ids and labels.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/digest.h"
#include "config/config.h"
#include "data/files/record.h"
#include "data/image_source.h"
#include "data/samples.h"
#include "data/tally.h"
#include "data/text_codec.h"

namespace drover::data {

// A record as tokens, before any limit on length.
struct Encoded {
  std::vector<TokenId> ids;
  std::vector<TokenId> labels;
  int64_t seams = 0;            // Trained tokens that also cover masked text.
  std::vector<Remark> remarks;  // Each kind at most once.
  // Set for a document, which is cut into sequences of sequence_len: the line where each one starts.
  std::vector<int64_t> row_lines;
  // Of alignment data, as in Sample. For KTO too, a record with two replies gives a pair.
  int32_t second = 0;
  bool is_undesirable = false;
  std::string record;
  std::vector<Image> images;
  std::vector<ImageFile> image_files;
};

// A record as a prompt for the model to answer.
struct Question {
  std::vector<TokenId> ids;
  Json prompt;                        // Text or messages.
  Json tools;                         // Null without any.
  std::optional<std::string> answer;  // The record's own, as the model would write it.
  std::vector<Image> images;

  std::string stored_with(const Record& record) const;  // As Sample::record.
};

class Format {
 public:
  virtual ~Format() = default;
  virtual std::string_view name() const = 0;
  // Adds all that encode() depends on, apart from the record and sequence_len. A stream's checkpoint keeps the digest,
  // so a new setting may change it only where the setting is not at its default.
  virtual void add_settings(Digest& key) const = 0;
  // May be called from many threads at once.
  virtual Encoded encode(const Record& record) const = 0;
  // Unset for a format whose records are not a prompt and a reply.
  virtual std::optional<Question> question(const Record& /*record*/) const { return std::nullopt; }
};

// These must outlive the Format that is made from them.
struct FormatInputs {
  const config::Config& config;
  const config::DatasetConfig& dataset;
  const TextCodec& codec;
};

// The dataset's `type` or, without one, what the fields of its first record call for: `automatic` for ready token ids,
// and `custom` for a prompt and a completion in plain text.
config::DatasetType settle_type(const config::DatasetConfig& dataset, const Record& first);
std::unique_ptr<Format> make_format(config::DatasetType settled, const config::Config& config,
                                    const config::DatasetConfig& dataset, const TextCodec* codec);
// For a dataset that is not streamed, of whichever kind the run's objective takes.
std::unique_ptr<Format> choose_format(const config::Config& config, const config::DatasetConfig& dataset,
                                      const Record& first, const TextCodec* codec);

std::unique_ptr<Format> alignment_format(const FormatInputs& inputs, const Record& first);
std::unique_ptr<Format> prompts_format(const FormatInputs& inputs);  // That of rollouts, whatever the objective.
std::unique_ptr<Format> chat_format(const FormatInputs& inputs);
std::unique_ptr<Format> alpaca_format(const FormatInputs& inputs);
std::unique_ptr<Format> custom_prompt_format(const FormatInputs& inputs);
std::unique_ptr<Format> prompt_completion_format(const FormatInputs& inputs);
std::unique_ptr<Format> completion_format(const FormatInputs& inputs);
std::unique_ptr<Format> segments_format(const FormatInputs& inputs);
std::unique_ptr<Format> steps_format(const FormatInputs& inputs);

// For prompts in plain text, if the model has a chat template. `plain_type` is the `type` that says that this is meant.
void warn_of_unused_template(const FormatInputs& inputs, std::string_view plain_type);

// The tokens of `encoding`, none of them trained yet.
Encoded untrained(const Encoding& encoding);

// Trains each token that overlaps `span`, and counts those that reach outside it.
void train_span(const Encoding& encoding, Span span, Encoded& encoded);

}  // namespace drover::data
