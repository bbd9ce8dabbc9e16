#include "methods/judges.h"

#include <fmt/format.h>

#include <cmath>

#include "base/json.h"
#include "base/log.h"
#include "data/scored_text.h"
#include "run/passes.h"

namespace drover {
namespace {

// `message` is some sentences.
[[noreturn]] void fail(std::string message) {
  if (message.ends_with('.')) message.pop_back();
  throw StepFailure(message, "Once the reward works, add --auto-resume-from-checkpoints to go on");
}

}  // namespace

Judges::Judges(const LoadedModel& policy)
    : policy_(policy), rewards_(policy.run_config().trl.rewards), rules_(rewards_.size()), models_(rewards_.size()) {
  for (size_t index = 0; index < rewards_.size() && leads_own_replies(policy); ++index) {
    if (rewards_[index].kind != RewardConfig::Kind::model) rules_[index] = make_reward_rule(rewards_[index]);
  }
}

void Judges::apply_rules(Rollout& rollout) const {
  const Range own = leads_own_replies(policy_) ? own_replies(policy_, rollout) : Range();
  Json sent = Json::array();  // Or the text of a failure.
  try {
    for (const Rollout::Reply& reply : std::span(rollout.replies).subspan(own.first, own.count)) {
      const Sample prompt = rollout.prompts[reply.prompt];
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

void Judges::apply_model(size_t index, Rollout& rollout) const {
  const LoadedModel& model = *models_[index].model;
  const int64_t most_tokens = models_[index].text_tokens;
  SampleSet texts;
  for (const Rollout::Reply& reply : rollout.replies) {
    const Sample prompt = rollout.prompts[reply.prompt];
    std::vector<TokenId> ids;
    try {
      ids = encode_for_scoring(*model.blueprint().codec(), prompt.record, reply.text, prompt.place);
    } catch (const InputError& error) {
      fail(error.what());
    }
    if (std::ssize(ids) > most_tokens) ids.erase(ids.begin(), ids.end() - most_tokens);  // The reply matters most.
    texts.add({ids, std::vector(ids.size(), not_trained), prompt.place});
  }
  const RankBatches own = share_rows(model, texts, rollout.rows.rows, Purpose::evaluation,
                                     [&](MicroBatch& batch) { target_scored_tokens(model, batch); });
  for (size_t reply = 0; const float score : score_targets(model, own)) {
    if (!std::isfinite(score)) fail(fmt::format("The reward model {} gives the score {}", rewards_[index].text, score));
    rollout.replies[reply++].scores[index] = score;
  }
}

void Judges::judge(Rollout& rollout) const {
  policy_.job().now_doing("working out rewards");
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

}  // namespace drover
