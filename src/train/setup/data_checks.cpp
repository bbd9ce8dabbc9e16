#include "train/setup/data_checks.h"

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>

#include "backend/backend.h"
#include "base/log.h"
#include "checkpoint/loading/vocabulary.h"
#include "data/scored_text.h"
#include "train/rewards/rules.h"

namespace drover::train {
namespace {

// Returns whether `length` is too long, which for rotary positions is only a warning.
bool check_length(const model::ModelSpec& model, int64_t length, std::string_view subject, const Place& place) {
  if (length <= model.max_positions) return false;
  const InputError excess(
      place, fmt::format("{} {} tokens, but the model has only {} positions", subject, length, model.max_positions),
      fmt::format("Set `sequence_len: {}`{}", model.max_positions,
                  model.has_learned_positions() ? "" : ", unless the model is meant to learn a longer context"));
  if (model.has_learned_positions()) throw InputError(excess);
  log_warning(excess.what());
  return true;
}

std::vector<const data::SampleSet*> all_samples(const data::PreparedData& data) {
  std::vector<const data::SampleSet*> sets = {&data.train};
  for (const data::EvaluationSet& set : data.evaluation) sets.push_back(&set.samples);
  return sets;
}

std::optional<data::Sample> find_longest(const std::vector<const data::SampleSet*>& sets) {
  std::optional<data::Sample> longest;
  for (const data::SampleSet* samples : sets) {
    for (int64_t index = 0; index < samples->size(); ++index) {
      if (!longest || samples->length(index) > std::ssize(longest->ids)) longest = (*samples)[index];
    }
  }
  return longest;
}

void check_positions(const model::ModelSpec& model, const config::Config& config, const data::PreparedData& data) {
  if (config.streams() &&
      check_length(model, config.sequence_len, "a streamed sequence may have", config.place_of("sequence_len")))
    return;
  for (const data::SampleSet* samples : all_samples(data)) {
    for (int64_t index = 0; index < samples->size(); ++index) {
      if (samples->longest_document(index) <= model.max_positions) continue;
      check_length(model, samples->longest_document(index), "the sample has", (*samples)[index].place);
      return;
    }
  }
}

// On-policy distillation on text rewrites the replies, which plain text does not have.
void require_some_prompt(const config::Config& config, const data::SampleSet& texts) {
  if (texts.targets() + texts.size() < texts.tokens() || texts.size() == 0) return;
  throw InputError(config.place_of("kd_on_policy"), "every token of the data is trained, so no sample has a prompt",
                   "Use conversations or prompts with replies, without `train_on_inputs`, or remove `kd_on_policy`");
}

void check_prompts(const PreparedRun& run) {
  const config::Config& config = run.source->config();
  if (run.source->codec() == nullptr)
    throw InputError(config.place_of(config.has_rewards() ? "rl" : "kd_on_policy"),
                     "rollouts need a tokenizer, and the model has none", "Set `tokenizer_config`");
  if (config.data_kind() == config::DataKind::texts) require_some_prompt(config, run.data.train);
  for (const data::SampleSet* prompts : all_samples(run.data)) check_reward_fields(config.trl.rewards, *prompts);
  std::vector<const checkpoint::ModelSource*> readers = {&*run.source};
  for (const AuxiliaryModel& auxiliary : run.auxiliary_models) {
    if (auxiliary.is_trained() || auxiliary.role == ModelRole::teacher) readers.push_back(&*auxiliary.source);
  }
  const int64_t prompt = longest_prompt(config, run.data);
  for (const checkpoint::ModelSource* reader : readers) {
    const model::ModelSpec& model = reader->spec();
    if (!model.has_learned_positions() || config.trl.max_completion_length <= model.max_positions - prompt) continue;
    throw InputError(config.place_of("trl.max_completion_length"),
                     fmt::format("a prompt has {} tokens and its completion up to {}, and {} has {} positions", prompt,
                                 config.trl.max_completion_length, reader->config().base_model, model.max_positions),
                     "Lower `trl.max_completion_length`, or `sequence_len`, which limits the prompts");
  }
}

// Its tokenizer may be finer than the policy's, and a record may be far longer than what the policy was given of it.
int64_t reward_text_tokens(const PreparedRun& run, const AuxiliaryModel& auxiliary) {
  const config::Config& config = run.source->config();
  const checkpoint::ModelSource& reward = *auxiliary.source;
  const bool is_metric = auxiliary.role == ModelRole::metric;
  int64_t prompt = config.sequence_len;
  if (const std::optional<data::Sample> longest =
          find_longest(is_metric ? std::vector{&run.data.questions} : all_samples(run.data))) {
    try {
      prompt = std::min(prompt,
                        2 * std::ssize(data::encode_for_scoring(*reward.codec(), longest->record, "", longest->place)));
    } catch (const InputError&) {
      if (reward.codec()->chat) throw;
      throw InputError(reward.config().place_of("base_model"),
                       "the prompts are chats, and this reward model has no chat template",
                       "Put the one that it was trained with into its folder, as chat_template.jinja");
    }
  }
  const int64_t tokens =
      prompt + 2 * std::min<int64_t>(is_metric ? *config.eval_max_new_tokens : config.trl.max_completion_length,
                                     int64_t{1} << 30);
  return !reward.spec().has_learned_positions() ? tokens : std::min(tokens, reward.spec().max_positions);
}

void check_use_of_images(const checkpoint::ModelSource& source, const data::PreparedData& data) {
  const config::Config& config = source.config();
  if (source.table().trains_tower() && !data.train.has_images())
    log_warning(fmt::format("the vision tower is trained, and the training data has no image. {}",
                            config.lora_model_dir ? "To keep it as it is, merge the adapter and train a new one"
                                                  : "`freeze_mm_modules: true` keeps it as it is"));
  if (source.table().count_elements(true) == 0 && config.freeze_mm_modules)
    throw InputError(config.place_of("freeze_mm_modules"), "with the vision tower frozen, nothing is left to train",
                     "Remove the key, or also train the text model");
  for (const char* key : {"processor_type", "processor_kwargs", "image_size", "max_image_pixels"}) {
    if (config.is_set(key) && !data.has_images())
      log_note(fmt::format("`{}` has no effect, since the data has no images", key));
  }
}

// The rows of the embedding that a run's samples and its checkpoint call for.
int64_t rows_called_for(const PreparedRun& run, const checkpoint::Checkpoint* resumed) {
  int64_t rows = resumed != nullptr ? checkpoint::token_rows_in(resumed->open_weights(), run.source->spec()) : 0;
  std::vector<const data::SampleSet*> sets = all_samples(run.data);
  if (run.mixed_in) sets.push_back(&run.mixed_in->samples);
  for (const data::SampleSet* samples : sets) {
    for (int64_t index = 0; index < samples->size(); ++index)
      rows = std::max<int64_t>(rows, samples->highest_id(index) + 1);
  }
  return rows;
}

}  // namespace

int64_t longest_sample(const data::PreparedData& data) {
  const std::optional<data::Sample> longest = find_longest(all_samples(data));
  return longest ? std::ssize(longest->ids) : 0;
}

int64_t longest_prompt(const config::Config& config, const data::PreparedData& data) {
  return config.trl.uses_tools() ? config.sequence_len : longest_sample(data);
}

data::DataContext data_context(const checkpoint::ModelSource& source) {
  const int64_t tokens = source.codec() != nullptr ? source.codec()->tokenizer.size() : 0;
  return {source.config(), source.codec(), std::max(source.spec().vocab_size, tokens)};
}

data::PreparedData prepare_data_for(const checkpoint::ModelSource& source) {
  backend::apply_thread_count(source.config());
  data::PreparedData data = data::prepare_data(data_context(source));
  check_positions(source.spec(), source.config(), data);
  ::malloc_trim(0);  // What parsing left free would otherwise stay resident beside the tensors.
  return data;
}

PreparedRun::PreparedRun(const config::Config& config, const comm::Job& job, data::Purpose purpose, Data wanted,
                         const checkpoint::Checkpoint* resumed) {
  job.now_doing("preparing the data");
  job.one_rank_first([&] {
    const checkpoint::ModelSource::Text text =
        wanted == Data::wanted ? checkpoint::ModelSource::Text::wanted : checkpoint::ModelSource::Text::left_out;
    auxiliary_models = find_auxiliary_models(source.emplace(config, text), purpose == data::Purpose::training, text);
    for (const auto* rewards : {&config.trl.rewards, &config.eval_metrics}) {
      for (const config::RewardConfig& reward : *rewards) {
        if (reward.kind == config::RewardConfig::Kind::regex) make_reward_rule(reward);  // Only to check its pattern.
      }
    }
    if (wanted == Data::wanted) {
      data = prepare_data_for(*source);
      if (config.has_rollouts()) check_prompts(*this);
      check_reward_fields(config.eval_metrics, data.questions);
      if (purpose == data::Purpose::training) mixed_in = prepare_mixed_in(data_context(*source));
      if (mixed_in) check_positions(source->spec(), mixed_in->config, {mixed_in->samples});
      const int64_t rows = source->spec().vocab_size;
      if (rows < data_context(*source).vocabulary && rows < rows_called_for(*this, resumed)) {
        source.emplace(config, text, checkpoint::ModelSource::Rows::for_all_tokens);
        auxiliary_models = find_auxiliary_models(*source, purpose == data::Purpose::training, text);
      }
    }
    const bool expects_images =
        config.processor_type && !config.has_rollouts() && !source->spec().names.of_tower.empty();
    if (wanted == Data::wanted ? data.has_images() : expects_images) source->add_vision_tower();
    if (wanted == Data::wanted && purpose == data::Purpose::training) check_use_of_images(*source, data);
    for (AuxiliaryModel& auxiliary : auxiliary_models) {
      if (auxiliary.role == ModelRole::teacher && auxiliary.source->spec().has_learned_positions())
        check_positions(auxiliary.source->spec(), config, data);
      if (auxiliary.role == ModelRole::reward || auxiliary.role == ModelRole::metric)
        auxiliary.text_tokens = reward_text_tokens(*this, auxiliary);
    }
  });
}

}  // namespace drover::train
