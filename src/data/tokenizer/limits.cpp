// The limits that depend on the size of a text.
#include "data/tokenizer/limits.h"

#include <fmt/format.h>

#include "base/error.h"

namespace drover::data::tokenizing {
namespace {

constexpr size_t max_growth = 16;
constexpr size_t free_growth_bytes = 256;
constexpr uint64_t free_retries = 50'000'000;
constexpr uint64_t retries_per_byte = 100;

thread_local RegexBudget* open_budget = nullptr;

}  // namespace

void check_growth(size_t before, size_t after) {
  if (after <= max_growth * before + free_growth_bytes) return;
  throw InputError({}, fmt::format("the tokenizer makes a text more than {} times as long", max_growth),
                   "Fix the normalizer, pre_tokenizer or decoder in tokenizer.json");
}

RegexBudget::RegexBudget(size_t text_bytes)
    : outermost_(open_budget != nullptr ? open_budget : this), left_(free_retries + retries_per_byte * text_bytes) {
  open_budget = outermost_;
}

RegexBudget::~RegexBudget() {
  if (outermost_ == this) open_budget = nullptr;
}

bool RegexBudget::spend(uint64_t retries) {
  if (retries > outermost_->left_) return false;
  outermost_->left_ -= retries;
  return true;
}

}  // namespace drover::data::tokenizing
