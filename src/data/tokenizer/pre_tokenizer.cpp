// The pre-tokenizers of tokenizer.json.
#include "data/tokenizer/pre_tokenizer.h"

#include <fmt/format.h>

#include "data/tokenizer/limits.h"

namespace drover::data::tokenizing {
namespace {

using Step = PreTokenizer::Step;

// What becomes of the delimiters when a word is split.
enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behavior read_behavior(const Setting& setting) {
  const std::string name = setting.text_or("Isolated");
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  setting.reject_as_unsupported("Removed, Isolated, MergedWithPrevious, MergedWithNext or Contiguous");
}

bool stay_together(Behavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  switch (behavior) {
    case Behavior::merged_with_previous:
      return !left_is_delimiter && right_is_delimiter;
    case Behavior::merged_with_next:
      return left_is_delimiter && !right_is_delimiter;
    case Behavior::contiguous:
      return left_is_delimiter == right_is_delimiter;
    default:
      return false;
  }
}

// The matches are the delimiters, or with `invert` the text between them is.
Step split_on(Pattern pattern, Behavior behavior, bool invert = false) {
  return [pattern = std::move(pattern), behavior, invert](Words& words) {
    std::vector<Span> pieces;
    for (const Span word : words.spans) {
      std::optional<bool> last_was_delimiter;
      size_t done = word.begin;
      const auto take_up_to = [&](size_t end, bool is_delimiter) {
        if (last_was_delimiter && stay_together(behavior, *last_was_delimiter, is_delimiter)) {
          pieces.back().end = end;
        } else if (!is_delimiter || behavior != Behavior::removed) {
          pieces.push_back({done, end});
        }
        last_was_delimiter = is_delimiter;
        done = end;
      };
      for (const Span match : pattern.find_all(slice(words.text.bytes(), word))) {
        if (done < word.begin + match.begin) take_up_to(word.begin + match.begin, invert);
        take_up_to(word.begin + match.end, !invert);
      }
      if (done < word.end) take_up_to(word.end, invert);
    }
    std::erase_if(pieces, [](Span piece) { return piece.begin == piece.end; });
    words.spans = std::move(pieces);
  };
}

// `write(old_text, word, new_text)` appends a word's new spelling.
template <typename Write>
Step respell(Write write) {
  return [write = std::move(write)](Words& words) {
    AlignedText text;
    text.reserve(words.text.size() * 3 / 2);
    for (Span& word : words.spans) {
      const size_t begin = text.size();
      write(words.text, word, text);
      word = {begin, text.size()};
    }
    words.text = std::move(text);
  };
}

Step mark_spaces(const std::string& mark, PrependScheme scheme) {
  return respell([mark, scheme, space = Pattern::literal(" ")](const AlignedText& old, Span span, AlignedText& text) {
    AlignedText word = old.part(span);
    word.replace(space, mark);
    const bool wants_mark =
        scheme == PrependScheme::always || (scheme == PrependScheme::first && old.origin(span).begin == 0);
    if (wants_mark && !word.bytes().starts_with(mark)) word.prepend(mark);
    text.append(word, {0, word.size()});
  });
}

std::vector<Step> metaspace(const Setting& step) {
  const std::string mark = step["replacement"].character();
  std::vector<Step> steps{mark_spaces(mark, read_prepend_scheme(step))};
  if (step["split"].flag_or(true)) steps.push_back(split_on(Pattern::literal(mark), Behavior::merged_with_next));
  return steps;
}

std::vector<Step> byte_level(const Setting& step) {
  constexpr std::string_view gpt2_words =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  std::vector<Step> steps;
  if (step["add_prefix_space"].flag_or(true)) steps.push_back(mark_spaces(" ", PrependScheme::always));
  if (step["use_regex"].flag_or(true)) steps.push_back(split_on(Pattern::regex(gpt2_words), Behavior::isolated));
  steps.push_back(
      respell([](const AlignedText& old, Span word, AlignedText& text) { text.append_spelt_bytes(old, word); }));
  return steps;
}

std::vector<Step> read_step(const Setting& step) {
  const std::string type = step["type"].text();
  if (type == "ByteLevel") return byte_level(step);
  if (type == "Metaspace") return metaspace(step);
  if (type == "Split") {
    return {split_on(Pattern::read(step["pattern"]), read_behavior(step["behavior"]), step["invert"].flag_or(false))};
  }
  if (type == "Digits") {
    const Behavior behavior = step["individual_digits"].flag_or(false) ? Behavior::isolated : Behavior::contiguous;
    return {split_on(Pattern::any_character(is_numeric), behavior)};
  }
  if (type == "Punctuation") return {split_on(Pattern::any_character(is_punctuation), read_behavior(step["behavior"]))};
  if (type == "Whitespace") {
    return {split_on(Pattern::regex(fmt::format(R"([{0}]+|[^{0}\s]+)", word_characters)), Behavior::removed, true)};
  }
  if (type == "WhitespaceSplit") return {split_on(Pattern::any_character(is_whitespace), Behavior::removed)};
  if (type == "CharDelimiterSplit")
    return {split_on(Pattern::literal(step["delimiter"].character()), Behavior::removed)};
  step["type"].reject_as_unsupported(
      "ByteLevel, Metaspace, Split, Digits, Punctuation, Whitespace, WhitespaceSplit or CharDelimiterSplit");
}

}  // namespace

PrependScheme read_prepend_scheme(const Setting& metaspace) {
  const Setting scheme = metaspace["prepend_scheme"];
  const std::string name = scheme.text_or("always");
  if (name == "never" || !metaspace["add_prefix_space"].flag_or(true)) return PrependScheme::never;
  if (name == "always") return PrependScheme::always;
  if (name == "first") return PrependScheme::first;
  scheme.reject_as_unsupported("always, first or never");
}

PreTokenizer::PreTokenizer(const Setting& setting) {
  for (const Setting& written : steps_of(setting, "pretokenizers")) {
    for (Step& step : read_step(written)) steps_.push_back(std::move(step));
  }
}

Words PreTokenizer::split(AlignedText text) const {
  const size_t size = text.size();
  Words words{std::move(text), {}};
  if (words.text.size() > 0) words.spans.push_back({0, words.text.size()});
  for (const Step& step : steps_) {
    step(words);
    check_growth(size, words.text.size());
  }
  return words;
}

}  // namespace drover::data::tokenizing
