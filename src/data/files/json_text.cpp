#include "data/files/json_text.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <charconv>
#include <utility>
#include <vector>

#include "base/json.h"

namespace drover::data {
namespace {

namespace ondemand = simdjson::ondemand;

template <typename Number>
bool read_whole(std::string_view text, Number& number) {
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  return failure == std::errc() && end == text.data() + text.size();
}

std::string_view fault_of(simdjson::error_code code) {
  switch (code) {
    case simdjson::STRING_ERROR:
      return "a string has a bad \\ escape, or half of a surrogate pair";
    case simdjson::UNESCAPED_CHARS:
      return "a string has a raw tab or other control character";
    case simdjson::UNCLOSED_STRING:
      return "a string is not closed";
    case simdjson::NUMBER_ERROR:
    case simdjson::INCORRECT_TYPE:
      return "a value is misspelt, or text lacks its double quotes";
    case simdjson::CAPACITY:
      return "it is larger than 4 GiB";
    default:
      return "a comma, colon, bracket or double quote is missing or extra";
  }
}

class Converter {
 public:
  Converter(const Place& place, std::string_view subject) : place_(place), subject_(subject) {}

  Json convert(ondemand::value value, size_t depth) const {
    if (depth > max_json_depth) {
      throw InputError(place_, fmt::format("{} nests deeper than {}", subject_, max_json_depth), "Flatten it");
    }
    const std::string_view token = value.raw_json_token();
    switch (token.empty() ? ' ' : token.front()) {
      case '{':
        return convert_object(value.get_object(), depth);
      case '[': {
        Json items = Json::array();
        for (ondemand::value item : value.get_array()) items.push_back(convert(item, depth + 1));
        return items;
      }
      case '"':
        return std::string(value.get_string().value());
      default:
        return convert_word(value, token.substr(0, token.find_first_of(" \t\r\n")));
    }
  }

 private:
  // Gathers the members first: ordered_json searches on each insertion, and copies its values when it grows.
  Json convert_object(ondemand::object object, size_t depth) const {
    std::vector<std::string_view> keys;
    std::vector<Json> values;
    for (ondemand::field field : object) {
      keys.push_back(field.unescaped_key().value());
      values.push_back(convert(field.value(), depth + 1));
    }
    Json::object_t members;
    members.reserve(keys.size());
    for (size_t index = 0; index < keys.size(); ++index) members.emplace_back(keys[index], std::move(values[index]));
    std::ranges::sort(keys);
    if (const auto twice = std::ranges::adjacent_find(keys); twice != keys.end()) {
      throw InputError(place_, fmt::format("{} has the key {:?} twice", subject_, twice->substr(0, 60)),
                       "Remove one of them");
    }
    return Json(std::move(members));
  }

  static Json convert_word(ondemand::value value, std::string_view word) {
    if (word == "true" || word == "false") return word == "true";
    if (word == "null" || word == "NaN") return nullptr;
    if (word != "Infinity" && word != "-Infinity") {
      if (const simdjson::error_code code = value.get_double().error()) throw simdjson::simdjson_error(code);
    }
    if (int64_t integer = 0; read_whole(word, integer)) return integer;
    return Json::binary({word.begin(), word.end()});
  }

  const Place& place_;
  std::string_view subject_;
};

}  // namespace

void require_utf8(std::string_view text, const Place& start) {
  if (simdjson::validate_utf8(text)) return;
  Place place = start;
  for (size_t end = 0; (end = text.find('\n')) != std::string_view::npos; ++place.line) {
    if (!simdjson::validate_utf8(text.substr(0, end))) break;
    text.remove_prefix(end + 1);
  }
  throw InputError(place, "the text is not valid UTF-8", "Save the file as UTF-8, or convert it with iconv");
}

Json parse_json(std::string_view text, const Place& place, std::string_view subject) {
  thread_local ondemand::parser parser;  // Only its buffers are kept.
  require_utf8(text, place);
  const simdjson::padded_string padded(text);
  try {
    ondemand::document document = parser.iterate(padded);
    Json value = Converter(place, subject).convert(document.get_value(), 1);
    if (!document.at_end()) throw simdjson::simdjson_error(simdjson::TRAILING_CONTENT);
    return value;
  } catch (const simdjson::simdjson_error& error) {
    const bool is_scalar = error.error() == simdjson::SCALAR_DOCUMENT_AS_VALUE || error.error() == simdjson::EMPTY;
    throw InputError(place,
                     is_scalar ? fmt::format("{} is not a JSON object or array", subject)
                               : fmt::format("{} is not valid JSON ({})", subject, fault_of(error.error())),
                     "Fix or remove the record that starts on this line");
  }
}

std::optional<std::string> scalar_text(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_binary()) return std::string(value.get_binary().begin(), value.get_binary().end());
  if (value.is_boolean()) return value.get<bool>() ? "true" : "false";
  if (value.is_number_integer()) return std::to_string(value.get<int64_t>());
  return std::nullopt;
}

Json with_plain_numbers(Json value, const Place& place) {
  if (value.is_structured()) {
    for (Json& item : value) item = with_plain_numbers(std::move(item), place);
  }
  if (!value.is_binary()) return value;
  const std::string text = *scalar_text(value);
  if (uint64_t integer = 0; read_whole(text, integer)) return integer;
  const bool is_integer = text.find_first_not_of("-0123456789") == std::string::npos;
  if (double real = 0; !is_integer && read_whole(text, real)) return real;
  throw InputError(place, fmt::format("the number {:.60} does not fit in 64 bits", text), "Put it in double quotes");
}

}  // namespace drover::data
