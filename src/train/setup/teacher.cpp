#include "train/setup/teacher.h"

#include <fmt/format.h>

namespace drover::train {
namespace {

using Text = checkpoint::ModelSource::Text;

// Empty if there is none. The teacher may have further tokens, which the student will never meet.
std::string vocabulary_difference(const checkpoint::ModelSource& teacher, const checkpoint::ModelSource& student) {
  const int64_t own_rows = teacher.stored_vocabulary(), rows = student.spec().vocab_size;
  if (teacher.codec() == nullptr || student.codec() == nullptr)
    return own_rows == rows ? "" : fmt::format("it has {} tokens, and the student {}", own_rows, rows);
  const data::Tokenizer &own = teacher.codec()->tokenizer, &theirs = student.codec()->tokenizer;
  for (data::TokenId id = 0; id < std::min(theirs.size(), rows); ++id) {
    if (own.token_of(id) == theirs.token_of(id)) continue;
    return fmt::format("the id {} is {:?} for the student, and {} for the teacher", id, theirs.token_of(id),
                       id < own.size() ? fmt::format("{:?}", own.token_of(id)) : "no token");
  }
  return "";
}

}  // namespace

void add_teacher(const checkpoint::ModelSource& student, Text text, AuxiliaryModels& auxiliary_models) {
  const config::Config& run = student.config();
  const Place place = run.place_of("teacher_model");
  config::Config config = auxiliary_config(run.teacher_model.value(), place, run);
  if (!config.lora_model_dir) config = without_adapter(config);
  config.reset<config::OptimizerConfig>();
  config.load_in_4bit = run.teacher_load_in_4bit;
  config.load_in_8bit = run.teacher_load_in_8bit;
  config.qat = {};
  config.use_pose = false;
  config.unfrozen_parameters.clear();
  config.partition_rules.clear();

  if (config.lora_model_dir && text == Text::wanted) {
    const checkpoint::ModelSource whole(config);
    if (const int64_t rows = whole.spec().vocab_size;
        rows != whole.stored_vocabulary() && rows != student.spec().vocab_size)
      throw InputError(place, fmt::format("the teacher {} is an adapter with tokens of its own", *run.teacher_model),
                       "Merge it with `drover merge-lora`, and name the merged model");
  }

  AuxiliaryModel& added =
      auxiliary_models.emplace_back(AuxiliaryModel{.role = ModelRole::teacher, .config = std::move(config)});
  const checkpoint::ModelSource& teacher =
      added.source.emplace(added.config, text, checkpoint::ModelSource::Rows::as_needed, student.spec().vocab_size);
  if (const std::string difference = text == Text::wanted ? vocabulary_difference(teacher, student) : "";
      !difference.empty()) {
    throw InputError(place, fmt::format("the teacher {} has another vocabulary: {}", *run.teacher_model, difference),
                     "Use a teacher with the student's tokenizer, and add no tokens. Or fine-tune on its answers, "
                     "which `drover generate --input` writes");
  }
}

}  // namespace drover::train
