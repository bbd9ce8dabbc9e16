// tokenizer.json through simdjson.
#include "text/tokenizer/tokenizer_file.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>

#include "base/error.h"
#include "text/tokenizer/setting.h"

namespace drover::tokenizing {
namespace {

namespace dom = simdjson::dom;

constexpr size_t max_depth = 64;
constexpr uint64_t max_id = 1 << 24;  // Far above any real vocabulary; ids index arrays.

// simdjson does not say where a syntax error is, so a second parser, which keeps nothing, looks for it.
int64_t line_of_syntax_error(std::string_view text) {
  try {
    const Json nothing = Json::parse(text, [](int, Json::parse_event_t, Json&) { return false; });
  } catch (const Json::parse_error& error) {
    return 1 + std::ranges::count(text.substr(0, error.byte - 1), '\n');
  } catch (const Json::out_of_range&) {
    return 0;
  }
  return 0;
}

Json small_members(dom::object object) {
  Json result = Json::object();
  for (const auto [key, value] : object) {
    if (key != "model" && key != "vocab" && key != "merges") result[key] = Json::parse(simdjson::minify(value));
  }
  return result;
}

// A merge is written as ["a", "b"] or as "a b".
std::optional<std::pair<std::string_view, std::string_view>> halves_of(dom::element merge) {
  std::string_view left;
  std::string_view right;
  if (dom::array pair; !merge.get(pair)) {
    if (pair.size() != 2 || pair.at(0).get(left) || pair.at(1).get(right)) return std::nullopt;
    return std::pair(left, right);
  }
  std::string_view both;
  if (merge.get(both) || std::ranges::count(both, ' ') != 1) return std::nullopt;
  return std::pair(both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1));
}

Vocabulary read_vocabulary(dom::object model, const Setting& place) {
  dom::object tokens;
  dom::array merges;
  if (model["vocab"].get(tokens)) place["vocab"].reject("must be an object of tokens and their ids");
  if (model["merges"].get(merges)) place["merges"].reject("must be a list");
  // simdjson's sizes stop counting just below max_id.
  if (std::max(tokens.size(), merges.size()) >= max_id - 1) place.reject("has too many tokens or merges");
  Vocabulary vocabulary(tokens.size(), merges.size());
  for (const auto [token, value] : tokens) {
    uint64_t id = 0;
    if (value.get(id) || id > max_id) {
      place["vocab"].reject(fmt::format("gives \"{}\" an id that is not a whole number from 0 to {}", token, max_id));
    }
    if (!vocabulary.add_token(token, static_cast<TokenId>(id))) {
      place["vocab"].reject(fmt::format("repeats the token \"{}\" or its id {}", token, id));
    }
  }
  const auto id_of = [&](std::string_view token) {
    const TokenId id = vocabulary.id_of(token);
    if (id == no_token) place["merges"].reject(fmt::format("needs the token \"{}\", which model.vocab lacks", token));
    return id;
  };
  std::string whole;
  for (const dom::element merge : merges) {
    if (std::string_view line; !merge.get(line) && line.starts_with("#version")) continue;
    const auto halves = halves_of(merge);
    if (!halves)
      place["merges"].reject(fmt::format("holds {}, which is not a pair of tokens", simdjson::minify(merge)));
    whole.assign(halves->first).append(halves->second);
    vocabulary.add_merge({id_of(halves->first), id_of(halves->second), id_of(whole)});
  }
  return vocabulary;
}

}  // namespace

TokenizerFile read_tokenizer_file(const fs::path& path) {
  const std::string content = read_file(path);
  const std::string_view text = without_bom(content);
  dom::parser parser;
  dom::element root;
  simdjson::error_code error = parser.allocate(text.size(), max_depth);
  if (!error) error = parser.parse(text.data(), text.size()).get(root);
  if (error) throw InputError({path.string(), line_of_syntax_error(text)}, "is not valid JSON", mend_the_file);
  dom::object top;
  dom::object model;
  if (root.get(top) || top["model"].get(model)) {
    throw InputError({path.string()}, "is not a tokenizer: it has no \"model\" object", mend_the_file);
  }
  Json pipeline = small_members(top);
  pipeline["model"] = small_members(model);
  // Early files, such as GPT-2's, name no type.
  if (!pipeline["model"].contains("type") && !model["merges"].error()) pipeline["model"]["type"] = "BPE";
  const Setting place = Setting(pipeline, path.string())["model"];
  if (place["type"].text_or("") != "BPE") place["type"].reject_as_unsupported("a BPE model");
  Vocabulary vocabulary = read_vocabulary(model, place);
  return {std::move(pipeline), std::move(vocabulary)};
}

std::string tokenizer_file_text(Json pipeline, const Vocabulary& vocabulary) {
  std::vector<std::string> quoted(vocabulary.id_limit());
  for (TokenId id = 0; id < vocabulary.id_limit(); ++id) {
    if (const std::string* token = vocabulary.token_of(id)) quoted[id] = Json(*token).dump();
  }
  // With the model last, the text ends in two closing braces, and the tables go before them.
  Json model = std::move(pipeline["model"]);
  pipeline.erase("model");
  pipeline["model"] = std::move(model);
  std::string text = pipeline.dump(2);
  text.resize(text.size() - std::string_view("\n  }\n}").size());

  const auto start_line = [&] { text += text.back() == '{' || text.back() == '[' ? "\n      " : ",\n      "; };
  text += ",\n    \"vocab\": {";
  for (size_t id = 0; id < quoted.size(); ++id) {
    if (quoted[id].empty()) continue;
    start_line();
    text.append(quoted[id]).append(": ").append(std::to_string(id));
  }
  text += "\n    },\n    \"merges\": [";
  for (const Merge& merge : vocabulary.merges()) {
    start_line();
    text.append("[").append(quoted[merge.left]).append(", ").append(quoted[merge.right]).append("]");
  }
  text += "\n    ]\n  }\n}\n";
  return text;
}

}  // namespace drover::tokenizing
