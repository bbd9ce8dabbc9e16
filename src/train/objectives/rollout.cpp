#include "train/objectives/rollout.h"

#include "config/rewards.h"
#include "data/scored_text.h"

namespace drover::train {

Rollout sample_rollout(const LoadedModel& policy, const data::SampleSet& prompts,
                       std::span<const data::Sequence> sequences, int64_t group, std::optional<int64_t> step) {
  const config::Config& config = policy.run_config();
  std::vector<engine::Request> requests;
  for (uint64_t index = 0; index < sequences.size() * group; ++index) {
    const int64_t prompt = sequences[index / group].front();
    requests.push_back(
        {prompts[prompt].ids, step ? RandomStream(config.seed, "rollout", {static_cast<uint64_t>(*step), index})
                                   : RandomStream(config.seed, "evaluation rollout", {static_cast<uint64_t>(prompt)})});
  }
  const config::TrlConfig& trl = config.trl;
  const Decoding decoding{trl.max_completion_length,
                          {trl.temperature.value(), trl.top_k, trl.top_p, trl.min_p},
                          policy.choices().rollout_batch_size,
                          group,
                          policy.choices().merges_lora};
  Rollout rollout{prompts};
  for (int64_t index = 0; const engine::Completion& completion : complete(policy, requests, decoding))
    rollout.add(sequences[index++ / group].front(), completion, text_of(policy, completion, true));
  return rollout;
}

void Rollout::add(int64_t prompt, engine::Completion completion, std::string text) {
  sequences.sequences.push_back({std::ssize(replies)});
  const Reply& reply = replies.emplace_back(prompt, std::move(completion), std::move(text), tokens());
  const std::vector<data::TokenId>& written = reply.completion.tokens;
  const data::Sample sample = prompts[prompt];
  std::vector<data::TokenId> ids(sample.ids.begin(), sample.ids.end()), labels(ids.size(), data::not_trained);
  // The last token is a target, and no input.
  for (std::vector<data::TokenId>* list : {&ids, &labels})
    list->insert(list->end(), written.begin(), written.end() - 1);
  sequences.samples.add({ids, labels, sample.place, written.back()});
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
  const std::vector<std::string> names = config::reward_names(trl.rewards);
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
    line["reward"] = or_null(reply.reward);
    for (size_t index = 0; index < names.size(); ++index) line["reward/" + names[index]] = or_null(reply.scores[index]);
    if (trl.log_completions) line["completion_ids"] = reply.completion.tokens;
    written.push_back(json_line(line));
  }
  return written;
}

}  // namespace drover::train
