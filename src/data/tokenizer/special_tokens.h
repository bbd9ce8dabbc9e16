// The added and named tokens that transformers gathers from a tokenizer's several files.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "data/tokenizer/added_tokens.h"
#include "data/tokenizer/setting.h"
#include "data/tokenizer/tokenizer_class.h"

namespace drover::data::tokenizing {

// In the order in which tokens that the vocabulary lacks get their ids.
constexpr std::array<std::string_view, 7> standard_roles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                            "pad_token", "cls_token", "mask_token"};

// A file that is absent is null.
struct TokenSources {
  Setting tokenizer;           // tokenizer.json
  Setting config;              // tokenizer_config.json
  Setting special_tokens_map;  // special_tokens_map.json
  Setting added_tokens;        // added_tokens.json
};

struct SpecialTokens {
  std::map<std::string, std::string> named;  // By role.
  std::vector<std::string> extra;            // Those without a role.
};

// Fills `added`, and returns the tokens that the files single out.
SpecialTokens load_tokens(const TokenSources& sources, const TokenizerClass& tokenizer_class, AddedTokens& added);

}  // namespace drover::data::tokenizing
