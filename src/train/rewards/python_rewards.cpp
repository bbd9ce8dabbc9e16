#include "train/rewards/python_rewards.h"

#include "train/rewards/wording.h"

namespace drover::train {

PythonRewards::PythonRewards(const Place& place) try : python_(link_to_python()) {
} catch (const RunError& error) {
  throw InputError(place, fmt::format("a reward function needs Python, and {}", error.what()),
                   "Set DROVER_PYTHON to a Python that can import the function");
}

Json PythonRewards::score(const config::RewardConfig& reward, std::span<const Reply> replies, int64_t first,
                          const TrainerState& state) const {
  Json request = {
      {"function", reward.text},
      {"folder", reward.folder.value()},
      {"state", {{"global_step", state.global_step}, {"max_steps", state.max_steps}, {"epoch", state.epoch}}}};
  for (const Reply& reply : replies) {
    Json& sent = request["replies"].emplace_back(Json::parse(reply.record));
    sent["completion"] = reply.completion;
    sent["ids"] = reply.ids;
    sent["rollout"] = first++;
    if (reply.chat != nullptr) sent.update(*reply.chat);
  }
  const std::string subject = fmt::format("The reward function `{}`{}", reward.text, in_brackets(reward.place));
  Json answer;
  try {
    answer = python_->ask(request, *reward.timeout * static_cast<double>(replies.size()));
  } catch (const RunError& error) {
    throw RunError(fmt::format("{} {}. See what it printed above. If it is only slow, raise its `timeout`.", subject,
                               error.what()));
  }
  if (answer.contains("error")) throw RunError(fmt::format("{} {}", subject, answer.at("error").get<std::string>()));
  return answer;
}

}  // namespace drover::train
