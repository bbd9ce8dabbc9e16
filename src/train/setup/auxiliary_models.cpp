#include "train/setup/auxiliary_models.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "checkpoint/staging.h"
#include "params/placement.h"
#include "train/setup/ppo.h"
#include "train/setup/teacher.h"

namespace drover::train {
namespace {

void add_reward_model(const config::Config& run, ModelRole role, size_t index, checkpoint::ModelSource::Text text,
                      AuxiliaryModels& auxiliary_models) {
  const config::RewardConfig& reward = (role == ModelRole::metric ? run.eval_metrics : run.trl.rewards)[index];
  if (reward.kind != config::RewardConfig::Kind::model) return;
  const config::Config config = auxiliary_config(reward.text, reward.place, run);
  AuxiliaryModel& added =
      add_auxiliary_model(auxiliary_models, role, config.lora_model_dir ? config : without_adapter(config), text);
  added.reward = index;
  if (!added.source->has_trained_scalar_head()) {
    throw InputError(reward.place, fmt::format("{} is not a reward model", reward.text),
                     "Name one that was trained with `reward_model: true`, or saved for sequence classification");
  }
  if (text == checkpoint::ModelSource::Text::wanted && added.source->codec() == nullptr)
    throw InputError(reward.place, fmt::format("{} has no tokenizer", reward.text), "Save its tokenizer beside it");
}

// A model of the run, as one that may own shared weights or use them.
struct Holder {
  const checkpoint::ModelSource& source;
  bool is_trained;

