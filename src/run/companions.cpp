#include "run/companions.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "checkpoint/staging.h"
#include "config/no_adapter.h"
#include "plan/placement.h"

namespace drover {
namespace {

using Duty = Companion::Duty;

// `name` is a model's folder or Hub id, or an adapter's folder. Of the run's settings, those of the policy's own
// weights, tokens and routers do not carry over.
Config config_for(const std::string& name, const Place& place, const Config& run) {
  Config config = run;
  const Config plain;
  config.base_model = name;
  config.revision_of_model = plain.revision_of_model;
  config.tokenizer_config.reset();
  config.overrides_of_model_config = {};
  config.reinit_weights = false;
  config.special_tokens = {};
  config.tokens.clear();
  config.chat_template.reset();
  config.chat_template_jinja.reset();
  config.chat_template_kwargs = {};
  config.eot_tokens.clear();
  config.router_aux_loss_coef.reset();
  config.expert_capacity_factor.reset();
  config.expert_parallel_size.reset();
  config.lora_model_dir.reset();
  for (const char* key : {"tokens", "special_tokens", "overrides_of_model_config"}) config.places.erase(key);
  config.places["base_model"] = config.places["lora_model_dir"] = place;
  if (!holds_adapter(name)) return config;

  const AdapterConfig adapter = read_adapter_config(name);
  config = without_adapter(config);
  config.adapter = AdapterKind::lora;
  config.lora_model_dir = name;
  config.base_model = adapter.base_model;
  config.revision_of_model = adapter.revision;
  return config;
}

// A model that scores may meet any token, since it reads what the policy writes.
Companion& add(Companions& companions, Duty duty, Config config, Blueprint::Text text,
               Blueprint::Rows rows = Blueprint::Rows::for_all_tokens) {
  config.reward_model = duty != Duty::reference;
  if (config.reward_model) {
    config.unfrozen_parameters.clear();
    config.partition_rules.clear();
  }
  Companion& companion = companions.emplace_back(Companion{.duty = duty, .config = std::move(config)});
  companion.blueprint.emplace(companion.config, text, rows);
  return companion;
}

void add_reward_model(const Config& run, size_t index, Blueprint::Text text, Companions& companions) {
  const RewardConfig& reward = run.trl.rewards[index];
  const Config config = config_for(reward.text, reward.place, run);
  Companion& added = add(companions, Duty::reward, config.lora_model_dir ? config : without_adapter(config), text);
  added.reward = index;
  if (!added.blueprint->has_trained_scalar_head()) {
    throw InputError(reward.place, fmt::format("{} is no reward model", reward.text),
                     "Name one that was trained with `reward_model: true`, or saved for sequence classification");
  }
  if (text == Blueprint::Text::wanted && added.blueprint->codec() == nullptr)
    throw InputError(reward.place, fmt::format("{} has no tokenizer", reward.text), "Save its tokenizer beside it");
}

// Of the ids that both have.
bool reads_same_tokens(const Blueprint& value, const Blueprint& policy) {
  if (value.codec() == nullptr || policy.codec() == nullptr) return true;
  const Tokenizer &theirs = policy.codec()->tokenizer, &own = value.codec()->tokenizer;
  for (TokenId id = 0; id < std::min(own.size(), theirs.size()); ++id) {
    if (own.token_of(id) != theirs.token_of(id)) return false;
  }
  return true;
}

void add_value_model(const Blueprint& policy, Blueprint::Text text, Companions& companions) {
  const Config& run = policy.config();
  const auto reward = std::ranges::find(run.trl.rewards, RewardConfig::Kind::model, &RewardConfig::kind);
  std::optional<std::string> name = run.trl.value_model;
  if (!name && reward != run.trl.rewards.end()) name = reward->text;
  const Place place = run.trl.value_model || !name ? run.place_of("trl.value_model") : reward->place;
  Companion& value = add(companions, Duty::value, name ? config_for(*name, place, run) : run, text);
  const auto lacks_rows = [&] { return value.blueprint->description().vocabulary < policy.description().vocabulary; };
  const bool is_alike = reads_same_tokens(*value.blueprint, policy);
  if (is_alike && lacks_rows() && policy.codec() != nullptr) {
    // Its embedding grows for the policy's added tokens.
    value.config.tokenizer_config = policy.tokenizer_folder();
    value.config.tokens = run.tokens;
    value.config.special_tokens = run.special_tokens;
    value.blueprint.emplace(value.config, text, Blueprint::Rows::for_all_tokens);
  }
  if (!is_alike || lacks_rows()) {
    throw InputError(place,
                     fmt::format("{} has other tokens than the policy, so it cannot be the value model", name.value()),
                     "Set `trl.value_model` to a model with the policy's tokenizer, such as `base_model`");
  }
  Blueprint& blueprint = *value.blueprint;
  if (!blueprint.has_trained_scalar_head())
    blueprint.start_at_zero(blueprint.table().at(blueprint.description().names.head + ".weight"));
}

// A model of the run, as one that may lend or borrow.
struct Holder {
  const Blueprint& blueprint;
  bool is_trained;

