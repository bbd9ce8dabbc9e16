#include "train/objectives/rollout.h"

#include "config/rewards.h"
#include "data/scored_text.h"
#include "train/objectives/toolbox.h"

namespace drover::train {
namespace {

// An environment may give the only reward.
bool is_rewarded(const config::TrlConfig& trl) { return !trl.rewards.empty() || trl.uses_tools(); }

}  // namespace

Rollout complete_prompts(const LoadedModel& policy, Toolbox* tools, const data::SampleSet& prompts,
                         std::span<const Draw> draws, const Decoding& decoding, bool skips_special_tokens) {
  Rollout rollout{prompts};
  if (tools != nullptr) {
    tools->complete(draws, decoding, rollout);
    return rollout;
  }
  std::vector<engine::Request> requests;
  for (const Draw& draw : draws)
    requests.push_back({prompts[draw.prompt].ids, draw.random, prompts.images(draw.prompt)});
  for (size_t index = 0; const engine::Completion& completion : complete(policy, requests, decoding)) {
    const int64_t prompt = draws[index++].prompt;
    rollout.add(prompt, prompts[prompt].ids, completion, text_of(policy, completion, skips_special_tokens));
  }
  return rollout;
}

Rollout sample_rollout(const LoadedModel& policy, Toolbox* tools, const data::SampleSet& prompts,
                       std::span<const data::Sequence> sequences, int64_t group, std::optional<int64_t> step) {
  const config::Config& config = policy.run_config();
  std::vector<Draw> draws;
  for (uint64_t index = 0; index < sequences.size() * group; ++index) {
    const int64_t prompt = sequences[index / group].front();
    draws.push_back({prompt, step ? RandomStream(config.seed, "rollout", {static_cast<uint64_t>(*step), index})
                                  : RandomStream(config.seed, "evaluation rollout", {static_cast<uint64_t>(prompt)})});
  }
  const config::TrlConfig& trl = config.trl;
  const Decoding decoding{trl.max_completion_length,
                          {trl.temperature.value(), trl.top_k, trl.top_p, trl.min_p},
                          policy.choices().rollout_batch_size,
                          std::min(group, trl.completions_with_same_prompt()),
                          policy.choices().merges_lora};
  return complete_prompts(policy, tools, prompts, draws, decoding, true);
}

Rollout::Reply& Rollout::add(int64_t prompt, std::span<const data::TokenId> prompt_ids, engine::Completion completion,
                             std::string text) {
  sequences.sequences.push_back({std::ssize(replies)});
  Reply& reply = replies.emplace_back(prompt, std::move(completion), std::move(text), tokens());
  std::vector<data::TokenId> ids(prompt_ids.begin(), prompt_ids.end()), labels(ids.size(), data::not_trained);
  for (std::vector<data::TokenId>* list : {&ids, &labels})
    list->insert(list->end(), reply.completion.tokens.begin(), reply.completion.tokens.end());
  for (const int64_t place : reply.completion.given) labels[prompt_ids.size() + place] = data::not_trained;
  // The last token is a target, and no input.
  const size_t inputs = ids.size() - 1;
  sequences.samples.add(
      {std::span(ids).first(inputs), std::span(labels).first(inputs), prompts[prompt].place, labels.back()});
  return reply;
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
    selected.insert(selected.end(), first, first + reply.completion.sampled_tokens());
  }
  return selected;
}

Means Rollout::means(const config::TrlConfig& trl) const {
  const std::vector<std::string> names = config::reward_names(trl.rewards);
  Means means;
  for (const Reply& reply : replies) {
    const auto length = static_cast<double>(reply.completion.sampled_tokens());
    means.add("reward", reply.reward.value_or(0), reply.reward ? 1 : 0);
    for (size_t index = 0; index < names.size(); ++index)
      means.add("reward/" + names[index], reply.scores[index].value_or(0), reply.scores[index] ? 1 : 0);
    if (is_rewarded(trl)) means.add("unrewarded", reply.reward ? 0 : 1);
    means.add("entropy", reply.completion.entropy, length);
    means.add("completion_length", length);
    means.add("truncated", reply.completion.is_finished ? 0 : 1);
  }
  means.add(logged);
  return means;
}

Json Rollout::line_of(const Reply& reply, int64_t step) const {
  const data::Sample prompt = prompts[reply.prompt];
  Json line = {{"step", step},
               {"source", prompt.place.file},
               {"line", prompt.place.line},
               {"prompt", data::prompt_text(prompt.record)},
               {"completion", reply.text},
               {"truncated", !reply.completion.is_finished}};
  line.insert(reply.logged.begin(), reply.logged.end());
  return line;
}

std::vector<std::string> Rollout::lines(const config::TrlConfig& trl, int64_t step) const {
  const std::vector<std::string> names = config::reward_names(trl.rewards);
  std::vector<std::string> written;
  for (const Reply& reply : replies) {
    if (!trl.log_completions && std::ssize(written) == trl.num_completions_to_print) break;
    Json line = line_of(reply, step);
    if (is_rewarded(trl)) line["reward"] = or_null(reply.reward);
    for (size_t index = 0; index < names.size(); ++index) line["reward/" + names[index]] = or_null(reply.scores[index]);
    if (trl.log_completions) line["completion_ids"] = reply.completion.tokens;
    if (trl.log_completions && trl.uses_tools()) line["tool_token_indices"] = reply.completion.given;
    written.push_back(json_line(line));
  }
  return written;
}

}  // namespace drover::train
