#include "data/call_syntax.h"

#include <algorithm>
#include <cctype>

#include "data/prompt_replies.h"
#include "data/template_habits.h"
#include "data/tools.h"

namespace drover::data {
namespace {

constexpr size_t nowhere = std::string_view::npos;
constexpr const char* known_call_id = "known1234";

bool is_space_byte(char byte) { return std::isspace(static_cast<unsigned char>(byte)) != 0; }

bool is_word_byte(char byte) { return std::isalnum(static_cast<unsigned char>(byte)) != 0 || byte == '_'; }

std::string_view without_final_space(std::string_view text) {
  while (!text.empty() && is_space_byte(text.back())) text.remove_suffix(1);
  return text;
}

size_t common_length(std::string_view one, std::string_view other) {
  return std::ranges::mismatch(one, other).in1 - one.begin();
}

// Where `markup` ends if it starts at `at`. Models are loose with white space, so that is skipped in both.
size_t end_of_markup(std::string_view text, size_t at, std::string_view markup) {
  for (const char byte : markup) {
    if (is_space_byte(byte)) continue;
    while (at < text.size() && is_space_byte(text[at])) ++at;
    if (at >= text.size() || text[at] != byte) return nowhere;
    ++at;
  }
  return at;
}

// Where the JSON object that starts at `at` ends.
size_t end_of_object(std::string_view text, size_t at) {
  bool is_quoted = false;
  for (int depth = 0; at < text.size(); ++at) {
    if (is_quoted && text[at] == '\\') {
      ++at;
    } else if (text[at] == '"') {
      is_quoted = !is_quoted;
    } else if (!is_quoted && (text[at] == '{' || text[at] == '}')) {
      depth += text[at] == '{' ? 1 : -1;
      if (depth == 0) return at + 1;
    }
  }
  return nowhere;
}

// Discarded if it is not JSON, or nested so deep that copying it could overflow the stack.
Json json_in(std::string_view text) {
  constexpr int deepest = 64;
  bool is_too_deep = false;
  Json value = Json::parse(
      text, [&](int depth, Json::parse_event_t, Json&) { return !(is_too_deep |= depth > deepest); }, false);
  return is_too_deep ? Json(Json::value_t::discarded) : value;
}

Json call_of(const std::string& name, const Json& arguments) {
  return {{"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}};
}

// A question, and an answer that makes these calls.
Json conversation_with(const ChatTemplate& chat, Json calls) {
  const CallForm form = call_form_of(chat);
  for (Json& call : calls) call["id"] = known_call_id;
  Json messages = one_turn("user", "One?");
  messages.push_back({{"role", "assistant"},
                      {"content", form.has_null_content ? Json() : Json("")},
                      {"tool_calls", with_arguments(std::move(calls), form.arguments, {}, "a call")}});
  return messages;
}

// What the template writes for them, from where a plain answer would differ. Empty if it rejects them.
std::string written_calls(const ChatTemplate& chat, const Json& calls) try {
  Json plain = one_turn("user", "One?");
  plain.push_back(one_turn("assistant", "@").front());
  const RenderedChat whole = chat.render(conversation_with(chat, calls), nullptr, false, {});
  const size_t begin = common_length(whole.text, chat.render(plain, nullptr, false, {}).text);
  const size_t end = whole.turns.back() ? whole.turns.back()->body.end : whole.text.size();
  return whole.text.substr(begin, std::max(begin, end) - begin);
} catch (const InputError&) {
  return "";
}

// An empty `last` stands for the end. Empty if either is missing.
std::string text_between(std::string_view text, std::string_view first, std::string_view last) {
  const size_t begin = text.find(first);
  const size_t end = begin == nowhere || last.empty() ? text.size() : text.find(last, begin + first.size());
  return begin == nowhere || end == nowhere ? "" : std::string(text.substr(begin, end - begin).substr(first.size()));
}

bool takes_text(const Json& tools, const std::string& name, const std::string& key) {
  return std::ranges::any_of(tools, [&](const Json& tool) {
    const auto type = Json::json_pointer("/function/parameters/properties") / key / "type";
    return tool.at("function").at("name") == name && tool.contains(type) && tool.at(type) == "string";
  });
}

}  // namespace

// Goes through one text. Each method returns whether it has read what it is named for.
class CallSyntax::Reader {
 public:
  Reader(const CallSyntax& syntax, std::string_view text, const Json& tools)
      : syntax_(syntax), text_(text), tools_(tools) {}

  // Gives its start, from `from` on.
  size_t find_opening(size_t from) {
    const std::string_view opening = without_final_space(syntax_.opening_);
    for (; from < text_.size(); ++from) {
      at_ = from;
      if (!is_space_byte(text_[from]) && (opening.empty() ? text_[from] == '{' : markup(opening))) return from;
    }
    return nowhere;
  }

  // Of a further call in the same list. Otherwise it reads the list's end.
  bool next_call() {
    const size_t end = at_;
    if (!syntax_.between_.empty() && markup(syntax_.between_)) {
      skip_space();
      if (at_ < text_.size() && (is_word_byte(text_[at_]) || text_[at_] == '{')) return true;
    }
    at_ = end;
    markup(syntax_.closing_);
    return false;
  }

  size_t position() const { return at_; }

  bool call(Json& calls) {
    std::string name;
    Json arguments = Json::object();
    if (syntax_.kind_ == Kind::object) {
      Json whole;
      if (!object(whole) || !whole.value("name", Json()).is_string()) return false;
      name = whole["name"];
      arguments = whole.value("arguments", whole.value("parameters", arguments));
      if (arguments.is_string()) arguments = json_in(arguments.get<std::string>());
      if (arguments.is_null()) arguments = Json::object();
    } else {
      if (!word(name)) return false;
      if (syntax_.kind_ == Kind::name_then_object) at_ = std::min(text_.find('{', at_), text_.size());
      if (!(syntax_.kind_ == Kind::markup ? marked_arguments(name, arguments) : object(arguments))) return false;
    }
    calls.push_back(call_of(name, arguments));
    return arguments.is_object();
  }

 private:
  bool markup(std::string_view expected) {
    const size_t end = end_of_markup(text_, at_, expected);
    if (end != nowhere) at_ = end;
    return end != nowhere;
  }

  void skip_space() {
    while (at_ < text_.size() && is_space_byte(text_[at_])) ++at_;
  }

  bool word(std::string& read) {
    skip_space();
    read.clear();
    while (at_ < text_.size() && is_word_byte(text_[at_])) read += text_[at_++];
    return !read.empty();
  }

  bool object(Json& read) {
    skip_space();
    const size_t end = end_of_object(text_, at_);
    if (end == nowhere) return false;
    read = json_in(text_.substr(at_, end - at_));
    at_ = end;
    return read.is_object();
  }

  bool marked_arguments(const std::string& name, Json& arguments) {
    std::string key;
    if (markup(syntax_.without_keys_)) return true;
    if (!markup(syntax_.before_keys_) || !word(key)) return false;
    for (bool is_last = false;;) {
      const bool is_text = markup(syntax_.text_.after_key);
      if (!is_text && !markup(syntax_.number_.after_key)) return false;
      if (!value(is_text ? syntax_.text_ : syntax_.number_, takes_text(tools_, name, key), arguments[key], is_last))
        return false;
      if (is_last) return true;
      if (!word(key)) return false;
    }
  }

  // Up to the first markup that can follow it.
  bool value(const ValueMarkup& marks, bool wants_text, Json& read, bool& is_last) {
    const std::string_view space =
        std::string_view(marks.after_key).substr(without_final_space(marks.after_key).size());
    if (text_.substr(at_).starts_with(space)) at_ += space.size();
    const bool is_typed = syntax_.text_.after_key != syntax_.number_.after_key;
    for (size_t begin = at_, end = at_; end < text_.size(); at_ = ++end) {
      if (is_space_byte(text_[end])) continue;
      is_last = markup(marks.after_last);
      if (!is_last && !markup(marks.before_next_key)) continue;
      std::string_view written = text_.substr(begin, end - begin);
      if (marks.after_last.starts_with('\n') && written.ends_with('\n')) written.remove_suffix(1);
      const bool is_text = is_typed ? &marks == &syntax_.text_ : wants_text;
      read = is_text ? unescaped(written) : literal(written);
      if (read.is_discarded() && !is_typed) read = written;
      if (!read.is_discarded()) return true;
    }
    return false;
  }

  Json unescaped(std::string_view written) const {
    if (!syntax_.escapes_text_) return written;
    std::string quoted = "\"";
    for (size_t at = 0; at < written.size(); ++at) {
      const bool escaped = written[at] == '\\';
      if (escaped) ++at;
      if (escaped ? !written.substr(at).starts_with('\'') : written[at] == '"') quoted += '\\';
      quoted += written.substr(std::min(at, written.size()), 1);
    }
    return json_in(quoted + '"');
  }

  // JSON, or that with Python's constants or the syntax's own quotes.
  Json literal(std::string_view written) const {
    if (written == "True" || written == "False") return written == "True";
    if (written == "None") return nullptr;
    Json read = json_in(written);
    if (!read.is_discarded()) return read;
    const std::string& marked = syntax_.text_.after_key;
    std::string quote = marked.substr(common_length(marked, syntax_.number_.after_key)), respelt(written);
    if (quote.empty() || quote == "\"") quote = "'";
    for (size_t at = 0; (at = respelt.find(quote, at)) != nowhere; ++at) respelt.replace(at, quote.size(), "\"");
    return json_in(respelt);
  }

  const CallSyntax& syntax_;
  std::string_view text_;
  const Json& tools_;
  size_t at_ = 0;
};

CallSyntax::CallSyntax(const ChatTemplate& chat, const Place& place) {
  const auto written = [&](const Json& one, const Json& two, int calls) {
    const Json arguments = {{"known_a", one}, {"known_b", two}};
    Json list = Json::array({call_of("known_tool", arguments)});
    if (calls > 1) list.push_back(call_of("other_tool", arguments));
    return written_calls(chat, list);
  };
  const std::string alone = written("first_value", "last_value", 1), twice = written("first_value", "last_value", 2);
  const size_t name = alone.find("known_tool");
  if (name == nowhere) {
    throw InputError(place, "the model's chat template does not write tool calls",
                     "Set `chat_template_jinja` to one that does, and first fine-tune the model on some calls");
  }
  const auto holds = [&](size_t start, const char* key) {
    return start != nowhere && json_in(alone.substr(start, end_of_object(alone, start) - start)).contains(key);
  };
  size_t object = alone.rfind('{', name);
  while (object != nowhere && !holds(object, "name")) object = object == 0 ? nowhere : alone.rfind('{', object - 1);
  kind_ = object != nowhere                         ? Kind::object
          : holds(alone.find('{', name), "known_a") ? Kind::name_then_object
                                                    : Kind::markup;
  opening_ = alone.substr(0, std::min(object, name));

  if (kind_ != Kind::markup) {
    const size_t start = kind_ == Kind::object ? object : alone.find('{', name), second = twice.find("other_tool");
    closing_ = alone.substr(end_of_object(alone, start));
    const size_t end = end_of_object(twice, start), begin = second - (kind_ == Kind::object ? name - object : 0);
    if (second != nowhere && end <= begin) between_ = twice.substr(end, begin - end);
  } else {
    const auto learn = [&](const Json& one, const Json& two) {
      const std::string first = one.is_string() ? one.get<std::string>() : one.dump();
      const std::string last = two.is_string() ? two.get<std::string>() : two.dump();
      const std::string text = written(one, two, 1), next = text_between(written(one, two, 2), last, "other_tool");
      const std::string ending = text_between(text, last, "");
      const std::string closing = ending.substr(0, next.empty() ? nowhere : common_length(ending, next));
      between_ = next.substr(std::min(next.size(), closing.size()));
      closing_ = ending.substr(closing.size());
      return ValueMarkup{text_between(text, "known_a", first), text_between(text, first, "known_b"), closing};
    };
    number_ = learn(12345, 67890);
    text_ = learn("first_value", "last_value");
    before_keys_ = text_between(alone, "known_tool", "known_a");
    const Json bare = call_of("known_tool", Json::object());
    without_keys_ = text_between(written_calls(chat, Json::array({bare})), "known_tool", "");
    const std::string next = text_between(
        written_calls(chat, Json::array({bare, call_of("other_tool", Json::object())})), "known_tool", "other_tool");
    if (!next.empty()) without_keys_.resize(common_length(without_keys_, next));
    escapes_text_ = written("two\nlines", "", 1).find("two\\nlines") != nowhere;
  }

  const Json known = Json::array({call_of("known_tool", {{"known_a", "some text"}, {"known_b", 12}})});
  if (find_calls(written_calls(chat, known), Json::array()).calls != known) {
    throw InputError(place, "the tool calls that the chat template writes cannot be read back",
                     "Set `chat_template_jinja` to a template that writes them as JSON");
  }
}

CallSyntax::Calls CallSyntax::find_calls(std::string_view text, const Json& tools) const {
  const size_t end_of_reasoning = text.rfind("</think>");
  Reader reader(*this, text, tools);
  Calls found;
  size_t end = 0;
  for (size_t begin = reader.find_opening(end_of_reasoning == nowhere ? 0 : end_of_reasoning); begin != nowhere;
       begin = reader.find_opening(end)) {
    found.rest += text.substr(end, begin - end);
    do {
      if (!reader.call(found.calls)) return {.rest = std::string(text)};
    } while (reader.next_call());
    end = reader.position();
  }
  found.rest += text.substr(end);
  return found;
}

RenderedResults render_tool_results(const ChatTemplate& chat, Json messages, const Place& place) {
  constexpr std::string_view mark = "known_value";
  Json conversation = conversation_with(chat, Json::array({call_of(messages.at(0).at("name"), {{"known_key", mark}})}));
  // Some templates write a turn differently once it is not the last, but never its end.
  const std::string before = chat.render(conversation, nullptr, false, place).text;
  const std::string_view ending =
      without_final_space(std::string_view(before).substr(std::min(before.rfind(mark), before.size())));
  for (Json& message : messages) {
    message["tool_call_id"] = known_call_id;
    conversation.push_back(std::move(message));
  }
  RenderedResults rendered{chat.render(conversation, nullptr, true, place).text};
  const size_t at = ending.empty() ? nowhere : rendered.text.find(ending);
  if (at == nowhere) {
    throw InputError(place, "the chat template ends a turn of tool calls differently once their results follow",
                     "Set `chat_template_jinja` to a template that only appends to a conversation");
  }
  rendered.begin = at + ending.size();
  return rendered;
}

}  // namespace drover::data
