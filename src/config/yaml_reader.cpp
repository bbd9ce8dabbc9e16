// Builds Values from yaml-cpp's events. Its node API would hide repeated keys, and put no limit on aliases.
#include "config/yaml_reader.h"

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "base/input_limits.h"
#include "base/utf8.h"

namespace drover::config {
namespace {

constexpr size_t max_depth = 64;
constexpr size_t max_file_mebibytes = 4;
constexpr size_t max_copied_bytes = 32 << 20;
constexpr int max_documents = 16;  // yaml-cpp reports empty documents without end for some stray characters.

size_t depth_of(const Value& value) {
  size_t deepest = 0;
  for (const Value& item : value.items) deepest = std::max(deepest, depth_of(item));
  return deepest + 1;
}

size_t bytes_of(const Value& value) {
  size_t bytes = sizeof(Value) + value.text.size() + value.key.size() + value.place.file.size();
  for (const Value& item : value.items) bytes += bytes_of(item);
  return bytes;
}

// What follows the name may be a value, and so an access token.
InputError missing_colon(const Value& key) {
  const std::string name = key.text.substr(0, key.text.find_first_of(":= \t"));
  return {key.place, shown(name) + " is not followed by a colon and a space", "Write `key: value`"};
}

class Builder : public YAML::EventHandler {
 public:
  Builder(Place origin, Findings& findings) : origin_(std::move(origin)), last_place_(origin_), findings_(findings) {}

  Value take_root() { return std::move(root_); }
  const Place& last_place() const { return last_place_; }
  Place place_at(const YAML::Mark& mark) const { return {origin_.file, origin_.line > 0 ? mark.line + 1 : 0}; }

