#include "train/objectives/rollout.h"

#include "base/json.h"
#include "data/scored_text.h"
#include "train/rewards/rules.h"

namespace drover::train {
namespace {

Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }

std::vector<engine::Completion> complete(const LoadedModel& policy, std::span<const engine::Request> requests,
                                         int64_t group) {
  const config::TrlConfig& trl = policy.run_config().trl;
  const plan::Choices& choices = policy.choices();
  const engine::GenerationOptions options{.max_new_tokens = trl.max_completion_length,
                                          .sampling = {trl.temperature.value(), trl.top_k, trl.top_p},
                                          .stop_tokens = policy.source().stop_tokens(),
                                          .batch_size = choices.rollout_batch_size,
                                          .prompts_per_pass = std::max<int64_t>(1, choices.micro_batch_size / group),
                                          .cached_prompts = plan::cached_prompts(choices.rollout_batch_size, group),
                                          .merges_weights = choices.merges_lora};
  if (choices.fetches_weights()) policy.engine().move_all_weights(params::Move::fetch);
  std::vector<engine::Completion> completions = engine::generate(policy.engine(), policy.shard(), requests, options);
  if (choices.fetches_weights()) policy.engine().move_all_weights(params::Move::release);
  return completions;
}

// In the order of the data-parallel ranks.
std::vector<engine::Completion> gather_completions(const LoadedModel& policy,
                                                   const std::vector<engine::Completion>& own) {
  Json sent = Json::array();
  for (const engine::Completion& completion : own) {
    if (leads_own_replies(policy)) sent.push_back({completion.tokens, completion.is_finished, completion.entropy});
  }
  std::vector<engine::Completion> all;
  for (const std::string& text : policy.job().world().gather(sent.dump())) {
    for (const Json& entry : Json::parse(text)) all.push_back({entry[0], entry[1], entry[2]});
  }
  return all;
}

}  // namespace

Range own_replies(const LoadedModel& policy, const Rollout& rollout) {
  const comm::Mesh& mesh = policy.choices().mesh;
  return even_split(std::ssize(rollout.replies), mesh.data_ranks(), mesh.data_index(policy.shard().at));
}

bool leads_own_replies(const LoadedModel& policy) { return policy.shard().at.pipeline + policy.shard().at.tensor == 0; }

Rollout sample_rollout(const LoadedModel& policy, const data::SampleSet& prompts,
                       std::span<const data::Sequence> sequences, int64_t group, std::optional<int64_t> step) {
  Rollout rollout{prompts};
  for (const data::Sequence& sequence : sequences)
    rollout.replies.insert(rollout.replies.end(), group, {.prompt = sequence.front()});
  const uint64_t seed = policy.run_config().seed;
  const Range own = own_replies(policy, rollout);
  std::vector<engine::Request> requests;
  for (int64_t index = own.first; index < own.end(); ++index) {
    const int64_t prompt = rollout.replies[index].prompt;
    requests.push_back(
        {prompts[prompt].ids,
         step ? RandomStream(seed, "rollout", {static_cast<uint64_t>(*step), static_cast<uint64_t>(index)})
              : RandomStream(seed, "evaluation rollout", {static_cast<uint64_t>(prompt)})});
  }
  std::vector<engine::Completion> completions = gather_completions(policy, complete(policy, requests, group));

  for (int64_t index = 0; Rollout::Reply& reply : rollout.replies) {
    reply.completion = std::move(completions[index]);
    const std::vector<data::TokenId>& tokens = reply.completion.tokens;
    reply.text = policy.source().codec()->tokenizer.decode(
        std::span(tokens).first(tokens.size() - (reply.completion.is_finished ? 1 : 0)), true);
    reply.first_token = rollout.tokens();
    const data::Sample prompt = prompts[reply.prompt];
    std::vector<data::TokenId> ids(prompt.ids.begin(), prompt.ids.end()), labels(ids.size(), data::not_trained);
    // The last token is a target, and no input.
    for (std::vector<data::TokenId>* list : {&ids, &labels})
      list->insert(list->end(), tokens.begin(), tokens.end() - 1);
    rollout.sequences.samples.add({ids, labels, prompt.place, tokens.back()});
    rollout.sequences.sequences.push_back({index++});
  }
  return rollout;
}

std::vector<std::optional<double>> Rollout::rewards() const {
  std::vector<std::optional<double>> all(replies.size());
  std::ranges::transform(replies, all.begin(), &Reply::reward);
  return all;
}

std::vector<float> Rollout::select(const std::vector<float>& values, std::span<const data::Sequence> some) const {
  std::vector<float> selected;
  for (const data::Sequence& sequence : some) {
    const Reply& reply = replies[sequence.front()];
    const auto first = values.begin() + reply.first_token;
    selected.insert(selected.end(), first, first + std::ssize(reply.completion.tokens));
  }
  return selected;
}

Means Rollout::means(const config::TrlConfig& trl) const {
  const std::vector<std::string> names = reward_names(trl.rewards);
  Means means;
  for (const Reply& reply : replies) {
    const auto length = static_cast<double>(reply.completion.tokens.size());
    means.add("reward", reply.reward.value_or(0), reply.reward ? 1 : 0);
    for (size_t index = 0; index < names.size(); ++index)
      means.add("reward/" + names[index], reply.scores[index].value_or(0), reply.scores[index] ? 1 : 0);
    means.add("unrewarded", reply.reward ? 0 : 1);
    means.add("entropy", reply.completion.entropy, length);
    means.add("completion_length", length);
    means.add("truncated", reply.completion.is_finished ? 0 : 1);
  }
  return means;
}

std::vector<std::string> Rollout::lines(const config::TrlConfig& trl, int64_t step) const {
  const std::vector<std::string> names = reward_names(trl.rewards);
  std::vector<std::string> written;
  for (const Reply& reply : replies) {
    if (!trl.log_completions && std::ssize(written) == trl.num_completions_to_print) break;
    const data::Sample prompt = prompts[reply.prompt];
    Json line = {{"step", step},
                 {"source", prompt.place.file},
                 {"line", prompt.place.line},
                 {"prompt", data::prompt_text(prompt.record)},
                 {"completion", reply.text},
                 {"truncated", !reply.completion.is_finished},
                 {"reward", or_null(reply.reward)}};
    for (size_t index = 0; index < names.size(); ++index) line["reward/" + names[index]] = or_null(reply.scores[index]);
    if (trl.log_completions) line["completion_ids"] = reply.completion.tokens;
    written.push_back(json_line(line));
  }
  return written;
}

}  // namespace drover::train
