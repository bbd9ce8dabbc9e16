#include "data/chat/turns.h"

#include <algorithm>

#include "data/chat/markers.h"
#include "data/chat/message_extent.h"
#include "data/jinja/error.h"
#include "data/jinja/unicode.h"

namespace drover::data {
namespace {

constexpr size_t npos = std::string_view::npos;

class TurnFinder {
 public:
  TurnFinder(const jinja::Text& rendering, const TurnStyle& style) : text_(rendering.str()), style_(style) {
    for (const jinja::Mark& mark : rendering.marks()) {
      if (mark.kind == jinja::Mark::Kind::generation) generated_.push_back({mark.begin, mark.end});
    }
  }

  // Rooms may overlap, so a turn's searches are counted as a template's steps are.
  uint64_t steps_for(const MessageExtent& extent, const MessageFacts& message) const {
    const size_t searched = (extent.room.end - extent.room.begin) * (1 + style_.header.size() / 64);
    return (searched + style_.header.size() + style_.stop.size()) / jinja::bytes_per_step +
           (message.from_assistant ? generated_.size() / 8 : 0);
  }

  std::optional<RenderedTurn> assistant_turn(const MessageExtent& extent, const MessageFacts& message) const {
    const std::optional<size_t> header_end = find_header_end(extent);
    if (!extent.data && (!header_end || message.has_content)) return std::nullopt;
    const Span data = extent.data.value_or(Span{header_end.value_or(0), header_end.value_or(0)});
    const bool silent = data.begin == data.end;
    // Training the empty turn that is left of a dropped call would teach the model to say nothing.
    if (silent && message.calls_tools) return std::nullopt;
    const size_t end = turn_end(extent, data.end);
    if (style_.has_generation_blocks) return generated_turn(extent, data, end);

    size_t begin = header_end.value_or(message.calls_tools && extent.from_loop ? extent.room.begin : data.begin);
    const size_t stop = body_end({data.end, std::min(end, extent.room.end)}, extent.from_loop);
    begin = skip_empty_reasoning({begin, silent ? stop : data.begin});
    if (silent && skip_spaces({begin, stop}) >= stop) begin = stop;
    return RenderedTurn{{begin, stop}, end};
  }

  std::optional<RenderedTurn> other_turn(const MessageExtent& extent, const MessageFacts& message) const {
    if (extent.data) return RenderedTurn{*extent.data, turn_end(extent, extent.data->end)};
    if (message.has_content) return std::nullopt;
    const size_t place = body_end(extent.room, true);
    return RenderedTurn{{place, place}, extent.room.end};
  }

 private:
  // Where the whitespace at the start of `within` ends.
  size_t skip_spaces(Span within) const { return jinja::skip_spaces(text_.substr(0, within.end), within.begin); }

  std::optional<size_t> find_header_end(const MessageExtent& extent) const {
    const std::string& header = style_.header;
    const std::string_view lead =
        text_at(text_, {extent.room.begin, extent.data ? extent.data->begin : extent.room.end});
    if (jinja::skip_spaces(header, 0) == header.size()) {
      if (!extent.from_loop) return std::nullopt;
      return extent.room.begin + (lead.starts_with(header) ? header.size() : 0);
    }
    const size_t found = lead.rfind(header);
    if (found == npos) return std::nullopt;
    return extent.room.begin + found + header.size();
  }

  std::optional<Span> find_stop(Span within) const {
    for (const std::string* token : {&style_.stop, &style_.eos_token}) {
      const size_t found = token->empty() ? npos : jinja::find_text(text_.substr(0, within.end), *token, within.begin);
      if (found != npos) return Span{found, found + token->size()};
    }
    return std::nullopt;
  }

  size_t turn_end(const MessageExtent& extent, size_t data_end) const {
    const std::optional<Span> stop = find_stop({data_end, extent.room.end});
    if (stop && !extent.from_loop) return skip_spaces({stop->end, extent.room.end});
    const bool closed_by_next = !stop && text_.substr(extent.room.end).starts_with(style_.stop);
    return extent.room.end + (closed_by_next && extent.from_loop ? style_.stop.size() : 0);
  }

  // `tail` is the markup after a message's data. A turn that calls a tool may end in a token of its own, <|like_this|>.
  size_t body_end(Span tail, bool is_whole_turn) const {
    if (const std::optional<Span> stop = find_stop(tail)) return stop->begin;
    const size_t length = std::max(tail.begin, tail.end) - tail.begin;
    const size_t end = tail.begin + jinja::skip_spaces_back(text_.substr(tail.begin), length);
    for (const Span marker : find_markers(text_, tail)) {
      const std::string_view token = text_at(text_, marker);
      if (token.starts_with("<|") && token.ends_with("|>") && (marker.end == end || !is_whole_turn))
        return marker.begin;
    }
    return end;
  }

  // `lead` is the markup between the header and the message's data. Gives where the body starts in it.
  size_t skip_empty_reasoning(Span lead) const {
    size_t at = lead.begin;
    for (const Span marker : find_markers(text_, lead)) {
      if (marker.begin != skip_spaces({at, lead.end}) || !is_reasoning_marker(text_at(text_, marker))) break;
      at = marker.end;
      if (is_closing_marker(text_at(text_, marker))) return skip_spaces({at, lead.end});
    }
    return lead.begin;
  }

  // The template itself says what the model writes. A turn outside its blocks has nothing to train.
  RenderedTurn generated_turn(const MessageExtent& extent, Span data, size_t end) const {
    std::optional<Span> blocks;
    for (const Span block : generated_) {
      if (block.begin >= end || (block.begin < extent.room.begin && block.end <= data.begin)) continue;
      if (!extent.from_loop && block.begin > data.end) continue;
      blocks = Span{blocks ? std::min(blocks->begin, block.begin) : block.begin, std::min(block.end, end)};
    }
    if (!blocks) return {{data.begin, data.begin}, data.begin};
    const size_t begin = std::max(blocks->begin, extent.room.begin);
    return {{begin, body_end({std::clamp(data.end, begin, blocks->end), blocks->end}, true)}, end};
  }

  std::string_view text_;
  const TurnStyle& style_;
  std::vector<Span> generated_;
};

}  // namespace

std::vector<std::optional<RenderedTurn>> find_turns(const jinja::Text& rendering,
                                                    const std::vector<MessageFacts>& messages, const TurnStyle& style) {
  const TurnFinder finder(rendering, style);
  const auto extents = locate_messages(rendering, messages.size());
  std::vector<std::optional<RenderedTurn>> turns(messages.size());
  jinja::Budget budget;
  for (size_t i = 0; i < messages.size(); ++i) {
    if (!extents[i]) continue;
    budget.spend(finder.steps_for(*extents[i], messages[i]));
    turns[i] = messages[i].from_assistant ? finder.assistant_turn(*extents[i], messages[i])
                                          : finder.other_turn(*extents[i], messages[i]);
  }
  return turns;
}

}  // namespace drover::data