  void OnDocumentStart(const YAML::Mark& mark) override { document_place_ = place_at(mark); }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    // yaml-cpp takes a lone word for a key with no value, and then puts the value's mark on that word.
    if (!open_.empty() && open_.back().key && mark.pos == last_scalar_start_) {
      findings_.errors.push_back(missing_colon(*open_.back().key));
      open_.back().key.reset();
      return;
    }
    finish({.place = place_at(mark)}, anchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    check_tag(tag, mark);
    if (!is_utf8(text)) throw InputError(place_at(mark), "the text is not UTF-8", "Save it in the UTF-8 encoding");
    const bool quoted = tag == "!" || tag.ends_with(":str");
    last_place_ = place_at(mark);
    last_scalar_start_ = mark.pos;
    finish({.kind = quoted ? Value::Kind::quoted : Value::Kind::plain, .text = text, .place = last_place_}, anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) {
      throw InputError(place_at(mark), "an alias stands inside the value that it names", "Write the value out");
    }
    check_depth(depth_of(found->second), mark);
    Value copy = counted_copy(found->second, place_at(mark));
    copy.place = place_at(mark);
    finish(std::move(copy), YAML::NullAnchor);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    open(Value::Kind::list, mark, tag, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    open(Value::Kind::mapping, mark, tag, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Collection {
    Value value;
    YAML::anchor_t anchor;
    std::optional<Value> key;            // Read, and waiting for its value.
    std::map<std::string, Place> names;  // The keys so far.
    std::vector<Value> merged;           // Members that came through `<<`.
  };

  void check_tag(const std::string& tag, const YAML::Mark& mark) const {
    for (const char* type : {"str", "int", "float", "bool", "seq", "map"}) {
      if (tag == std::string("tag:yaml.org,2002:") + type) return;
    }
    if (tag.empty() || tag == "?" || tag == "!") return;
    throw InputError(place_at(mark), "a value starts with `!`, which makes it a YAML tag",
                     "Remove the tag, or put the text in quotes");
  }

  void check_depth(size_t more, const YAML::Mark& mark) const {
    if (open_.size() + more <= max_depth) return;
    throw InputError(place_at(mark), fmt::format("values nest deeper than {}", max_depth), "Flatten them");
  }

  Value counted_copy(const Value& value, const Place& place) {
    copied_bytes_ += bytes_of(value);
    if (copied_bytes_ > max_copied_bytes) {
      throw InputError(place, fmt::format("aliases expand too far: the limit is {} MiB", max_copied_bytes >> 20),
                       "Use fewer aliases");
    }
    return value;
  }

  void open(Value::Kind kind, const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor) {
    check_tag(tag, mark);
    check_depth(1, mark);
    open_.push_back({{.kind = kind, .place = place_at(mark)}, anchor});
  }

  void close() {
    Collection done = std::move(open_.back());
    open_.pop_back();
    for (Value& member : done.merged) {
      if (done.names.emplace(member.key, member.place).second) done.value.items.push_back(std::move(member));
    }
    finish(std::move(done.value), done.anchor);
  }

  void finish(Value value, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = counted_copy(value, value.place);
    if (open_.empty()) {
      finish_document(std::move(value));
      return;
    }
    Collection& parent = open_.back();
    if (parent.value.kind == Value::Kind::list) {
      parent.value.items.push_back(std::move(value));
    } else if (parent.key) {
      add_member(parent, std::move(value));
      parent.key.reset();
    } else if (value.text.empty()) {
      throw InputError(value.place, "a key is missing, or is not text",
                       "Write `key: value`, and put quotes around text that starts with `{` or `[`");
    } else {
      parent.key = std::move(value);
    }
  }

  void finish_document(Value value) {
    if (value.kind == Value::Kind::null) return;
    if (root_.kind != Value::Kind::null) {
      throw InputError(document_place_, "a second YAML document starts here",
                       "Keep one set of keys, all indented alike, with no `---` between them");
    }
    root_ = std::move(value);
  }

  void add_member(Collection& mapping, Value value) {
    const Value& key = *mapping.key;
    if (key.kind == Value::Kind::plain && key.text == "<<") {
      for (const Value& source : value.kind == Value::Kind::list ? value.items : std::vector{value}) {
        if (source.kind != Value::Kind::mapping) {
          throw InputError(key.place, "`<<` merges mappings only", "Give it the alias of a mapping, or a list of them");
        }
        mapping.merged.insert(mapping.merged.end(), source.items.begin(), source.items.end());
      }
    } else if (const auto [first, is_new] = mapping.names.emplace(key.text, key.place); is_new) {
      value.place = key.place;
      mapping.value.add(key.text, std::move(value));
    } else {
      findings_.refuse(key.place, fmt::format("{} is written twice, first at {}", shown(key.text), first->second.str()),
                       "Remove one of them");
    }
  }

  Place origin_;
  Place last_place_;
  Place document_place_;
  Findings& findings_;
  Value root_;
  std::vector<Collection> open_;
  std::map<YAML::anchor_t, Value> anchors_;
  size_t copied_bytes_ = 0;
  int last_scalar_start_ = -1;
};

// The line of the first tab in an indentation; 0 if there is none.
int64_t line_indented_with_tab(const std::string& text) {
  std::istringstream lines(text);
  int64_t number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    const size_t start = line.find_first_not_of(" \t");
    if (start != std::string::npos && line[start] != '#' && line.find('\t') < start) return number;
  }
  return 0;
}

std::string line_of(const std::string& text, int64_t number) {
  std::istringstream lines(text);
  std::string line;
  while (number > 0 && std::getline(lines, line)) --number;
  return line;
}

// Never quotes the line, which may hold an access token.
InputError syntax_error(const YAML::Exception& error, const std::string& text, const Builder& builder) {
  Place place = builder.place_at(error.mark);
  const int64_t tab_line = line_indented_with_tab(text);
  if (tab_line > 0 && std::abs(tab_line - place.line) <= 1) {
    return {{place.file, tab_line}, "the line is indented with a tab, which YAML forbids", "Indent with spaces"};
  }
  if (line_of(text, place.line).starts_with("```")) {
    return {place, "the line is a Markdown fence, which is not YAML", "Remove the lines of backticks"};
  }
  if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) {
    return {builder.last_place(), "a quote opened on this line or soon after is never closed", "Add the closing quote"};
  }
  if (error.msg.starts_with(YAML::ErrorMsg::INVALID_ESCAPE) || error.msg == YAML::ErrorMsg::INVALID_HEX) {
    return {place, "a backslash in double quotes starts no known escape", "Use single quotes, or double the backslash"};
  }
  for (const int64_t line : {place.line - 1, place.line}) {
    if (line_of(text, line).find("\u00A0") == std::string::npos) continue;
    return {
        {place.file, line}, "the line holds a no-break space, which YAML takes for text", "Type a plain space there"};
  }
  place.line = std::min<int64_t>(place.line, std::max<int64_t>(1, std::ranges::count(text, '\n')));
  return {place, fmt::format("this is not valid YAML ({})", error.msg.substr(0, error.msg.find(':'))),
          "Check the indentation and brackets here and just above, put a space after each key's colon, and put quotes "
          "around text that holds `: ` or starts with a sign such as `*`, `{` or `%`"};
}

// Windows PowerShell's `>` writes UTF-16.
std::string utf16_to_utf8(std::string_view bytes) {
  const size_t high = bytes.starts_with("\xFF") ? 1 : 0;
  const auto unit = [&](size_t at) {
    return static_cast<char32_t>(static_cast<uint8_t>(bytes[at + high]) << 8 |
                                 static_cast<uint8_t>(bytes[at + 1 - high]));
  };
  std::string text;
  for (size_t at = 2; at + 1 < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xFC00) == 0xD800 && at + 3 < bytes.size() && (unit(at + 2) & 0xFC00) == 0xDC00) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    text += static_cast<char>(more == 0 ? code : 0xFF80 >> more | code >> 6 * more);
    for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
  }
  return text;
}

// The text with \n for every kind of line end.
std::string plain_lines(std::string_view text, const Place& origin) {
  std::string lines;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (static_cast<uint8_t>(c) < ' ' && c != '\n' && c != '\r' && c != '\t') {
      throw InputError({origin.file, origin.line > 0 ? 1 + std::ranges::count(lines, '\n') : 0},
                       "the text holds a control character", "Give a YAML text file, saved as UTF-8");
    }
    if (!text.substr(i).starts_with("\r\n")) lines += c == '\r' ? '\n' : c;
  }
  return lines;
}

}  // namespace

