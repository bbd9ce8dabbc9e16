#include "data/chat/message_extent.h"

#include <utility>

namespace drover::data {
namespace {

using jinja::Mark;

// The marks of one message, each list in the order of the text.
struct Traces {
  std::vector<Span> copies;
  std::vector<Span> empty_copies;
  std::vector<Span> passes;
};

// Where marks begin and end, with their message.
class Edges {
 public:
  explicit Edges(const jinja::Text& rendering) : size_(rendering.size()) {
    for (const Mark& mark : rendering.marks()) {
      if (mark.kind == Mark::Kind::generation) continue;
      begins_.emplace_back(mark.begin, mark.source);
      ends_.emplace_back(mark.end, mark.source);
    }
    std::ranges::sort(begins_);
    std::ranges::sort(ends_);
  }

  // From the last end before `span` to the first beginning after it, among the marks of other messages.
  Span free_around(Span span, jinja::Source message) const {
    const auto is_foreign = [&](const Edge& edge) { return edge.second != message; };
    const auto after =
        std::find_if(std::ranges::lower_bound(begins_, span.end, {}, &Edge::first), begins_.end(), is_foreign);
    const auto before = std::find_if(
        std::reverse_iterator(std::ranges::upper_bound(ends_, span.begin, {}, &Edge::first)), ends_.rend(), is_foreign);
    return {before == ends_.rend() ? 0 : before->first, after == begins_.end() ? size_ : after->first};
  }

 private:
  using Edge = std::pair<size_t, jinja::Source>;

  size_t size_;
  std::vector<Edge> begins_;
  std::vector<Edge> ends_;
};

// The copy that the turn is built around, and the pass that wrote it.
struct Anchor {
  std::optional<Span> copy;
  std::optional<Span> pass;
};

std::optional<Anchor> copy_within_pass(const std::vector<Span>& copies, const std::vector<Span>& passes) {
  for (const Span pass : passes) {
    const auto copy = std::ranges::lower_bound(copies, pass.begin, {}, &Span::begin);
    if (copy != copies.end() && copy->end <= pass.end) return Anchor{*copy, pass};
  }
  return std::nullopt;
}

// A message may be printed twice, as when a tool's reply repeats the name in the call. Its own pass comes first.
std::optional<Anchor> choose_anchor(const Traces& traces) {
  if (const auto anchor = copy_within_pass(traces.copies, traces.passes)) return anchor;
  if (!traces.copies.empty()) return Anchor{.copy = traces.copies.front()};
  if (const auto anchor = copy_within_pass(traces.empty_copies, traces.passes)) return anchor;
  if (!traces.passes.empty()) return Anchor{.pass = traces.passes.back()};
  if (!traces.empty_copies.empty()) return Anchor{.copy = traces.empty_copies.front()};
  return std::nullopt;
}

MessageExtent extent_around(const Anchor& anchor, const Traces& traces, const Edges& edges, jinja::Source message) {
  if (!anchor.copy) return {.room = *anchor.pass, .from_loop = true};
  Span room = edges.free_around(*anchor.copy, message);
  if (anchor.pass) room = {std::max(room.begin, anchor.pass->begin), std::min(room.end, anchor.pass->end)};
  Span data = *anchor.copy;
  for (const Span copy : traces.copies) {
    if (copy.end <= room.end) data.end = std::max(data.end, copy.end);
  }
  return {data, room, anchor.pass.has_value()};
}

}  // namespace

std::vector<std::optional<MessageExtent>> locate_messages(const jinja::Text& rendering, size_t count) {
  std::vector<Mark> marks = rendering.marks();
  std::ranges::sort(
      marks, [](const Mark& a, const Mark& b) { return a.begin != b.begin ? a.begin < b.begin : a.end > b.end; });
  std::vector<Traces> traces(count);
  for (const Mark& mark : marks) {
    if (mark.kind == Mark::Kind::generation) continue;
    Traces& own = traces[mark.source];
    if (mark.kind == Mark::Kind::copied) {
      (mark.begin < mark.end ? own.copies : own.empty_copies).push_back({mark.begin, mark.end});
    } else if (mark.begin < mark.end) {
      own.passes.push_back({mark.begin, mark.end});
    }
  }

  const Edges edges(rendering);
  std::vector<std::optional<MessageExtent>> extents(count);
  for (size_t i = 0; i < count; ++i) {
    if (const std::optional<Anchor> anchor = choose_anchor(traces[i])) {
      extents[i] = extent_around(*anchor, traces[i], edges, static_cast<jinja::Source>(i));
    }
  }
  return extents;
}

}  // namespace drover::data
