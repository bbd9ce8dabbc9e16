#include "train/objectives/reward_functions.h"

#include <fmt/format.h>

#include <cmath>

#include "base/json.h"
#include "base/log.h"
#include "data/scored_text.h"
#include "train/step/learner.h"

namespace drover::train {
namespace {

// `message` is some sentences.
[[noreturn]] void fail(std::string message) {
  if (message.ends_with('.')) message.pop_back();
  throw StepFailure(message, "Once the reward works, add --auto-resume-from-checkpoints to resume");
}

}  // namespace

RewardFunctions::RewardFunctions(const LoadedModel& policy)
    : policy_(policy), rewards_(policy.run_config().trl.rewards), rules_(rewards_.size()), models_(rewards_.size()) {
  for (size_t index = 0; index < rewards_.size() && leads_own_replies(policy); ++index) {
    if (rewards_[index].kind != config::RewardConfig::Kind::model) rules_[index] = make_reward_rule(rewards_[index]);
  }
}

void RewardFunctions::apply_rules(Rollout& rollout) const {
  const Range own = leads_own_replies(policy_) ? own_replies(policy_, rollout) : Range();
  Json sent = Json::array();  // Or the text of a failure.
  try {
    for (const Rollout::Reply& reply : std::span(rollout.replies).subspan(own.first, own.count)) {
      const data::Sample prompt = rollout.prompts[reply.prompt];
      for (const std::unique_ptr<RewardRule>& rule : rules_) {
        const std::optional<double> score =
            rule ? rule->score({prompt.record, reply.text, prompt.place}) : std::nullopt;
        sent.push_back(score ? Json(*score) : Json());
      }
    }
  } catch (const std::runtime_error& error) {
    sent = error.what();
  }
  for (size_t count = 0; const std::string& text : policy_.job().world().gather(json_line(sent))) {
    const Json received = Json::parse(text);
    if (received.is_string()) fail(received);
    for (const Json& score : received)
      rollout.replies[count++ / rewards_.size()].scores.push_back(score.is_null() ? std::nullopt
                                                                                  : std::optional<double>(score));
  }
}

void RewardFunctions::apply_model(size_t index, Rollout& rollout) const {
  const LoadedModel& model = *models_[index].model;
  const int64_t most_tokens = models_[index].text_tokens;
  data::SampleSet texts;
  for (const Rollout::Reply& reply : rollout.replies) {
    const data::Sample prompt = rollout.prompts[reply.prompt];
    std::vector<data::TokenId> ids;
    try {
      ids = data::encode_for_scoring(*model.source().codec(), prompt.record, reply.text, prompt.place);
    } catch (const InputError& error) {
      fail(error.what());
    }
    if (std::ssize(ids) > most_tokens) ids.erase(ids.begin(), ids.end() - most_tokens);  // The reply matters most.
    texts.add({ids, std::vector(ids.size(), data::not_trained), prompt.place});
  }
  const RankBatches own = split_among_ranks(model, texts, rollout.sequences.sequences, data::Purpose::evaluation,
                                            [&](data::MicroBatch& batch) { target_scored_tokens(model, batch); });
  for (size_t reply = 0; const float score : score_targets(model, own)) {
    if (!std::isfinite(score)) fail(fmt::format("The reward model {} gives the score {}", rewards_[index].text, score));
    rollout.replies[reply++].scores[index] = score;
  }
}

void RewardFunctions::score(Rollout& rollout) const {
  policy_.job().now_doing("computing rewards");
  apply_rules(rollout);
  for (size_t index = 0; index < rewards_.size(); ++index) {
    if (models_[index].model != nullptr) apply_model(index, rollout);
    for (Rollout::Reply& reply : rollout.replies) {
      if (const std::optional<double> score = reply.scores[index])
        reply.reward = reply.reward.value_or(0) + rewards_[index].weight * *score;
    }
  }
  if (std::ranges::none_of(rollout.replies, [](const Rollout::Reply& reply) { return reply.reward.has_value(); }))
    log_warning(fmt::format("every score of {} completions is null", rollout.replies.size()));
}

}  // namespace drover::train
