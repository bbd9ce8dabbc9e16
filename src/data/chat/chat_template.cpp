#include "data/chat/chat_template.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/digest.h"
#include "base/json.h"
#include "data/chat/turns.h"
#include "data/jinja/template.h"

namespace drover::data {
namespace {

using jinja::Value;
using Cause = jinja::Error::Cause;

// The fields of a message that hold what its speaker says. The others, such as the role, belong to the header.
constexpr std::array<std::string_view, 9> spoken_fields = {"content",           "tool_calls", "function_call",
                                                           "reasoning_content", "reasoning",  "thinking",
                                                           "thought",           "tool_plan",  "refusal"};

Value to_value(const Json& json, jinja::Source source = jinja::no_source, int depth = 0) {
  const jinja::Nesting nesting(depth, jinja::max_value_depth, "the nesting of a value");
  if (json.is_string()) return Value(jinja::Text(json.get<std::string>(), source));
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_unsigned()) return Value::unsigned_integer(json.get<uint64_t>());
  if (json.is_number_integer()) return Value::integer(json.get<int64_t>());
  if (json.is_number_float()) return Value::real(json.get<double>());
  if (json.is_array()) {
    jinja::List list{.source = source};
    for (const Json& item : json) list.items.push_back(to_value(item, source, depth));
    return Value(std::move(list));
  }
  if (!json.is_object()) return Value::none();
  jinja::Dict dict{.source = source};
  for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
    dict.entries.emplace_back(Value(jinja::Text(key, source)), to_value(item, source, depth));
  }
  return Value(std::move(dict));
}

// The messages as the template sees them, each marked with its index.
struct Conversation {
  Value messages;
  std::vector<MessageFacts> facts;

  explicit Conversation(const Json& json) {
    jinja::List list;
    for (const Json& message : json) {
      const auto index = static_cast<jinja::Source>(facts.size());
      jinja::Dict dict{.stands_for = index};
      for (const auto& [key, field] : message.get_ref<const Json::object_t&>()) {
        const bool spoken = std::ranges::find(spoken_fields, key) != spoken_fields.end();
        dict.entries.emplace_back(Value::string(key), to_value(field, spoken ? index : jinja::no_source));
      }
      const auto has = [&](std::string_view key) { return dict.find(key) && dict.find(key)->truthy(); };
      const auto role = message.find("role");
      facts.push_back({role != message.end() && (*role == "assistant" || *role == "model"),
                       has("tool_calls") || has("function_call"), has("content")});
      list.items.emplace_back(std::move(dict));
    }
    messages = Value(std::move(list));
  }
};

// A few templates take content only as a list of parts.
Json known_conversation(size_t length, bool in_parts) {
  constexpr std::array texts = {"One?", "Two.", "Three?", "Four."};
  Json messages = Json::array();
  for (size_t i = 0; i < length; ++i) {
    const Json content = in_parts ? Json::array({{{"type", "text"}, {"text", texts[i]}}}) : Json(texts[i]);
    messages.push_back({{"role", i % 2 == 0 ? "user" : "assistant"}, {"content", content}});
  }
  return messages;
}

// One of a model's templates, ready to run.
class Renderer {
 public:
  Renderer(std::string_view text, Value variables, const std::tm& now)
      : template_(text), variables_(std::move(variables)), now_(now) {
    const Value* eos_token = variables_.dict().find("eos_token");
    if (eos_token && eos_token->is(jinja::Type::text)) style_.eos_token = eos_token->str();
    style_.has_generation_blocks = template_.has_generation_blocks();
    for (const bool in_parts : {false, true}) {
      for (const Json& tools : {Json(), Json::array()}) {
        if (learn_style(in_parts, tools)) return;
      }
    }
  }

  RenderedChat render(const Json& messages, const Json& tools, bool add_generation_prompt) const {
    const Conversation conversation(messages);
    const jinja::Text text = run(conversation, tools, add_generation_prompt);
    return {text.str(), find_turns(text, conversation.facts, style_)};
  }

  bool uses_variable(std::string_view name) const { return template_.uses_variable(name); }

  // The day, and a rendering that shows any finer time that the template prints.
  std::string dependence_on_time() const {
    if (!uses_variable("strftime_now")) return "";
    return fmt::format("{} {} {}", now_.tm_year, now_.tm_yday, known_rendering_);
  }

 private:
  jinja::Text run(const Conversation& conversation, const Json& tools, bool add_generation_prompt) const {
    // The first entry of a name wins.
    jinja::Dict all;
    all.entries.reserve(variables_.dict().entries.size() + 5);
    const auto add = [&](std::string_view name, Value value) {
      all.entries.emplace_back(Value::string(name), std::move(value));
    };
    add("messages", conversation.messages);
    add("add_generation_prompt", Value::boolean(add_generation_prompt));
    if (!tools.is_null()) add("tools", to_value(tools));
    for (const auto& [name, value] : variables_.dict().entries)
      all.entries.emplace_back(name.borrowed(), value.borrowed());
    add("tools", Value::none());
    add("documents", Value::none());
    return template_.render(all, now_);
  }

