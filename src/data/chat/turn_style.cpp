#include "data/chat/turn_style.h"

#include <algorithm>
#include <bit>

#include "data/chat/markers.h"
#include "data/chat/message_extent.h"
#include "data/jinja/unicode.h"

namespace drover::data {
namespace {

constexpr size_t max_prompt_bytes = 1024;

// The last place, up to `position`, that is in the middle of neither a marker nor a word.
size_t boundary_before(std::string_view text, size_t position) {
  for (const Span marker : find_markers(text, {0, text.size()})) {
    if (marker.begin <= position && position <= marker.end) return position == marker.end ? position : marker.begin;
  }
  const auto in_word = [&](size_t at) {
    return static_cast<unsigned char>(text[at]) >= 0x80 || jinja::is_alphanumeric(text[at]);
  };
  while (position > 0 && position < text.size() && in_word(position - 1) && in_word(position)) --position;
  return position;
}

std::string_view generation_prompt(const StyleSamples& samples) {
  const std::string_view prompted = samples.prompted;
  const size_t shared = std::ranges::mismatch(prompted, samples.question).in1 - prompted.begin();
  return prompted.substr(jinja::skip_spaces(prompted, boundary_before(prompted, shared)), max_prompt_bytes);
}

// `lead` is what stands before an answer. The header is as much of the generation prompt as it shares; what follows
// that is for the model to write. So is reasoning, even where the prompt opens it.
std::string_view header_in(std::string_view lead, std::string_view prompt) {
  size_t length = 0;
  for (size_t more = std::bit_floor(prompt.size()); more > 0; more /= 2) {
    if (length + more > prompt.size()) continue;
    if (jinja::find_text(lead, prompt.substr(0, length + more)) != std::string_view::npos) length += more;
  }
  length = boundary_before(prompt, length);
  const std::string_view header = length > 0 ? prompt.substr(0, length) : lead;
  for (const Span marker : find_markers(header, {0, header.size()})) {
    if (is_reasoning_marker(text_at(header, marker))) return header.substr(0, marker.begin);
  }
  return header;
}

std::string_view stop_after(std::string_view text, const MessageExtent& answer, std::string_view eos_token) {
  const size_t begin = jinja::skip_spaces(text, answer.data->end);
  const size_t end = jinja::skip_spaces_back(text, answer.room.end);
  if (begin >= end) {
    // Some templates close a turn only when the next one opens.
    const std::vector<Span> later = find_markers(text, {begin, text.size()});
    const std::string_view next = !later.empty() && later[0].begin == begin ? text_at(text, later[0]) : "";
    return next == eos_token || is_closing_marker(next) ? next : "";
  }
  const std::string_view closer = text_at(text, {begin, end});
  if (!eos_token.empty() && closer.find(eos_token) != std::string_view::npos) return eos_token;
  const std::vector<Span> markers = find_markers(text, {begin, end});
  if (markers.empty()) return closer;
  return text_at(text, answer.from_loop ? markers.back() : markers.front());
}

}  // namespace

void learn_turn_style(const StyleSamples& samples, TurnStyle& style) {
  const std::string_view text = samples.dialogue.str();
  const auto extents = locate_messages(samples.dialogue, 4);
  // The last answer is often treated specially, so the first is the better guide.
  for (const std::optional<MessageExtent>& answer : {extents[1], extents[3]}) {
    if (!answer || !answer->data) continue;
    const std::string_view lead = text_at(text, {answer->room.begin, answer->data->begin});
    // With no generation prompt to give it, the space before an answer is the model's to write.
    const bool has_no_header = samples.prompted == samples.question && jinja::skip_spaces(lead, 0) == lead.size();
    style.header = has_no_header ? "" : header_in(lead, generation_prompt(samples));
    style.stop = stop_after(text, *answer, style.eos_token);
    return;
  }
}

}  // namespace drover::data
