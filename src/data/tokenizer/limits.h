// What keeps a tokenizer's files from asking for unbounded time or memory. docs/limits.md lists the limits.
#pragma once

#include <cstddef>
#include <cstdint>

namespace drover::data::tokenizing {

constexpr size_t max_file_mebibytes = 256;
constexpr uint64_t max_token_id = 1 << 22;  // Ids index arrays.
constexpr size_t max_merges = 1 << 23;
constexpr size_t max_stage_steps = 64;
constexpr size_t max_regex_bytes = 16 << 10;
constexpr size_t max_added_token_bytes = 1024;  // Each byte of a text may be followed this far.
constexpr size_t max_roles = 1024;
constexpr size_t max_template_tokens = 1024;

// Throws InputError if a stage has turned `before` bytes into too many. NFKC makes 11 of one at most.
void check_growth(size_t before, size_t after);

// The backtracking that regular expressions may do on this thread, for as long as it lives. It covers a whole text,
// since a limit for each search would be granted anew for each word. Inside another, it has no effect.
class RegexBudget {
 public:
  explicit RegexBudget(size_t text_bytes);
  RegexBudget(const RegexBudget&) = delete;
  RegexBudget& operator=(const RegexBudget&) = delete;
  ~RegexBudget();

  // False once the outermost budget is used up.
  bool spend(uint64_t retries);

 private:
  RegexBudget* outermost_;
  uint64_t left_;
};

}  // namespace drover::data::tokenizing
