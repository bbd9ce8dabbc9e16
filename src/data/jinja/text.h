// Strings that remember where their parts came from, through every operation that a template applies to them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace drover::data::jinja {

// The caller numbers the inputs that it wants to follow into the output: for a chat, the messages.
using Source = int32_t;
constexpr Source no_source = -1;

// A fact about bytes [begin, end) of a text. It may be empty, and then tells where an empty string went.
struct Mark {
  enum class Kind {
    copied,      // They are data of `source`.
    iteration,   // One pass of a loop wrote them, and its item was `source`, or the index of `source`.
    generation,  // A {% generation %} block wrote them.
  };

  uint32_t begin = 0;
  uint32_t end = 0;
  Source source = no_source;
  Kind kind = Kind::copied;
};

class Text {
 public:
  Text() = default;
  explicit Text(std::string bytes, Source source = no_source);

  const std::string& str() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  const std::vector<Mark>& marks() const { return marks_; }
  size_t footprint() const { return bytes_.size() + marks_.size() * sizeof(Mark); }

  void append(std::string_view bytes);
  void append(const Text& other);
  // Marks everything from `begin` to the end.
  void mark_from(size_t begin, Mark::Kind kind, Source source);

  Text slice(size_t begin, size_t end) const;
  // `bytes` as a rewriting of this text (escaped, or in another case), in which positions no longer correspond.
  Text rewritten(std::string bytes) const;

 private:
  void add(const Mark& mark);
  void check_size() const;

  std::string bytes_;
  std::vector<Mark> marks_;
};

}  // namespace drover::data::jinja
