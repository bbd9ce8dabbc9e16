#include "checkpoint/gguf/pre_tokenizers.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "base/json.h"
#include "data/tokenizer/pre_tokenizer.h"

namespace drover::checkpoint::gguf {
namespace {

// Each rule of each pattern below decides something here.
constexpr std::string_view probe =
    "We'll see: IT'S camelCaseWord, isn't it?\n\nA 1234567 or 12 x3.50$ (a+b)=c;\n/path/\r\n  indented\tline  \n"
    "#tag _name `x` ... na\u00efve e\u0301t\u0301e \u4e2d\u6587abc\u304b\u306a\u3002 \ud55c\uae00 "
    "\u0928\u092e\u0938\u094d\u0924\u0947 "
    "\U0001F411!  ";

struct Candidate {
  const char* name;
  std::vector<std::string> patterns;  // Each cuts the pieces that the one before has left.
  bool ignores_merges = false;        // A word that is in the vocabulary is one token.
};

std::vector<Candidate> candidates() {
  const std::string endings = "'s|'t|'re|'ve|'m|'ll|'d", spaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
  const std::string opener = R"([^\r\n\p{L}\p{N}]?)", digit = R"(\p{N})", digits = R"(\p{N}{1,3})";
  const std::string marks = R"( ?[^\s\p{L}\p{N}]+[\r\n]*)";
  const std::string gpt2 = endings + R"(| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  const auto like_gpt4 = [&](std::string_view letter, std::string_view number, std::string_view others) {
    return fmt::format("(?i:{})|{}{}+|{}|{}|{}", endings, opener, letter, number, others, spaces);
  };
  const auto by_case = [&](std::string_view ending, std::string_view number) {
    return fmt::format(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{5})", opener,
                       R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])", ending, number, spaces);
  };
  const std::string gpt4o = by_case("(?i:" + endings + ")?", digits), thousands = R"(\d{1,3}(?=(?:\d{3})*(?!\d)))";
  const std::string deepseek =
      R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|)" + spaces;
  const std::string scripts = "[\u0800-\u9fa5\uac00-\ud7ff]+";
  return {{"gpt-2", {gpt2}},
          {"smollm", {digit, gpt2}},
          {"llama-bpe", {like_gpt4(R"(\p{L})", digits, marks)}, true},
          {"dbrx", {like_gpt4(R"(\p{L})", digits, marks)}},
          {"qwen2", {like_gpt4(R"(\p{L})", digit, marks)}},
          {"qwen35", {like_gpt4(R"([\p{L}\p{M}])", digit, R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)")}},
          {"seed-coder", {like_gpt4(R"(\p{L})", digit, R"( ?[^\s\p{L}\p{N}]+)")}},
          {"tekken", {by_case("", digit)}, true},
          {"gpt-4o", {gpt4o}},
          {"tiny_aya", {R"(\d{1,3}(?=(?:\d{3})*\b))", gpt4o}},
          {"deepseek-v3", {digits, "[\u4e00-\u9fa5\u3040-\u30ff]+", deepseek}},
          {"afmoe", {thousands, "[\u4e00-\u9fff\u3040-\u30ff\uac00-\ud7af]+", deepseek}},
          {"deepseek-llm",
           {R"([\r\n])", R"(\s?[\p{Lu}\p{Ll}\p{Lt}]+)",
            "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+", R"(\s+$)", scripts, R"(\p{N}+)"}},
          {"deepseek-coder", {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", scripts, digit}},
          // llama.cpp leaves out the third, across whose cuts such a tokenizer has no merges.
          {"falcon", {R"([\p{P}$+<=>^~|`]+)", gpt2, R"(\p{N}+)", "[0-9]{3}"}}};
}

std::vector<size_t> word_ends(const Json& pre_tokenizer) {
  using namespace data::tokenizing;
  const Words words =
      PreTokenizer(Setting(pre_tokenizer, "tokenizer.json")).split(AlignedText(probe, {0, probe.size()}));
  std::vector<size_t> ends(words.spans.size());
  std::ranges::transform(words.spans, ends.begin(), [&](data::Span word) { return words.text.origin(word).end; });
  return ends;
}

}  // namespace

PreTokenizerMatch match_pre_tokenizer(const Json& pipeline) {
  const std::vector<size_t> wanted = word_ends(pipeline.value("pre_tokenizer", Json()));
  const bool ignores_merges = pipeline.at("model").value("ignore_merges", Json()) == true;
  std::vector<std::tuple<size_t, bool, std::string>> ranked;
  for (const Candidate& candidate : candidates()) {
    Json steps = Json::array();
    for (const std::string& pattern : candidate.patterns)
      steps.push_back({{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}});
    std::vector<size_t> differences;
    std::ranges::set_symmetric_difference(wanted, word_ends({{"type", "Sequence"}, {"pretokenizers", steps}}),
                                          std::back_inserter(differences));
    ranked.emplace_back(differences.size(), candidate.ignores_merges != ignores_merges, candidate.name);
  }
  const auto& [differences, merges_differ, name] = *std::ranges::min_element(ranked);
  return {name, differences == 0};
}

}  // namespace drover::checkpoint::gguf
