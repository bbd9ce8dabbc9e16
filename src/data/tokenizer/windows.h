// Tokenizes a long text a window at a time, since the stages take some 50 bytes for each byte that they hold.
#pragma once

#include <functional>

#include "data/tokenizer/tokenizer.h"

namespace drover::data::tokenizing {

// Calls `keep` with what `encode` would give for all of `text`, in order and in stretches. Offsets are those in `text`.
// Windows overlap, and are joined only where both give the same tokens. Where they do not, a window grows.
void encode_in_windows(std::string_view text, const std::function<Encoding(std::string_view)>& encode,
                       const std::function<void(const Encoding&)>& keep);

}  // namespace drover::data::tokenizing
