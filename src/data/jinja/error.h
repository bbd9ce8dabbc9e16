// What a template can do wrong, and the limits that turn a runaway template into a quick error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace drover::data::jinja {

constexpr size_t max_source_bytes = size_t{1} << 20;
constexpr size_t max_name_bytes = 256;  // So that comparing two names is within a step.
constexpr int max_syntax_depth = 400;
constexpr int max_run_depth = 1000;  // Under the address sanitizer, a level takes over 4 KiB of an 8 MiB stack.
constexpr int max_value_depth = 512;
constexpr size_t max_text_bytes = size_t{32} << 20;
constexpr size_t max_list_items = size_t{2} << 20;
// A step is one evaluated node, one list item, or `bytes_per_step` of text, so this bounds memory as well as time.
constexpr uint64_t max_steps = 40'000'000;
constexpr size_t bytes_per_step = 16;

class Error : public std::runtime_error {
 public:
  enum class Cause {
    mistake,      // Jinja would fail too.
    raised,       // The template called raise_exception.
    unsupported,  // Valid Jinja that is not implemented.
    limit,
  };

  explicit Error(const std::string& problem, Cause why = Cause::mistake) : std::runtime_error(problem), cause(why) {}

  Cause cause;
  int line = 0;  // From 1. Set on the way out of the lexer, parser or interpreter.
};

inline std::string in_quotes(std::string_view name) { return "'" + std::string(name) + "'"; }

[[noreturn]] inline void fail(const std::string& problem) { throw Error(problem); }

[[noreturn]] inline void refuse(const std::string& feature) {
  throw Error(feature + " is not implemented", Error::Cause::unsupported);
}

[[noreturn]] inline void exceed(const std::string& what, uint64_t limit) {
  throw Error(what + " passes the limit of " + std::to_string(limit), Error::Cause::limit);
}

// Counts one level of recursion for as long as it lives.
class Nesting {
 public:
  Nesting(int& depth, int limit, const char* what) : depth_(depth) {
    if (depth_ >= limit) exceed(what, limit);
    ++depth_;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

// The work that one rendering has done.
class Budget {
 public:
  void spend(uint64_t steps) {
    spent_ += steps;
    if (spent_ > max_steps) exceed("the number of steps", max_steps);
  }
  void spend_bytes(uint64_t bytes) { spend(1 + bytes / bytes_per_step); }

 private:
  uint64_t spent_ = 0;
};

}  // namespace drover::data::jinja
