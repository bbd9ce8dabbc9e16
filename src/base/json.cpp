#include "base/json.h"

#include "base/error.h"
#include "base/input_limits.h"

namespace drover {

namespace {

// Python writes an infinite number as a bare word, which Mamba's configs have. This is how transformers 5 spells it.
std::string with_infinity_as_object(std::string_view text) {
  constexpr std::string_view word = "Infinity";
  std::string result;
  bool is_in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (!is_in_string && text.substr(at).starts_with(word)) {
      result += R"({"__float__": "Infinity"})";
      at += word.size() - 1;
      continue;
    }
    result += text[at];
    if (text[at] == '"') is_in_string = !is_in_string;
    if (text[at] == '\\' && at + 1 < text.size()) result += text[++at];
  }
  return result;
}

}  // namespace

Json read_json_object(const fs::path& path) {
  constexpr size_t max_mebibytes = 64;
  constexpr std::string_view remedy = "Fix the file, or download it again";
  const std::string content = read_file_within(path, max_mebibytes, "a file of settings", remedy);
  Json value = parse_json_file(with_infinity_as_object(without_bom(content)), path);
  if (!value.is_object()) throw InputError({path.string(), 1}, "does not hold a JSON object", remedy);
  return value;
}

std::string json_line(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

void write_json_file(const fs::path& path, const Json& value) {
  std::string text = value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
  constexpr std::string_view infinity = R"("__float__": "Infinity")";
  for (size_t at = text.find(infinity); at != std::string::npos; at = text.find(infinity)) {
    const size_t start = text.rfind('{', at);
    text.replace(start, text.find('}', at) + 1 - start, "Infinity");
  }
  write_file(path, text);
}

}  // namespace drover
