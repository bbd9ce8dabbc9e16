#include "run/data_checks.h"

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>

#include "base/log.h"
#include "checkpoint/vocabulary.h"
#include "data/scored_text.h"
#include "ops/backend.h"
#include "rewards/rules.h"

namespace drover {
namespace {

// Returns whether `length` is too long, which for rotary positions is only a warning.
bool check_length(const ModelDescription& model, int64_t length, std::string_view subject, const Place& place) {
  if (length <= model.max_positions) return false;
  const InputError excess(place,
                          fmt::format("{} {} tokens, and the model {} positions", subject, length, model.max_positions),
                          fmt::format("Set `sequence_len: {}`{}", model.max_positions,
                                      model.rotary ? ", unless the model is meant to learn a longer context" : ""));
  if (!model.rotary) throw InputError(excess);
  log_warning(excess.what());
  return true;
}

std::vector<const SampleSet*> all_samples(const PreparedData& data) {
  std::vector<const SampleSet*> sets = {&data.train};
  for (const EvaluationSet& set : data.evaluation) sets.push_back(&set.samples);
  return sets;
}

std::optional<Sample> find_longest(const PreparedData& data) {
  std::optional<Sample> longest;
  for (const SampleSet* samples : all_samples(data)) {
    for (int64_t index = 0; index < samples->size(); ++index) {
      if (!longest || samples->length(index) > std::ssize(longest->ids)) longest = (*samples)[index];
    }
  }
  return longest;
}

void check_positions(const ModelDescription& model, const Config& config, const PreparedData& data) {
  if (config.streams() &&
      check_length(model, config.sequence_len, "a row of the stream may have", config.place_of("sequence_len")))
    return;
  for (const SampleSet* samples : all_samples(data)) {
    for (int64_t index = 0; index < samples->size(); ++index) {
      if (samples->longest_document(index) <= model.max_positions) continue;
      check_length(model, samples->longest_document(index), "the sample has", (*samples)[index].place);
      return;
    }
  }
}

void check_prompts(const PreparedRun& run) {
  const Config& config = run.blueprint->config();
  if (run.blueprint->codec() == nullptr)
    throw InputError(config.place_of("rl"), "rollouts need a tokenizer, and the model has none",
                     "Set `tokenizer_config`");
  for (const SampleSet* prompts : all_samples(run.data)) check_reward_fields(config.trl.rewards, *prompts);
  std::vector<const Blueprint*> readers = {&*run.blueprint};
  for (const Companion& companion : run.companions) {
    if (companion.is_trained()) readers.push_back(&*companion.blueprint);
  }
  const int64_t prompt = longest_sample(run.data);
  for (const Blueprint* reader : readers) {
    const ModelDescription& model = reader->description();
    if (model.rotary || config.trl.max_completion_length <= model.max_positions - prompt) continue;
    throw InputError(config.place_of("trl.max_completion_length"),
                     fmt::format("a prompt has {} tokens and its completion up to {}, and {} has {} positions", prompt,
                                 config.trl.max_completion_length, reader->config().base_model, model.max_positions),
                     "Lower `trl.max_completion_length`, or `sequence_len`, which limits the prompts");
  }
}

// Its tokenizer may be finer than the policy's, and a record may be far longer than what the policy was given of it.
int64_t reward_text_tokens(const PreparedRun& run, const Blueprint& reward) {
  const Config& config = run.blueprint->config();
  int64_t prompt = config.sequence_len;
  if (const std::optional<Sample> longest = find_longest(run.data)) {
    try {
      prompt =
          std::min(prompt, 2 * std::ssize(encode_for_scoring(*reward.codec(), longest->record, "", longest->place)));
    } catch (const InputError&) {
      if (reward.codec()->chat) throw;
      throw InputError(reward.config().place_of("base_model"),
                       "the prompts are chats, and this reward model has no chat template",
                       "Put the one that it was trained with into its folder, as chat_template.jinja");
    }
  }
  const int64_t tokens = prompt + 2 * std::min<int64_t>(config.trl.max_completion_length, int64_t{1} << 30);
  return reward.description().rotary ? tokens : std::min(tokens, reward.description().max_positions);
}

MixedInTexts prepare_mixed_in(const Blueprint& policy) {
  Config config = policy.config();
  config.global_batch_size = config.trl.ptx_batch_size.value_or(rows_per_update(config));
  config.rl = RlKind::none;
  config.datasets = config.trl.ptx_datasets;
  config.places["datasets"] = config.place_of("trl.ptx_datasets");
  config.test_datasets.clear();
  config.val_set_size = 0;
  PreparedData data = prepare_data({config, policy.codec(), data_context(policy).vocabulary});
  check_positions(policy.description(), config, data);
  return {std::move(config), std::move(data.train)};
}

// The rows of the embedding that a run's samples and its checkpoint call for.
int64_t rows_called_for(const PreparedRun& run, const Checkpoint* resumed) {
  int64_t rows = resumed != nullptr ? token_rows_in(resumed->open_weights(), run.blueprint->description()) : 0;
  std::vector<const SampleSet*> sets = all_samples(run.data);
  if (run.mixed_in) sets.push_back(&run.mixed_in->samples);
  for (const SampleSet* samples : sets) {
    for (int64_t index = 0; index < samples->size(); ++index)
      rows = std::max<int64_t>(rows, samples->highest_id(index) + 1);
  }
  return rows;
}

}  // namespace

int64_t longest_sample(const PreparedData& data) {
  const std::optional<Sample> longest = find_longest(data);
  return longest ? std::ssize(longest->ids) : 0;
}

DataContext data_context(const Blueprint& blueprint) {
  const int64_t tokens = blueprint.codec() != nullptr ? blueprint.codec()->tokenizer.size() : 0;
  return {blueprint.config(), blueprint.codec(), std::max(blueprint.description().vocabulary, tokens)};
}

PreparedData prepare_data_for(const Blueprint& blueprint) {
  ops::apply_thread_count(blueprint.config());
  PreparedData data = prepare_data(data_context(blueprint));
  check_positions(blueprint.description(), blueprint.config(), data);
  ::malloc_trim(0);  // What parsing left free would otherwise stay resident beside the tensors.
  return data;
}

PreparedRun::PreparedRun(const Config& config, const Job& job, Purpose purpose, Data wanted,
                         const Checkpoint* resumed) {
  job.now_doing("preparing the data");
  job.one_rank_first([&] {
    const Blueprint::Text text = wanted == Data::wanted ? Blueprint::Text::wanted : Blueprint::Text::left_out;
    companions = find_companions(blueprint.emplace(config, text), purpose == Purpose::training, text);
    for (const RewardConfig& reward : config.trl.rewards) {
      if (reward.kind == RewardConfig::Kind::regex) make_reward_rule(reward);  // Only to check its pattern.
    }
    if (wanted == Data::wanted) {
      data = prepare_data_for(*blueprint);
      if (config.has_rollouts()) check_prompts(*this);
      if (purpose == Purpose::training && config.trl.ptx_coef > 0) mixed_in = prepare_mixed_in(*blueprint);
      const int64_t rows = blueprint->description().vocabulary;
      if (rows < data_context(*blueprint).vocabulary && rows < rows_called_for(*this, resumed)) {
        blueprint.emplace(config, text, Blueprint::Rows::for_all_tokens);
        companions = find_companions(*blueprint, purpose == Purpose::training, text);
      }
    }
    for (Companion& companion : companions) {
      if (companion.duty == Companion::Duty::reward)
        companion.text_tokens = reward_text_tokens(*this, *companion.blueprint);
    }
  });
}

}  // namespace drover