  // A template that rejects every known conversation gets no style, and its turns come from the marks alone.
  bool learn_style(bool in_parts, const Json& tools) {
    try {
      const Conversation question(known_conversation(1, in_parts));
      const StyleSamples samples{run(question, tools, false).str(), run(question, tools, true).str(),
                                 run(Conversation(known_conversation(4, in_parts)), tools, false)};
      learn_turn_style(samples, style_);
      known_rendering_ = samples.prompted;
      return !style_.header.empty() || !style_.stop.empty();
    } catch (const jinja::Error& error) {
      if (error.cause == Cause::limit) throw;
      return false;
    }
  }

  jinja::Template template_;
  Value variables_;
  std::tm now_;
  TurnStyle style_;
  std::string known_rendering_;
};

std::string template_name(bool tool_use) { return tool_use ? "tool_use chat template" : "chat template"; }

InputError template_error(const jinja::Error& error, Place place, bool tool_use) {
  place.line = place.line > 0 && error.line > 0 && !tool_use ? place.line + error.line - 1 : 0;
  return {place, fmt::format("line {} of the {}: {}", error.line, template_name(tool_use), error.what()),
          error.cause == Cause::unsupported ? "Write the template without it, or choose another chat template"
                                            : "Fix the template, or choose another chat template"};
}

InputError sample_error(const jinja::Error& error, const Place& sample, const Place& source, bool tool_use) {
  std::string_view problem = error.what();
  problem = problem.substr(0, problem.find_last_not_of(". \n") + 1);
  const std::string line = error.line > 0 ? fmt::format("line {} of ", error.line) : "";
  const std::string origin = source.file.empty() ? "" : fmt::format(" ({})", source.file);
  return {sample,
          fmt::format("{}the {}{} {} this conversation: {}", line, template_name(tool_use), origin,
                      error.cause == Cause::raised ? "rejects" : "fails on", problem),
          "Change the conversation, or choose another chat template"};
}

}  // namespace

struct ChatTemplate::State {
  TemplateSource source;
  std::string variables;
  std::vector<Renderer> renderers;  // The default, then the one for tools if there is one.
};

ChatTemplate::ChatTemplate(TemplateSource source, const Json& variables, const std::tm& now)
    : state_(std::make_unique<State>()) {
  state_->source = std::move(source);
  try {
    const Value values = variables.is_object() ? to_value(variables) : Value(jinja::Dict());
    state_->variables = json_line(variables);
    state_->renderers.emplace_back(state_->source.text, values, now);
    if (state_->source.tool_use_text) state_->renderers.emplace_back(*state_->source.tool_use_text, values, now);
  } catch (const jinja::Error& error) {
    throw template_error(error, state_->source.place, !state_->renderers.empty());
  }
}

ChatTemplate::ChatTemplate(ChatTemplate&&) noexcept = default;
ChatTemplate& ChatTemplate::operator=(ChatTemplate&&) noexcept = default;
ChatTemplate::~ChatTemplate() = default;

const TemplateSource& ChatTemplate::source() const { return state_->source; }

bool ChatTemplate::uses_variable(std::string_view name) const {
  return std::ranges::any_of(state_->renderers, [&](const Renderer& renderer) { return renderer.uses_variable(name); });
}

std::string ChatTemplate::fingerprint() const {
  Digest digest;
  digest.add_field(state_->source.text)
      .add_field(state_->source.tool_use_text.value_or(""))
      .add_field(state_->variables);
  for (const Renderer& renderer : state_->renderers) digest.add_field(renderer.dependence_on_time());
  return digest.hex();
}

RenderedChat ChatTemplate::render(const Json& messages, const Json& tools, bool add_generation_prompt,
                                  const Place& place) const {
  const auto holds_objects = [](const Json& list) {
    return list.is_array() && std::ranges::all_of(list, &Json::is_object);
  };
  if (!holds_objects(messages) || messages.empty()) {
    throw InputError(place, "the conversation is not a list of one or more messages",
                     R"(Write it as [{"role": "user", "content": "..."}, ...])");
  }
  if (!tools.is_null() && !holds_objects(tools)) {
    throw InputError(place, "the tools are not a list of objects", "Give each tool as its JSON schema");
  }
  const bool tool_use = !tools.is_null() && state_->source.tool_use_text;
  try {
    return state_->renderers[tool_use].render(messages, tools, add_generation_prompt);
  } catch (const jinja::Error& error) {
    throw sample_error(error, place, state_->source.place, tool_use);
  }
}

}  // namespace drover::data