  bool keeps_base_value(const Parameter& row) const {
    const bool grew = blueprint.description().vocabulary != blueprint.stored_vocabulary();
    const bool is_of_adapter = blueprint.lora() && (row.trainable || (grew && row.has_row_per_token()));
    return !is_of_adapter && !(is_trained && row.trainable) && row.role != Role::scalar_head;
  }
};

bool have_same_base(const Blueprint& one, const Blueprint& other) {
  const Config &first = one.config(), &second = other.config();
  std::error_code missing;
  const bool is_same = fs::equivalent(first.base_model, second.base_model, missing) ||
                       (first.base_model == second.base_model && first.revision_of_model == second.revision_of_model);
  const int64_t stages = first.pipeline_parallel_size.value_or(1);
  if (!is_same || first.reinit_weights != second.reinit_weights || one.overrides() != other.overrides()) return false;
  // Added tokens may move a block to another stage. A pipeline that is too long is refused later.
  return stages > std::ssize(one.description().blocks) ||
         stage_units(one.description(), stages, stages - 1) == stage_units(other.description(), stages, stages - 1);
}

// A block's matrices are multiplied as one, so it borrows all that are not LoRA's, or none.
std::vector<ParameterId> lendable(const Holder& lender, const Holder& borrower) {
  if (!have_same_base(lender.blueprint, borrower.blueprint)) return {};
  const ParameterTable &theirs = lender.blueprint.table(), &own = borrower.blueprint.table();
  std::vector<ParameterId> ids;
  std::vector<bool> is_kept_apart(own.units());
  for (ParameterId id = 0; id < own.size(); ++id) {
    const Parameter& row = own[id];
    const std::optional<ParameterId> lent = theirs.find(row.name);
    if (lent && theirs[*lent].name == row.name && theirs[*lent].shape == row.shape && !theirs[*lent].is_borrowed &&
        lender.keeps_base_value(theirs[*lent]) && borrower.keeps_base_value(row) &&
        row.quantisation == theirs[*lent].quantisation && row.is_rounded == theirs[*lent].is_rounded &&
        (row.tied_name.empty() || row.tied_name == theirs[*lent].tied_name)) {
      ids.push_back(id);
    } else if (row.is_block_linear() || row.role == Role::bias) {
      is_kept_apart[row.unit] = true;
    }
  }
  std::erase_if(ids, [&](ParameterId id) { return is_kept_apart[own[id].unit]; });
  return ids;
}

void share_frozen_weights(const Blueprint& policy, bool trains, Companions& companions) {
  std::vector<Holder> holders = {{policy, trains}};
  for (Companion& companion : companions) {
    const Holder borrower{*companion.blueprint, companion.is_trained()};
    std::vector<ParameterId> most;
    for (size_t lender = 0; lender < holders.size(); ++lender) {
      std::vector<ParameterId> ids = lendable(holders[lender], borrower);
      if (ids.size() <= most.size()) continue;
      most = std::move(ids);
      companion.lender = lender;
    }
    for (const ParameterId id : most) companion.blueprint->borrow(id);
    holders.push_back(borrower);
  }
}

}  // namespace

std::string Companion::name() const {
  return std::array{"reference model", "reward model", "value model"}[static_cast<size_t>(duty)];
}

Config without_adapter(Config config) {
  remove_adapter(config);
  return config;
}

Companions find_companions(const Blueprint& policy, bool trains, Blueprint::Text text) {
  const Config& run = policy.config();
  Companions companions;
  if (!run.has_rollouts()) return companions;
  if (trains && run.trl.beta > 0) {
    // A new adapter adds nothing at step 0.
    Config start = run.lora_model_dir ? run : without_adapter(run);
    if (!run.lora_model_dir && run.adapter != AdapterKind::none) start.partition_rules.clear();
    const bool grew = policy.description().vocabulary > policy.stored_vocabulary();
    add(companions, Duty::reference, start, text, grew ? Blueprint::Rows::for_all_tokens : Blueprint::Rows::as_needed);
  }
  for (size_t index = 0; index < run.trl.rewards.size(); ++index) {
    if (run.trl.rewards[index].kind == RewardConfig::Kind::model) add_reward_model(run, index, text, companions);
  }
  if (trains && run.rl == RlKind::ppo) add_value_model(policy, text, companions);
  share_frozen_weights(policy, trains, companions);
  return companions;
}

}  // namespace drover
