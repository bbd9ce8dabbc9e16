#include "data/questions.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/json.h"
#include "base/log.h"
#include "data/field_account.h"
#include "data/files/dataset_reader.h"
#include "data/format.h"
#include "data/nested_json.h"
#include "data/record_images.h"

namespace drover::data {
namespace {

// A longer prompt keeps its end, which is what the answer goes on from. One with images stays whole.
void add_question(const Question& question, const Record& record, size_t most_tokens, SampleSet& questions) {
  const auto ids =
      std::span(question.ids)
          .last(question.images.empty() ? std::min(question.ids.size(), most_tokens) : question.ids.size());
  questions.add({.ids = ids,
                 .labels = std::vector(ids.size(), not_trained),
                 .place = record.place,
                 .record = question.stored_with(record),
                 .packed_images = pack_images(question.images)});
}

// Samples keep no text, so their records are read again. Records may share a line, and then the tokens tell them apart.
void add_questions_of(const DataContext& context, const EvaluationSet& set, std::multimap<int64_t, Sample> by_line,
                      SampleSet& questions) {
  const config::DatasetConfig& entry = *set.entry;
  const auto no_prompts = [&] {
    return InputError(entry.place, "`eval_metrics` needs prompts to answer, and this dataset has only whole texts",
                      "Give `test_datasets` that hold conversations, or prompts with their answers");
  };
  if (entry.type == config::DatasetType::tokens) throw no_prompts();
  const std::vector<DatasetPart> parts = find_data_files(entry);
  const std::unique_ptr<Format> format =
      choose_format(context.config, entry, first_record(entry, parts), context.codec);
  if (!format->question(first_record(entry, parts))) throw no_prompts();
  DatasetReader reader(entry, parts);
  for (std::optional<Record> record; !by_line.empty() && (record = reader.next());) {
    const auto [begin, end] = by_line.equal_range(record->place.line);
    if (begin == end) continue;
    const Encoded encoded = format->encode(*record);
    const auto found = std::find_if(begin, end, [&](const auto& wanted) {
      const Sample& sample = wanted.second;
      const auto has_it = [&](const Image& image) {
        return std::ranges::count(encoded.images, image.key, &Image::key) > 0;
      };
      return sample.place.file == record->place.file && std::ranges::all_of(sample.images(), has_it) &&
             !std::ranges::search(encoded.ids, sample.second > 0 ? sample.ids.first(sample.second) : sample.ids)
                  .empty();
    });
    if (found == end) continue;
    by_line.erase(found);
    if (const Question question = format->question(*record).value(); !question.ids.empty())
      add_question(question, *record, context.config.sequence_len, questions);
  }
}

// Only how its records become prompts carries over.
config::DatasetConfig entry_for(const PromptFile& file, config::DatasetConfig like) {
  like.place = {"--input"};
  like.path = file.path;
  like.name = like.split = like.revision = like.data_dir = std::nullopt;
  like.data_files.clear();
  like.ds_type = config::DatasetFileType::automatic;
  like.skip = 0;
  like.max_samples.reset();
  if (file.field_prompt) like.custom.field_prompt = like.field_prompt = file.field_prompt;
  if (file.is_chat || (!file.system.empty() && like.type == config::DatasetType::automatic)) {
    like.type = config::DatasetType::chat_template;
    like.custom = {.field_system = like.custom.field_system, .field_prompt = like.custom.field_prompt};
  }
  return like;
}

bool can_read(const FormatInputs& inputs, const Record& record) try {
  return prompts_format(inputs)->question(record).has_value();
} catch (const InputError&) {
  return false;
}

// Returns whether it warned.
bool warn_of_unseen_image(const Record& record, const Question& question, const TextCodec& codec) {
  if (!codec.images.are_supported || !question.images.empty()) return false;
  const auto fields = record.fields.items();
  const bool seems_to_have_one =
      json_line(question.prompt).find(image_placeholder) != std::string::npos ||
      std::any_of(fields.begin(), fields.end(), [](const auto& field) {
        return suggests_images(field.key()) && !is_blank(&field.value()) && !field.value().empty();
      });
  if (seems_to_have_one)
    log_warning(fmt::format(
        "{}: the record seems to be about an image, and the model is shown none. Put it in a field named `image`",
        record.place.str()));
  return seems_to_have_one;
}

void say_how_prompts_are_written(const Question& first, const config::DatasetConfig& entry, bool has_template) {
  if (first.prompt.is_array()) return log_info("The prompts are written with the chat template");
  if (entry.type != config::DatasetType::automatic)
    return log_info("The prompts are written as the `type` of the run's dataset says");
  if (has_template)
    log_warning(
        "the prompts are plain text, so they are continued without the model's chat template. --chat applies it");
}

}  // namespace

SampleSet held_out_questions(const DataContext& context, const std::vector<EvaluationSet>& sets) {
  int64_t all = 0, seen = 0;
  for (const EvaluationSet& set : sets) all += set.samples.size();
  const int64_t count = std::min(all, context.config.eval_generate_samples);
  SampleSet questions;
  for (const EvaluationSet& set : sets) {
    std::multimap<int64_t, Sample> by_line;
    for (int64_t index = 0; index < set.samples.size(); ++index) {
      if (seen++ * count % all < count) by_line.emplace(set.samples[index].place.line, set.samples[index]);
    }
    add_questions_of(context, set, std::move(by_line), questions);
  }
  if (all > 0 && questions.size() == 0) {
    throw InputError(context.config.place_of("eval_metrics"), "no held-out record has a prompt to answer",
                     "Give `test_datasets` that hold conversations, or prompts with their answers");
  }
  return questions;
}

FileQuestions read_questions(const DataContext& context, const PromptFile& file,
                             const std::function<void(const Sample&)>& check) {
  const config::Config& config = context.config;
  config::DatasetConfig entry =
      entry_for(file, config.datasets.empty() ? config::DatasetConfig() : config.datasets.front());
  const std::vector<DatasetPart> parts = find_data_files(entry);
  const Record first = first_record(entry, parts);
  if (first.is_plain_text) {
    throw InputError(
        {first.place.file}, "the file is plain text, and prompts are read from records",
        R"(Write one JSON object on each line, as in {"prompt": "..."}, or pipe the lines in without --input)");
  }
  if (!can_read({config, entry, *context.codec}, first)) {
    if (entry.type != config::DatasetType::automatic && entry.type != config::DatasetType::chat_template)
      log_warning(
          fmt::format("{} does not fit the `type` of the run's dataset, so the prompts are not written as in "
                      "training. --field-prompt names the field that holds them",
                      first.place.str()));
    entry = entry_for(file, {});
  }
  const std::unique_ptr<Format> format = prompts_format({config, entry, *context.codec});

  FileQuestions read;
  SampleSet& samples = read.samples;
  DatasetReader reader(entry, parts);
  bool has_warned = false;
  try {
    while (const std::optional<Record> record = reader.next()) {
      Record asked{record->fields, record->place};
      if (!file.system.empty() && Fields(asked).text_or(entry.custom.field_system, "").empty())
        asked.fields[entry.custom.field_system] = file.system;
      const Question question = format->question(asked).value();
      check({.ids = question.ids, .place = record->place});
      if (samples.size() == 0) say_how_prompts_are_written(question, entry, context.codec->chat.has_value());
      has_warned = has_warned || warn_of_unseen_image(*record, question, *context.codec);
      add_question(question, *record, question.ids.size(), samples);
    }
  } catch (const InputError&) {
    if (samples.size() == 0) throw;
    read.failure = std::current_exception();
  }
  return read;
}

}  // namespace drover::data
