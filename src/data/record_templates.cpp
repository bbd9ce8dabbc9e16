#include "data/record_templates.h"

#include "data/field_account.h"
#include "data/nested_json.h"

namespace drover::data {

ChatTemplate make_chat_template(TemplateSource source, const config::DataConfig& config, const Tokenizer& tokenizer,
                                const Json& kwargs) {
  Json variables = Json::object();
  for (const auto& [role, token] : tokenizer.named_tokens()) variables[role] = token;
  variables.update(kwargs);
  return {std::move(source), variables,
          config.chat_template_date ? parse_date(*config.chat_template_date).value() : local_time_now()};
}

std::shared_ptr<const ChatTemplate> RecordTemplates::of(const Record& record) const {
  const ChatTemplate& usual = codec_.required_chat(record.place);
  const Json* written = Fields(record).use("chat_template_kwargs");
  if (is_blank(written)) return {std::shared_ptr<void>(), &usual};

  constexpr const char* subject = "`chat_template_kwargs`";
  const Json own = with_plain_numbers(unpacked(*written, record.place, subject), record.place);
  const Fields fields(own, record.place, subject);
  Json kwargs = Json::parse(config_.chat_template_kwargs.text);
  for (const auto& [name, value] : own.items()) {
    if (fields.find(name) == nullptr) continue;
    if (usual.uses_variable(name)) {
      kwargs[name] = value;
    } else {
      note_field("chat_template_kwargs." + name, value, record);
    }
  }
  const std::scoped_lock lock(mutex_);
  constexpr size_t most_kept = 64;
  if (made_.size() > most_kept) made_.clear();
  std::shared_ptr<const ChatTemplate>& made = made_[json_line(kwargs)];
  if (!made)
    made = std::make_shared<ChatTemplate>(make_chat_template(usual.source(), config_, codec_.tokenizer, kwargs));
  return made;
}

}  // namespace drover::data
