#include "data/instruction_prompt.h"

#include <utility>

#include "data/conversation.h"

namespace drover::data {
namespace {

config::CustomPrompt with_both_formats(config::CustomPrompt prompt) {
  if (!prompt.no_input_format) prompt.no_input_format = prompt.format.value_or("{instruction} ");
  if (!prompt.format) prompt.format = "{instruction} {input} ";
  return prompt;
}

}  // namespace

InstructionPrompt::InstructionPrompt(config::CustomPrompt settings, const Place& place)
    : settings_(with_both_formats(std::move(settings))),
      system_(settings_.system_format, {"system"}, "system_format", place),
      with_input_(*settings_.format, {"instruction", "input"}, "format", place),
      without_input_(*settings_.no_input_format, {"instruction", "input"}, "no_input_format", place) {}

std::string InstructionPrompt::write(const Record& record, std::vector<Remark>& remarks) const {
  const Fields fields(record);
  const std::string instruction = fields.text(
      settings_.field_instruction, "Add it, or name the prompt's field with `field_instruction` under `type`");
  const std::string input = fields.text_or(settings_.field_input, "");
  const std::string system = fields.text_or(settings_.field_system, settings_.system_prompt);
  if (drops_history(record) || (!input.empty() && !with_input_.shows(1)) || (!system.empty() && !system_.shows(0))) {
    remarks.push_back(Remark::unused_field);
  }
  if (lacks_named_field(record)) remarks.push_back(Remark::absent_field);
  return (system.empty() ? "" : system_.fill({system})) +
         (input.empty() ? without_input_ : with_input_).fill({instruction, input});
}

// These two may be absent, so a misspelt name would otherwise pass unseen.
bool InstructionPrompt::lacks_named_field(const Record& record) const {
  const config::CustomPrompt usual;
  return (settings_.field_input != usual.field_input && !record.fields.contains(settings_.field_input)) ||
         (settings_.field_system != usual.field_system && !record.fields.contains(settings_.field_system));
}

}  // namespace drover::data