Value read_yaml(std::string_view text, const Place& origin, Findings& findings) {
  std::string lines = plain_lines(text, origin);
  lines.erase(lines.find_last_not_of(" \t") + 1);
  // yaml-cpp takes an unclosed quote for closed when the text ends in a line break.
  std::istringstream stream(lines.ends_with('\n') ? lines + "#" : lines);
  Builder builder(origin, findings);
  try {
    YAML::Parser parser(stream);
    for (int count = 0; parser.HandleNextDocument(builder); ++count) {
      if (count < max_documents) continue;
      throw InputError(builder.last_place(), "this is not valid YAML", "Remove the stray comma or `---` lines");
    }
  } catch (const YAML::Exception& error) {
    throw syntax_error(error, lines, builder);
  }
  return builder.take_root();
}

Value read_yaml_file(const fs::path& path, Findings& findings) {
  std::string content =
      read_file_within(path, max_file_mebibytes, "a config", "Give the YAML file with the run's settings");
  if (content.starts_with("\xFF\xFE") || content.starts_with("\xFE\xFF")) content = utf16_to_utf8(content);
  return read_yaml(without_bom(content), {path.string(), 1}, findings);
}

Value expanded(const Value& value, Findings& findings) {
  if (value.kind != Value::Kind::word || !(value.text.starts_with('[') || value.text.starts_with('{'))) return value;
  Value collection = read_yaml(value.text, value.place, findings);
  collection.key = value.key;
  return collection;
}

}  // namespace drover::config
