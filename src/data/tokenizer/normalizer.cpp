// The normalizers of tokenizer.json.
#include "data/tokenizer/normalizer.h"

#include "data/tokenizer/limits.h"

namespace drover::data::tokenizing {
namespace {

Normalizer::Step normal_form(std::vector<Edit> (*edits_for)(std::string_view, Equivalence), Equivalence equivalence) {
  return [=](AlignedText& text) {
    if (!is_ascii(text.bytes())) text.rewrite(edits_for(text.bytes(), equivalence));
  };
}

Normalizer::Step strip(bool left, bool right) {
  return [=](AlignedText& text) {
    const size_t begin = left ? skip_whitespace(text.bytes(), 0) : 0;
    text = text.part({begin, right ? skip_whitespace_backwards(text.bytes(), text.size(), begin) : text.size()});
  };
}

Normalizer::Step read_normalizer_step(const Setting& step) {
  const std::string type = step["type"].text();
  if (type == "NFC") return normal_form(composed, Equivalence::canonical);
  if (type == "NFKC") return normal_form(composed, Equivalence::compatibility);
  if (type == "NFD") return normal_form(decomposed, Equivalence::canonical);
  if (type == "NFKD") return normal_form(decomposed, Equivalence::compatibility);
  if (type == "Lowercase") return [](AlignedText& text) { text.rewrite(lowercased(text.bytes())); };
  if (type == "Strip") return strip(step["strip_left"].flag_or(true), step["strip_right"].flag_or(true));
  if (type == "Prepend") return [prefix = step["prepend"].text()](AlignedText& text) { text.prepend(prefix); };
  if (type == "Replace") {
    return [pattern = Pattern::read(step["pattern"]), content = step["content"].text()](AlignedText& text) {
      text.replace(pattern, content);
    };
  }
  step["type"].reject_as_unsupported("NFC, NFKC, NFD, NFKD, Lowercase, Strip, Prepend or Replace");
}

}  // namespace

Normalizer::Normalizer(const Setting& setting) {
  for (const Setting& step : steps_of(setting, "normalizers")) steps_.push_back(read_normalizer_step(step));
}

AlignedText Normalizer::normalize(std::string_view input, Span part) const {
  AlignedText text(input, part);
  for (const Step& step : steps_) {
    step(text);
    check_growth(part.end - part.begin, text.size());
  }
  return text;
}

}  // namespace drover::data::tokenizing
