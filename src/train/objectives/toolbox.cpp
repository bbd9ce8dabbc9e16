#include "train/objectives/toolbox.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>

#include "base/log.h"
#include "engine/generation/dialogue.h"
#include "train/step/learner.h"

namespace drover::train {
namespace {

// Joins the lists of the ranks that lead their completions.
Json joined_over_ranks(const LoadedModel& policy, const Json& own) {
  Json all = Json::array();
  for (const std::string& text : policy.job().world().gather(leads_own_completions(policy) ? json_line(own) : "[]")) {
    for (Json& item : Json::parse(text)) all.push_back(std::move(item));
  }
  return all;
}

}  // namespace

Toolbox::Toolbox(const LoadedModel& policy)
    : policy_(policy),
      config_(policy.run_config()),
      place_(config_.place_of(config_.trl.tools.empty() ? "trl.environment_factory" : "trl.tools")),
      templates_(config_, *policy.source().codec()),
      syntax_(policy.source().codec()->required_chat(place_), place_),
      python_(policy) {
  const config::TrlConfig& trl = config_.trl;
  constexpr int64_t as_long_as_calls = 10;  // Imports can be slow.
  Json loaded = python_.ask(
      "load", {{"functions", trl.tools}, {"factories", trl.environment_factory}, {"folder", trl.tool_folder.value()}},
      "a tool or an environment", as_long_as_calls);
  try {
    python_.check();
  } catch (const StepFailure& failure) {
    throw InputError(place_, failure.what(), "No step has been taken");
  }
  loaded = Json::parse(policy.job().world().from_leader(json_line(loaded)));
  schemas_ = loaded.at("schemas");
  if (trl.rewards.empty() && loaded.at("gives_rewards") == false) {
    throw InputError(place_, "nothing scores the completions",
                     "Give the environment a `get_reward` method, or list functions under `trl.reward_funcs`");
  }
}

std::string Toolbox::environment_of(const Json& record, const Place& place) const {
  if (!record.at("prompt").is_array()) {
    throw InputError(place, "the prompt is plain text, and tools need a conversation",
                     "Set `type: chat_template` for the dataset");
  }
  if (schemas_.contains("")) return "";
  const Json name = record.at("fields").value("environment", Json());
  if (name.is_string() && schemas_.contains(name.get<std::string>())) return name;
  throw InputError(place, fmt::format("the field `environment` is {}, which names no environment", json_line(name)),
                   fmt::format("Use `{}`", fmt::join(std::views::keys(config_.trl.environment_factory), "` or `")));
}

Toolbox::Start Toolbox::start_of(const data::Sample& prompt, const std::string& observation) const {
  const Json record = Json::parse(prompt.record);
  Start start{record.at("prompt"),
              {},
              {.place = prompt.place,
               .chat = templates_.of({record.at("fields"), prompt.place}),
               .tools = &schemas_.at(environment_of(record, prompt.place))}};
  if (Json& content = start.prompt.back()["content"]; content.is_string()) {
    content = content.get<std::string>() + observation;
  } else if (!observation.empty()) {
    content.push_back({{"type", "text"}, {"text", observation}});
  }
  const Json& tools = *start.conversation.tools;
  const std::string text =
      start.conversation.chat->render(start.prompt, tools.empty() ? Json() : tools, true, prompt.place).text;
  start.ids = policy_.source().codec()->tokenizer.encode(text, false).ids;
  engine::check_prompt(policy_.source().spec(), policy_.source().codec()->tokenizer, start.ids, prompt.place);
  if (std::ssize(start.ids) > config_.sequence_len) {
    throw InputError(
        prompt.place,
        fmt::format("with its tools{}, the prompt has {} tokens, and `sequence_len` is {}",
                    observation.empty() ? "" : " and its observation", start.ids.size(), config_.sequence_len),
        "Raise `sequence_len`");
  }
  return start;
}

std::vector<Toolbox::Start> Toolbox::start(const data::SampleSet& prompts, std::span<const Draw> draws) try {
  const Range own = own_completions(policy_, std::ssize(draws));
  Json records = Json::array();
  for (const Draw& draw : draws.subspan(own.first, own.count)) {
    const Json record = Json::parse(prompts[draw.prompt].record);
    const std::string name = environment_of(record, prompts[draw.prompt].place);
    Json fields = record.at("fields");
    if (!name.empty()) fields.erase("environment");
    records.push_back(Json::array({name, fields}));
  }
  const Json reset = python_.ask("reset", {{"records", records}, {"first", own.first}}, "An environment",
                                 std::max<int64_t>(1, own.count));
  python_.check();
  std::vector<Start> starts;
  for (const Json& observation : joined_over_ranks(policy_, reset.is_null() ? reset : reset.at("observations"))) {
    const int64_t index = std::ssize(starts);
    starts.emplace_back(start_of(prompts[draws[index].prompt], observation)).conversation.index = index;
  }
  return starts;
} catch (const InputError& error) {
  throw StepFailure(error.what(), "Then add --auto-resume-from-checkpoints to resume");
}

void Toolbox::try_out(Rollout& rollout) {
  for (int64_t index = 0; index < rollout.prompts.size(); ++index)
    environment_of(Json::parse(rollout.prompts[index].record), rollout.prompts[index].place);
  int64_t longest = 0;
  for (int64_t index = 0; index < rollout.prompts.size(); ++index)
    longest = rollout.prompts.length(index) > rollout.prompts.length(longest) ? index : longest;
  log_info(fmt::format("With its tools, the longest prompt has {} tokens",
                       start_of(rollout.prompts[longest], "").ids.size()));
  const std::vector<Start> starts = start(rollout.prompts, std::vector(rollout.replies.size(), Draw{0, {0, "trial"}}));
  for (size_t index = 0; index < starts.size(); ++index)
    rollout.replies[index].chat = {{"prompt", starts[index].prompt}};
}

Json Toolbox::outcome_of(const ToolTurns::Conversation& conversation) {
  const Json reward = config_.trl.environment_factory.empty()
                          ? Json()
                          : python_.ask("reward", {{"rollout", conversation.index}}, "An environment's `get_reward`");
  return {{"messages", conversation.messages},
          {"calls", conversation.calls},
          {"failures", conversation.failures},
          {"lost_results", conversation.lost_results},
          {"reward", reward}};
}

void Toolbox::complete(std::span<const Draw> draws, Decoding decoding, Rollout& rollout) {
  const std::vector<Start> starts = start(rollout.prompts, draws);
  const Range own = own_completions(policy_, std::ssize(draws));
  std::vector<engine::Request> requests;
  std::vector<ToolTurns::Conversation> conversations;
  for (int64_t index = 0; index < std::ssize(draws); ++index) {
    requests.push_back({starts[index].ids, draws[index].random});
    if (own.contains(index)) conversations.push_back(starts[index].conversation);
  }
  ToolTurns turns(policy_, syntax_, python_, std::move(conversations));
  decoding.responder = &turns;
  const std::vector<engine::Completion> completions = train::complete(policy_, requests, decoding);
  Json outcomes = Json::array();
  for (int64_t request = 0; request < own.count; ++request)
    outcomes.push_back(outcome_of(turns.finish(request, completions[own.first + request])));
  python_.check();

  for (size_t index = 0; const Json& outcome : joined_over_ranks(policy_, outcomes)) {
    const Json& messages = outcome["messages"];
    Rollout::Reply& reply = rollout.add(draws[index].prompt, starts[index].ids, completions[index],
                                        messages.back()["role"] == "assistant" ? messages.back()["content"] : "");
    reply.chat = {{"prompt", starts[index++].prompt}, {"messages", messages}};
    reply.logged["messages"] = messages;
    rollout.logged.add("tool_calls", outcome["calls"]);
    rollout.logged.add("tool_failures", outcome["failures"], outcome["calls"]);
    rollout.logged.add("tool_results_dropped", outcome["lost_results"] == true ? 1 : 0);
    if (outcome["lost_results"] == true && !std::exchange(has_dropped_results_, true))
      log_warning(
          fmt::format("a tool's result for {} does not fit into its completion, which ends with the call. Raise "
                      "`trl.max_completion_length` if `tool_results_dropped` stays high",
                      rollout.prompts[reply.prompt].place.str()));
    if (outcome["reward"].is_null() || outcome["reward"]["scores"][0].is_null()) continue;
    const std::string name = "reward/" + outcome["reward"]["name"].get<std::string>();
    reply.reward = outcome["reward"]["scores"][0].get<double>();
    reply.logged[name] = *reply.reward;
    rollout.logged.add(name, *reply.reward);
  }
}

}  // namespace drover::train
