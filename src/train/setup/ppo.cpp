#include "train/setup/ppo.h"

#include <fmt/format.h>

namespace drover::train {
namespace {

// Of the ids that both have.
bool reads_same_tokens(const checkpoint::ModelSource& value, const checkpoint::ModelSource& policy) {
  if (value.codec() == nullptr || policy.codec() == nullptr) return true;
  const data::Tokenizer &theirs = policy.codec()->tokenizer, &own = value.codec()->tokenizer;
  for (data::TokenId id = 0; id < std::min(own.size(), theirs.size()); ++id) {
    if (own.token_of(id) != theirs.token_of(id)) return false;
  }
  return true;
}

}  // namespace

void add_value_model(const checkpoint::ModelSource& policy, checkpoint::ModelSource::Text text,
                     AuxiliaryModels& auxiliary_models) {
  const config::Config& run = policy.config();
  const auto reward =
      std::ranges::find(run.trl.rewards, config::RewardConfig::Kind::model, &config::RewardConfig::kind);
  std::optional<std::string> name = run.trl.value_model;
  if (!name && reward != run.trl.rewards.end()) name = reward->text;
  const Place place = run.trl.value_model || !name ? run.place_of("trl.value_model") : reward->place;
  AuxiliaryModel& value =
      add_auxiliary_model(auxiliary_models, ModelRole::value, name ? auxiliary_config(*name, place, run) : run, text);
  value.checkpoint_folder = "value";
  const auto lacks_rows = [&] { return value.source->spec().vocab_size < policy.spec().vocab_size; };
  const bool is_alike = reads_same_tokens(*value.source, policy);
  if (is_alike && lacks_rows() && policy.codec() != nullptr) {
    // Its embedding grows for the policy's added tokens.
    value.config.tokenizer_config = policy.tokenizer_folder();
    value.config.tokens = run.tokens;
    value.config.special_tokens = run.special_tokens;
    value.source.emplace(value.config, text, checkpoint::ModelSource::Rows::for_all_tokens);
  }
  if (!is_alike || lacks_rows()) {
    throw InputError(
        place,
        fmt::format("{} has a different vocabulary from the policy, so it cannot be the value model", name.value()),
        "Set `trl.value_model` to a model with the policy's tokenizer, such as `base_model`");
  }
  checkpoint::ModelSource& source = *value.source;
  if (!source.has_trained_scalar_head()) source.start_at_zero(source.table().at(source.spec().names.head + ".weight"));
}

std::optional<MixedInTexts> prepare_mixed_in(const data::DataContext& policy) {
  if (policy.config.trl.ptx_coef == 0) return std::nullopt;
  config::Config config = policy.config;
  config.global_batch_size = config.trl.ptx_batch_size.value_or(config.sequences_per_update());
  config.rl = config::RlKind::none;
  config.datasets = config.trl.ptx_datasets;
  config.places["datasets"] = config.place_of("trl.ptx_datasets");
  config.test_datasets.clear();
  config.val_set_size = 0;
  data::PreparedData data = data::prepare_data({config, policy.codec, policy.vocabulary});
  return MixedInTexts{std::move(config), std::move(data.train)};
}

}  // namespace drover::train
