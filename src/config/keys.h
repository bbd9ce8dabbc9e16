// The table of keys. Parsing, checks, flags, the resolved settings, --help and the reference page all come from it.
#pragma once

#include "config/config.h"
#include "config/table.h"

namespace drover::config {

enum class TemplateSource { tokenizer_default, jinja };
enum class EvalStrategy { no, steps, epoch };

// A Config being read, with the keys that only decide other fields.
struct Draft : Config {
  TemplateSource chat_template = TemplateSource::tokenizer_default;
  std::optional<double> cosine_min_lr_ratio;
  EvalStrategy eval_strategy = EvalStrategy::steps;
};

// The rows are tied to the argument's fields. To apply a key that is refused, give it a field and a row in keys.cpp,
// and take its name out of unapplied_keys.cpp.
Table config_keys(Draft& draft);
Table dataset_keys(DatasetConfig& dataset);

// The parts of those two tables that are noted or refused.
Table unapplied_config_keys(const Condition& with_evaluation_data);
Table unapplied_dataset_keys();

}  // namespace drover::config
