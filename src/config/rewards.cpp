#include "config/rewards.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/files.h"
#include "config/fields.h"
#include "config/resolve.h"

namespace drover::config {
namespace {

// The key that makes a reward each of RewardConfig's kinds, in their order.
constexpr std::array reward_kinds = {"regex", "exact_match", "last_number", "model", "command", "function"};
constexpr std::string_view score_prefix = "eval_score/";

bool runs_a_program(const RewardConfig& reward) {
  return reward.kind == RewardConfig::Kind::command || reward.kind == RewardConfig::Kind::function;
}

Table reward_keys(RewardConfig& reward) {
  using Kind = RewardConfig::Kind;
  const auto of_kind = [&reward](Kind kind, Field field) {
    field.read = [&reward, kind, read = field.read](const Value& value, Findings& findings) {
      reward.kind = kind;
      read(value, findings);
    };
    return written_if(field, [&reward, kind] { return reward.kind == kind; });
  };
  return {
      {"regex", of_kind(Kind::regex, text(reward.text)), "Scores 1 if this pattern is found in the completion."},
      {"exact_match", of_kind(Kind::exact_match, text(reward.text)),
       "Scores 1 if the completion equals this field of the record. In `eval_metrics`, `true` means the record's own "
       "answer."},
      {"last_number", of_kind(Kind::last_number, text(reward.text)),
       "Scores 1 if the last number in the completion equals the one in this field of the record. In `eval_metrics`, "
       "`true` means the record's own answer."},
      {"model", of_kind(Kind::model, text(reward.text)), "A reward model's folder or Hub id."},
      {"command", of_kind(Kind::command, text_list(reward.command)),
       "A program and its arguments. It reads a JSON line for each completion, and answers with a number or `null`."},
      {"function", of_kind(Kind::function, text(reward.text)),
       "A Python function with the signature of TRL's reward functions, as `module.function`."},
      {"folder", text(reward.folder),
       "Where the function's module is looked for, after the working folder. Unset: beside the config.",
       used_by("`function`", [&reward] { return reward.kind == Kind::function; })},
      {"name", text(reward.name), "Its name in the metrics. Unset: the function's name, or the key of its kind."},
      {"weight", number(reward.weight, any_number), "Its weight in the sum of rewards."},
      {"timeout", timeout(reward.timeout), "How long the command or function may take for each completion.",
       used_by("`command` or `function`", [&reward] { return runs_a_program(reward); })},
  };
}

void read_reward(const Value& entry, RewardConfig& reward, Findings& findings) {
  const Given given = read_mapping(reward_keys(reward), read_as_mapping(entry, findings), findings);
  if (std::ranges::count_if(reward_kinds, [&](const char* kind) { return given.contains(kind); }) != 1) {
    findings.refuse(
        entry.place,
        "a reward needs exactly one of `regex`, `exact_match`, `last_number`, `model`, `command` and `function`",
        "Write each as an entry of its own, as in `- {regex: PATTERN, weight: 1}`");
  }
  if (!runs_a_program(reward)) reward.timeout = RewardConfig().timeout;
}

void resolve_entries(const Config& c, std::vector<RewardConfig>& rewards, Findings& findings) {
  const std::vector<std::string> names = reward_names(rewards);
  for (size_t index = 0; RewardConfig& reward : rewards) {
    if (reward.kind == RewardConfig::Kind::model) reward.text = with_home_expanded(reward.text);
    for (std::string& word : reward.command) word = with_home_expanded(word);
    if (reward.name && names[index] != *reward.name)
      findings.refuse(reward.place, fmt::format("an earlier entry has the name {:?}", *reward.name), "Rename one");
    ++index;
    if (reward.kind != RewardConfig::Kind::function) continue;
    reward.folder = python_folder(c, reward.folder);
    check_python_name(reward.text, reward.place, findings);
  }
}

void resolve_best_metric(Config& c, Findings& findings) {
  const std::string asked = std::exchange(c.metric_for_best_model, std::nullopt).value_or("loss");
  const std::optional<bool> is_greater = std::exchange(c.greater_is_better, std::nullopt);
  if (!c.has_evaluation_data()) return;
  if (asked == "loss" || asked == "eval_loss" || asks_for_nothing(text_value(asked), "0")) {
    if (is_greater == true) {
      findings.refuse(c.place_of("greater_is_better"), "`greater_is_better` would keep the model with the highest loss",
                      "Remove it, or name one of `eval_metrics` in `metric_for_best_model`");
    }
    return;
  }
  std::vector<std::string> choices = {"eval_loss"};
  for (const std::string& name : reward_names(c.eval_metrics)) {
    const std::string& whole = choices.emplace_back(fmt::format("{}{}", score_prefix, name));
    if (asked == name || asked == whole || "eval_" + asked == whole) c.metric_for_best_model = whole;
  }
  if (!c.metric_for_best_model) {
    return findings.refuse(c.place_of("metric_for_best_model"),
                           fmt::format("`metric_for_best_model` is {:?}, which no evaluation measures", asked),
                           fmt::format("Use `{}`, or add it to `eval_metrics`", fmt::join(choices, "` or `")));
  }
  c.greater_is_better = is_greater.value_or(true);
  if (c.target_eval_loss) refuse_both(c, "target_eval_loss", "metric_for_best_model", "Keep one of them", findings);
}

}  // namespace

void check_python_name(const std::string& path, const Place& place, Findings& findings) {
  if (path.find('.') != std::string::npos && path.find_first_of("/: ") == std::string::npos) return;
  findings.refuse(place, fmt::format("{:?} does not name a function", path),
                  "For `accuracy` in mine.py, write `mine.accuracy`");
}

std::string python_folder(const Config& config, const std::optional<std::string>& written) {
  const fs::path file = config.file;
  const bool is_descriptor = file.parent_path().filename() == "fd" || file == "/dev/stdin";
  return with_home_expanded(written.value_or(file.has_parent_path() && !is_descriptor ? file.parent_path() : "."));
}

Field reward_list(std::vector<RewardConfig>& rewards) {
  const auto read = [&](const Value& value, Findings& findings) {
    for (const Value& entry : read_as_list(value, findings)) {
      read_reward(entry, rewards.emplace_back(entry.place), findings);
    }
  };
  const auto write = [&] {
    Value list{Value::Kind::list};
    for (RewardConfig& reward : rewards) list.items.push_back(write_mapping(reward_keys(reward)));
    return list;
  };
  const auto nested = [](const auto& visit) {
    RewardConfig reward;
    visit(reward_keys(reward));
  };
  return {"list of rewards", read, write, nested};
}

std::vector<std::string> reward_names(const std::vector<RewardConfig>& rewards) {
  std::map<std::string, int> counts;
  std::vector<std::string> names;
  for (const RewardConfig& reward : rewards) {
    const std::string name = reward.name.value_or(reward.kind == RewardConfig::Kind::function
                                                      ? reward.text.substr(reward.text.rfind('.') + 1)
                                                      : reward_kinds.at(static_cast<size_t>(reward.kind)));
    const int count = ++counts[name];
    names.push_back(count == 1 ? name : fmt::format("{}_{}", name, count));
  }
  return names;
}

void resolve_rewards(Draft& c, Findings& findings) {
  const std::vector<double>& weights = c.reward_weights;
  if (!weights.empty() && weights.size() != c.reward_funcs.size()) {
    findings.refuse(c.place_of("trl.reward_weights"),
                    fmt::format("`reward_weights` has {} entries, and `reward_funcs` has {}", weights.size(),
                                c.reward_funcs.size()),
                    "Give one for each function. An entry of `trl.rewards` has its own `weight`");
  }
  const size_t listed = c.trl.rewards.size();
  for (size_t index = 0; index < c.reward_funcs.size(); ++index) {
    const std::string& text = c.reward_funcs[index];
    // A run's recorded settings already list it.
    if (std::ranges::count(std::span(c.trl.rewards).first(listed), text, &RewardConfig::text) > 0) continue;
    // As in TRL, a folder or a Hub id is a reward model.
    const bool is_model = text.find('/') != std::string::npos;
    c.trl.rewards.push_back({.place = c.place_of("trl.reward_funcs"),
                             .kind = is_model ? RewardConfig::Kind::model : RewardConfig::Kind::function,
                             .text = text,
                             .weight = index < weights.size() ? weights[index] : 1});
  }
  resolve_entries(c, c.trl.rewards, findings);
}

Table eval_metric_keys(Draft& c, const Condition& with_evaluation_data) {
  const Condition with_metrics = used_by("`eval_metrics`", [&] { return !c.eval_metrics.empty(); });
  return {
      {"eval_metrics", reward_list(c.eval_metrics),
       "Scores of the model's greedy answers to held-out records, logged as `eval_score/NAME`.", with_evaluation_data},
      {"eval_generate_samples", whole(c.eval_generate_samples, 1), "How many held-out records are answered.",
       with_metrics},
      {"eval_max_new_tokens", unset_by(0, whole(c.eval_max_new_tokens, 1)),
       "The maximum length of such an answer, in tokens. Unset: 256, or `trl.max_completion_length`.", with_metrics},
      {"metric_for_best_model", text(c.metric_for_best_model),
       "What the best model and early stopping go by: `eval_loss`, or `eval_score/NAME`. Unset: `eval_loss`.",
       with_evaluation_data},
      {"greater_is_better", truth(c.greater_is_better), "Whether a higher score is better. Unset: true.",
       with_evaluation_data},
  };
}

void resolve_eval_metrics(Draft& c, Findings& findings) {
  resolve_entries(c, c.eval_metrics, findings);
  resolve_best_metric(c, findings);
  if (c.eval_metrics.empty()) return;
  c.eval_max_new_tokens = c.eval_max_new_tokens.value_or(c.trl.max_completion_length);
  if (c.scores_text()) {
    refuse_both(c, "eval_metrics", c.reward_model ? "reward_model" : "process_reward_model",
                "Remove it: a reward model writes no answers", findings);
  }
  for (RewardConfig& metric : c.eval_metrics) {
    metric.uses_own_answer =
        (metric.kind == RewardConfig::Kind::exact_match || metric.kind == RewardConfig::Kind::last_number) &&
        lower_case(metric.text) == "true";
    if (metric.weight != 1)
      findings.note(metric.place, "`weight` has no effect in `eval_metrics`, whose scores are not added up");
  }
}

}  // namespace drover::config
