#include "data/jinja/text.h"

#include <algorithm>
#include <utility>

#include "data/jinja/error.h"

namespace drover::data::jinja {

Text::Text(std::string bytes, Source source) : bytes_(std::move(bytes)) {
  check_size();
  if (source != no_source) mark_from(0, Mark::Kind::copied, source);
}

void Text::append(std::string_view bytes) {
  bytes_ += bytes;
  check_size();
}

void Text::append(const Text& other) {
  const auto shift = static_cast<uint32_t>(size());
  for (const Mark& mark : other.marks_) add({mark.begin + shift, mark.end + shift, mark.source, mark.kind});
  append(other.bytes_);
}

void Text::mark_from(size_t begin, Mark::Kind kind, Source source) {
  add({static_cast<uint32_t>(begin), static_cast<uint32_t>(size()), source, kind});
  check_size();
}

Text Text::slice(size_t begin, size_t end) const {
  Text part(bytes_.substr(begin, end - begin));
  for (const Mark& mark : marks_) {
    const size_t from = std::max<size_t>(mark.begin, begin);
    const size_t to = std::min<size_t>(mark.end, end);
    const bool survives = from < to || (from == to && (mark.begin == mark.end || begin == end));
    if (survives)
      part.add({static_cast<uint32_t>(from - begin), static_cast<uint32_t>(to - begin), mark.source, mark.kind});
  }
  return part;
}

Text Text::rewritten(std::string bytes) const {
  Text result(std::move(bytes));
  if (result.size() == size()) {
    result.marks_ = marks_;
  } else if (const auto copied = std::ranges::find(marks_, Mark::Kind::copied, &Mark::kind); copied != marks_.end()) {
    result.mark_from(0, Mark::Kind::copied, copied->source);
  }
  return result;
}

void Text::add(const Mark& mark) {
  if (!marks_.empty() && mark.kind == Mark::Kind::copied) {
    Mark& last = marks_.back();
    if (last.kind == mark.kind && last.source == mark.source && last.end >= mark.begin) {
      last.begin = std::min(last.begin, mark.begin);
      last.end = std::max(last.end, mark.end);
      return;
    }
  }
  marks_.push_back(mark);
}

void Text::check_size() const {
  if (footprint() > max_text_bytes) exceed("the size of a text in bytes", max_text_bytes);
}

}  // namespace drover::data::jinja