  bool keeps_base_value(const params::Parameter& parameter) const {
    const bool grew = source.spec().vocab_size != source.stored_vocabulary();
    const bool is_of_adapter = source.lora() && (parameter.trainable || (grew && parameter.has_row_per_token()));
    return !is_of_adapter && !(is_trained && parameter.trainable) && parameter.role != params::Role::scalar_head;
  }
};

bool have_same_base(const checkpoint::ModelSource& one, const checkpoint::ModelSource& other) {
  const config::Config &first = one.config(), &second = other.config();
  std::error_code missing;
  const bool is_same = fs::equivalent(first.base_model, second.base_model, missing) ||
                       (first.base_model == second.base_model && first.revision_of_model == second.revision_of_model);
  const int64_t ranks = first.pipeline_parallel_size.value_or(1), blocks = std::ssize(one.spec().blocks);
  const int64_t stages =
      ranks == 1 ? 1 : std::min(ranks, blocks + 1) * std::min(first.virtual_pipeline_size.value_or(1), blocks + 1);
  if (!is_same || first.reinit_weights != second.reinit_weights || one.overrides() != other.overrides()) return false;
  if (one.spec().vision.has_value() != other.spec().vision.has_value()) return false;
  // Added tokens may move a block to another stage. A pipeline that is too long is refused later.
  return stages > blocks ||
         params::stage_units(one.table(), stages, stages - 1) == params::stage_units(other.table(), stages, stages - 1);
}

// A block's matrices are multiplied as one, so it shares all that are not LoRA's, or none.
std::vector<params::ParameterId> shareable(const Holder& weight_owner, const Holder& user) {
  if (!have_same_base(weight_owner.source, user.source)) return {};
  const params::ParameterTable &theirs = weight_owner.source.table(), &own = user.source.table();
  std::vector<params::ParameterId> ids;
  std::vector<bool> is_kept_apart(own.units());
  for (params::ParameterId id = 0; id < own.size(); ++id) {
    const params::Parameter& parameter = own[id];
    const std::optional<params::ParameterId> theirs_id = theirs.find(parameter.name);
    if (theirs_id && theirs[*theirs_id].name == parameter.name && theirs[*theirs_id].shape == parameter.shape &&
        !theirs[*theirs_id].is_shared && weight_owner.keeps_base_value(theirs[*theirs_id]) &&
        user.keeps_base_value(parameter) && parameter.quantisation == theirs[*theirs_id].quantisation &&
        parameter.is_rounded == theirs[*theirs_id].is_rounded &&
        (parameter.tied_name.empty() || parameter.tied_name == theirs[*theirs_id].tied_name)) {
      ids.push_back(id);
    } else if (parameter.is_block_linear() || parameter.role == params::Role::bias) {
      is_kept_apart[parameter.unit] = true;
    }
  }
  std::erase_if(ids, [&](params::ParameterId id) { return is_kept_apart[own[id].unit]; });
  return ids;
}

void share_frozen_weights(const checkpoint::ModelSource& policy, bool trains, AuxiliaryModels& auxiliary_models) {
  std::vector<Holder> holders = {{policy, trains}};
  for (AuxiliaryModel& auxiliary : auxiliary_models) {
    const Holder user{*auxiliary.source, auxiliary.is_trained()};
    std::vector<params::ParameterId> most;
    for (size_t weight_owner = 0; weight_owner < holders.size(); ++weight_owner) {
      std::vector<params::ParameterId> ids = shareable(holders[weight_owner], user);
      if (ids.size() <= most.size()) continue;
      most = std::move(ids);
      auxiliary.weight_owner = weight_owner;
    }
    for (const params::ParameterId id : most) auxiliary.source->use_shared_weight(id);
    holders.push_back(user);
  }
}

}  // namespace

config::Config auxiliary_config(const std::string& name, const Place& place, const config::Config& run) {
  config::Config config = run;
  config.reset<config::BaseModelConfig>();
  config.base_model = name;
  config.expert_parallel_size.reset();
  config.lora_model_dir.reset();
  for (const char* key : {"tokens", "special_tokens", "overrides_of_model_config"}) config.places.erase(key);
  config.places["base_model"] = config.places["lora_model_dir"] = place;
  if (!checkpoint::holds_adapter(name)) return config;

  const checkpoint::AdapterConfig adapter = checkpoint::read_adapter_config(name);
  config = without_adapter(config);
  config.adapter = config::AdapterKind::lora;
  config.lora_model_dir = name;
  config.base_model = adapter.base_model;
  config.revision_of_model = adapter.revision;
  return config;
}

AuxiliaryModel& add_auxiliary_model(AuxiliaryModels& auxiliary_models, ModelRole role, config::Config config,
                                    checkpoint::ModelSource::Text text, checkpoint::ModelSource::Rows rows) {
  config.reward_model = role != ModelRole::reference;
  if (config.reward_model) {
    config.unfrozen_parameters.clear();
    config.partition_rules.clear();
  }
  AuxiliaryModel& auxiliary = auxiliary_models.emplace_back(AuxiliaryModel{.role = role, .config = std::move(config)});
  auxiliary.source.emplace(auxiliary.config, text, rows);
  return auxiliary;
}

std::string AuxiliaryModel::name() const {
  return std::array{"reference model", "reward model", "value model", "metric's model",
                    "teacher"}[static_cast<size_t>(role)];
}

config::Config without_adapter(config::Config config) {
  config.reset<config::LoraConfig>();
  return config;
}

AuxiliaryModels find_auxiliary_models(const checkpoint::ModelSource& policy, bool trains,
                                      checkpoint::ModelSource::Text text) {
  const config::Config& run = policy.config();
  AuxiliaryModels auxiliary_models;
  if (run.has_rewards() && trains && run.trl.beta > 0) {
    // A new adapter adds nothing at step 0.
    config::Config start = run.lora_model_dir ? run : without_adapter(run);
    if (!run.lora_model_dir && run.adapter != config::AdapterKind::none) start.partition_rules.clear();
    const bool grew = policy.spec().vocab_size > policy.stored_vocabulary();
    add_auxiliary_model(
        auxiliary_models, ModelRole::reference, start, text,
        grew ? checkpoint::ModelSource::Rows::for_all_tokens : checkpoint::ModelSource::Rows::as_needed);
  }
  for (size_t index = 0; index < run.trl.rewards.size() && run.has_rewards(); ++index)
    add_reward_model(run, ModelRole::reward, index, text, auxiliary_models);
  if (trains && run.rl == config::RlKind::ppo) add_value_model(policy, text, auxiliary_models);
  share_frozen_weights(policy, trains, auxiliary_models);
  if (run.teacher_model) add_teacher(policy, text, auxiliary_models);
  for (size_t index = 0; index < run.eval_metrics.size() && run.has_evaluation_data(); ++index)
    add_reward_model(run, ModelRole::metric, index, text, auxiliary_models);
  return auxiliary_models;
}

}  // namespace drover::train
