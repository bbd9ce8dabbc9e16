#include "train/rewards/field_rule.h"

#include <fmt/format.h>

#include "base/json.h"
#include "base/suggestions.h"
#include "train/rewards/answers.h"
#include "train/rewards/wording.h"

namespace drover::train {
namespace {

InputError missing_field(const config::RewardConfig& reward, const Json& fields, const Place& row) {
  std::vector<std::string> names;
  for (const auto& field : fields.items()) names.push_back(field.key());
  return {
      row, fmt::format("the row has no field `{}`, which a reward{} names", reward.text, in_brackets(reward.place)),
      names.empty() ? "Add the field, with null where the reward does not apply" : suggest_among(reward.text, names)};
}

}  // namespace

bool FieldRule::handles(const config::RewardConfig& reward) {
  return reward.kind == config::RewardConfig::Kind::exact_match ||
         reward.kind == config::RewardConfig::Kind::last_number;
}

std::optional<double> FieldRule::score(const Reply& reply) {
  const std::optional<std::string> expected = expected_answer(reply.record, reply.place);
  if (!expected) return std::nullopt;
  return answer_in(reply.completion) == expected ? 1 : 0;
}

std::optional<std::string> FieldRule::expected_text(std::string_view record, const Place& row) const {
  const Json parsed = Json::parse(record);
  if (reward_.uses_own_answer)
    return parsed.contains("answer") ? std::optional<std::string>(parsed.at("answer")) : std::nullopt;
  const Json& fields = parsed.at("fields");
  if (!fields.contains(reward_.text)) throw missing_field(reward_, fields, row);
  const Json& field = fields.at(reward_.text);
  if (field.is_null()) return std::nullopt;
  if (field.is_structured()) {
    throw InputError(row,
                     fmt::format("the field `{}` is {}, which a reward{} cannot compare with a completion",
                                 reward_.text, field.is_array() ? "a list" : "a mapping", in_brackets(reward_.place)),
                     "Name a field that holds text or a number, or score the row with a `command`");
  }
  return field.is_string() ? field.get<std::string>() : field.dump();
}

std::optional<std::string> FieldRule::expected_answer(std::string_view record, const Place& row) const {
  const std::optional<std::string> text = expected_text(record, row);
  if (!text) return std::nullopt;
  if (std::optional<std::string> answer = answer_in(*text)) return answer;
  const bool is_own = reward_.uses_own_answer;
  throw InputError(row,
                   fmt::format("the {} is {}, with no number for `last_number`{}",
                               is_own ? "answer" : "field `" + reward_.text + "`", quoted_excerpt(*text),
                               in_brackets(reward_.place)),
                   is_own ? "Name a field that holds the number, with null where the metric does not apply"
                          : "Put the answer in it in digits, or make it null where the reward does not apply");
}

std::optional<std::string> FieldRule::answer_in(std::string_view text) const {
  if (reward_.kind == config::RewardConfig::Kind::last_number) return last_number_in(text);
  return std::string(without_surrounding_space(text));
}

}  // namespace drover::train
