// tokenizer.json through simdjson.
#include "data/tokenizer/tokenizer_file.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>

#include "base/error.h"
#include "base/input_limits.h"
#include "data/tokenizer/limits.h"
#include "data/tokenizer/setting.h"

namespace drover::data::tokenizing {
namespace {

namespace dom = simdjson::dom;

// The members that are not large tables.
Json small_members(dom::object object, const fs::path& path) {
  std::string text = "{";
  for (const auto [key, value] : object) {
    if (key == "model" || key == "vocab" || key == "merges") continue;
    text += fmt::format("{}{}:{}", text.size() > 1 ? "," : "", Json(key).dump(), simdjson::minify(value));
  }
  return parse_json_file(text + "}", path);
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
  // This also keeps both counts below 2^24 - 1, where simdjson stops counting.
  if (tokens.size() > max_token_id + 1) place["vocab"].reject(fmt::format("needs ids above {}", max_token_id));
  if (merges.size() > max_merges) place["merges"].reject(fmt::format("has more than {} entries", max_merges));
  Vocabulary vocabulary(tokens.size(), merges.size());
  for (const auto [token, value] : tokens) {
    uint64_t id = 0;
    if (value.get(id) || id > max_token_id) {
      place["vocab"].reject(
          fmt::format("gives \"{}\" an id that is not a whole number from 0 to {}", token, max_token_id));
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
  const std::string content = read_file_within(path, max_file_mebibytes, "a tokenizer", mend_the_file);
  const std::string_view text = without_bom(content);
  dom::parser parser;
  dom::element root;
  simdjson::error_code error = parser.allocate(text.size(), max_json_depth + 1);
  if (!error) error = parser.parse(text.data(), text.size()).get(root);
  if (error) {
    parse_json_file(text, path);  // Unlike simdjson, it says where the mistake is.
    throw InputError({path.string()}, fmt::format("is not valid JSON ({})", simdjson::error_message(error)),
                     mend_the_file);
  }
  dom::object top;
  dom::object model;
  if (root.get(top) || top["model"].get(model)) {
    throw InputError({path.string()}, "is not a tokenizer: it has no \"model\" object", mend_the_file);
  }
  Json pipeline = small_members(top, path);
  pipeline["model"] = small_members(model, path);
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

}  // namespace drover::data::tokenizing
