#include "train/objectives/reward_functions.h"

#include <fmt/format.h>

#include <cmath>

#include "base/json.h"
#include "base/log.h"
#include "data/scored_text.h"
#include "train/rewards/wording.h"
#include "train/step/learner.h"

namespace drover::train {
namespace {

using Kind = config::RewardConfig::Kind;

// `message` is some sentences, and may end in a traceback's lines.
[[noreturn]] void fail(std::string message) {
  if (message.ends_with('\n')) message += "The completions have no scores";
  throw StepFailure(message, "Once the reward works, add --auto-resume-from-checkpoints to resume");
}

Reply reply_in(const Rollout& rollout, const Rollout::Reply& reply) {
  const data::Sample prompt = rollout.prompts[reply.prompt];
  return {prompt.record, reply.text, prompt.place, reply.completion.tokens, &reply.chat};
}

std::optional<double> score_in(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional<double>(value);
}

}  // namespace

RewardFunctions::RewardFunctions(const LoadedModel& policy, Toolbox* tools,
                                 const std::vector<config::RewardConfig>& rewards)
    : policy_(policy), tools_(tools), rewards_(rewards), rules_(rewards.size()), models_(rewards.size()) {
  for (size_t index = 0; index < rewards.size() && leads_own_completions(policy); ++index) {
    const config::RewardConfig& reward = rewards[index];
    if (reward.kind == Kind::function) {
      if ((has_environments() || policy.job().world().leads()) && !python_) python_.emplace(reward.place);
    } else if (reward.kind != Kind::model) {
      rules_[index] = make_reward_rule(reward);
    }
  }
}

void RewardFunctions::apply_rules(Rollout& rollout) const {
  const Range own = leads_own_completions(policy_) ? own_completions(policy_, std::ssize(rollout.replies)) : Range();
  Json sent = Json::array();  // Or the text of a failure.
  try {
    for (const Rollout::Reply& reply : std::span(rollout.replies).subspan(own.first, own.count)) {
      for (const std::unique_ptr<RewardRule>& rule : rules_)
        sent.push_back(or_null(rule ? rule->score(reply_in(rollout, reply)) : std::nullopt));
    }
  } catch (const std::runtime_error& error) {
    sent = error.what();
  }
  for (size_t count = 0; const std::string& text : policy_.job().world().gather(json_line(sent))) {
    const Json received = Json::parse(text);
    if (received.is_string()) fail(received);
    for (const Json& score : received) rollout.replies[count++ / rewards_.size()].scores.push_back(score_in(score));
  }
}

// The first rank gives it all replies, so that a function that compares them sees the same on every layout. But
// environments stay in the Python of the rank that made them, which then scores its own replies.
void RewardFunctions::apply_function(size_t index, Rollout& rollout, const TrainerState& state) const {
  const int64_t count = std::ssize(rollout.replies);
  const Range own = !python_ ? Range() : has_environments() ? own_completions(policy_, count) : Range{0, count};
  Json sent;  // Or the text of a failure.
  try {
    std::vector<Reply> replies;
    for (const Rollout::Reply& reply : std::span(rollout.replies).subspan(own.first, own.count))
      replies.push_back(reply_in(rollout, reply));
    if (!replies.empty()) sent = python_->score(rewards_[index], replies, own.first, state);
  } catch (const RunError& error) {
    sent = error.what();
  }
  for (size_t next = 0; const std::string& text : policy_.job().world().gather(json_line(sent))) {
    const Json answer = Json::parse(text);
    if (answer.is_null()) continue;
    if (answer.is_string()) fail(answer);
    for (size_t place = 0; place < answer.at("scores").size(); ++place) {
      Rollout::Reply& reply = rollout.replies[next++];
      reply.scores[index] = score_in(answer.at("scores").at(place));
      for (const auto& [name, values] : answer.at("columns").items()) {
        if (place < values.size()) reply.logged[name] = values[place];
      }
    }
    for (const Json& metric : answer.at("metrics")) {
      if (metric[1].is_number()) rollout.logged.add("logged/" + metric[0].get<std::string>(), metric[1]);
    }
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

void RewardFunctions::apply_all_but_models(Rollout& rollout, const TrainerState& state) const {
  policy_.job().now_doing("computing rewards");
  apply_rules(rollout);
  for (size_t index = 0; index < rewards_.size(); ++index) {
    if (rewards_[index].kind == Kind::function) apply_function(index, rollout, state);
  }
}

void RewardFunctions::try_out(const data::SampleSet& prompts, int64_t group, const TrainerState& state) const {
  if (prompts.size() == 0) return;
  const std::string text = Json::parse(prompts[0].record).value("answer", "The answer is 42.");
  std::vector<data::TokenId> ids = policy_.source().codec()->tokenizer.encode(text, false).ids;
  if (ids.empty()) ids = {0};
  Rollout rollout{prompts};
  const bool has_function = std::ranges::count(rewards_, Kind::function, &config::RewardConfig::kind) > 0;
  for (int64_t copy = 0; copy < (has_function ? group : 1); ++copy) rollout.add(0, prompts[0].ids, {ids, true}, text);
  try {
    if (tools_ != nullptr) tools_->try_out(rollout);
    apply_all_but_models(rollout, state);
  } catch (const StepFailure& failure) {
    throw InputError({}, failure.what(),
                     fmt::format("That was a trial, with the completion {} for {}. Fix the reward, and run again",
                                 quoted_excerpt(text), prompts[0].place.str()));
  }
}

void RewardFunctions::score(Rollout& rollout, const TrainerState& state) const {
  apply_all_but_models(rollout, state);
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
