// The second stage of a tokenizer: cutting text into words, which no token crosses.
#pragma once

#include <functional>
#include <vector>

#include "data/tokenizer/aligned_text.h"
#include "data/tokenizer/setting.h"

namespace drover::data::tokenizing {

struct Words {
  AlignedText text;
  std::vector<Span> spans;  // In `text`; none is empty.
};

class PreTokenizer {
 public:
  using Step = std::function<void(Words&)>;

  explicit PreTokenizer(const Setting& setting);

  Words split(AlignedText text) const;

 private:
  std::vector<Step> steps_;
};

// Which words a Metaspace step starts with its mark: all, the one at the start of the input, or none.
enum class PrependScheme { always, first, never };

PrependScheme read_prepend_scheme(const Setting& metaspace);

}  // namespace drover::data::tokenizing
