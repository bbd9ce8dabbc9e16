// Which file wins for each token, and the order in which tokens are added: that order decides their ids.
#include "data/tokenizer/special_tokens.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "data/tokenizer/limits.h"

namespace drover::data::tokenizing {
namespace {

// A token written as its text, or as an object with options.
AddedToken read_token(const Setting& setting, bool always_special) {
  if (!setting.is_object()) return AddedToken::plain(setting.text(), true);
  const bool special = always_special || setting["special"].flag_or(false);
  return {.content = setting["content"].text(),
          .special = special,
          .normalized = setting["normalized"].flag_or(!special),
          .single_word = setting["single_word"].flag_or(false),
          .lstrip = setting["lstrip"].flag_or(false),
          .rstrip = setting["rstrip"].flag_or(false)};
}

// The tokens that the settings name, in order.
class Roles {
 public:
  struct Role {
    std::string name;
    std::optional<AddedToken> token;
  };

  Roles(const TokenSources& sources, const TokenizerClass& tokenizer_class) {
    for (const std::string_view name : standard_roles) named_.push_back({std::string(name), std::nullopt});
    if (!sources.tokenizer["padding"].is_null()) set("pad_token", sources.tokenizer["padding"]["pad_token"]);
    for (const auto& [name, token] : tokenizer_class.default_tokens) {
      role(name).token = token.empty() ? std::nullopt : std::optional(AddedToken::plain(token, true));
    }
    const Setting& config = sources.config;
    const Setting& old_map = sources.special_tokens_map;
    const bool reads_old_map = !config.has("added_tokens_decoder") && !old_map.is_null();
    read_roles(config, [](const std::string& name, const Setting& value) {
      return is_standard(name) || value.is_null() || (value.is_object() && value.has("__type"));
    });
    if (reads_old_map) read_roles(old_map, [](const std::string&, const Setting&) { return true; });
    read_roles(config,
               [](const std::string& name, const Setting& value) { return !is_standard(name) && value.is_text(); });

    const Setting newer = config["extra_special_tokens"];
    const bool is_listed = newer.is_list() && (!newer.items().empty() || !config.has("additional_special_tokens"));
    if (!newer.is_list()) read_extra(newer);
    const Setting extra = is_listed ? newer : config["additional_special_tokens"];
    read_extra(extra);
    if (!reads_old_map) return;
    if (old_map.has("extra_special_tokens")) {
      read_extra(old_map["extra_special_tokens"]);
    } else if (!extra.is_list()) {
      read_extra(old_map["additional_special_tokens"]);
    }
  }

  std::vector<AddedToken> tokens() const {
    std::vector<AddedToken> all;
    for (const Role& role : named_) {
      if (role.token) all.push_back(*role.token);
    }
    all.insert(all.end(), extra_.begin(), extra_.end());
    return all;
  }

  bool names(const std::string& content) const {
    return std::ranges::any_of(named_, [&](const Role& role) { return role.token && role.token->content == content; });
  }

  SpecialTokens contents() const {
    SpecialTokens result;
    for (const Role& role : named_) {
      if (role.token) result.named[role.name] = role.token->content;
    }
    for (const AddedToken& token : extra_) result.extra.push_back(token.content);
    return result;
  }

 private:
  static bool is_standard(std::string_view name) { return std::ranges::count(standard_roles, name) > 0; }

  Role& role(const std::string& name) {
    const auto found = std::ranges::find(named_, name, &Role::name);
    return found != named_.end() ? *found : named_.emplace_back(Role{name, std::nullopt});
  }

  void set(const std::string& name, const Setting& value) {
    role(name).token = value.is_null() ? std::nullopt : std::optional(read_token(value, true));
    if (named_.size() > max_roles) value.reject(fmt::format("makes more than {} roles of tokens", max_roles));
  }

  void read_roles(const Setting& file, bool (*is_wanted)(const std::string&, const Setting&)) {
    if (file.is_null()) return;
    for (const auto& [name, value] : file.members()) {
      if (name.ends_with("_token") && is_wanted(name, value)) set(name, value);
    }
  }

  void read_extra(const Setting& extra) {
    if (extra.is_object()) {
      for (const auto& [name, value] : extra.members()) set(name, value);
    } else if (!extra.is_null()) {
      for (const Setting& item : extra.items())
        extra_.push_back(read_token(item, item.is_text() || !item.has("__type")));
    }
  }

  std::vector<Role> named_;
  std::vector<AddedToken> extra_;
};

std::vector<Setting> added_in_tokenizer_file(const TokenSources& sources) {
  const Setting list = sources.tokenizer["added_tokens"];
  return list.is_null() ? std::vector<Setting>{} : list.items();
}

// The added tokens by their written ids: those of tokenizer_config.json if it lists any, else of the other files.
std::map<TokenId, AddedToken> numbered_tokens(const TokenSources& sources, const std::vector<AddedToken>& special) {
  std::map<TokenId, AddedToken> numbered;
  if (sources.config.has("added_tokens_decoder")) {
    for (const auto& [key, value] : sources.config["added_tokens_decoder"].members()) {
      TokenId id = 0;
      const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
      if (error != std::errc{} || end != key.data() + key.size()) value.reject("is not named by a token id");
      numbered[id] = read_token(value, false);
    }
    return numbered;
  }
  if (!sources.added_tokens.is_null()) {
    std::set<std::string_view> special_contents;
    for (const AddedToken& token : special) special_contents.insert(token.content);
    for (const auto& [content, id] : sources.added_tokens.members()) {
      numbered[id.count()] = AddedToken::plain(content, special_contents.contains(content));
    }
  }
  for (const Setting& item : added_in_tokenizer_file(sources)) numbered[item["id"].count()] = read_token(item, false);
  return numbered;
}

// Settles each token's options before AddedTokens sees it, which indexes all anew when one of them changes.
class TokenList {
 public:
  // As in AddedTokens, a known token keeps its place and takes the new options, but stays special.
  void add(AddedToken token) {
    const auto [place, is_new] = places_.try_emplace(token.content, tokens_.size());
    if (is_new) tokens_.emplace_back();
    token.special = token.special || tokens_[place->second].special;
    tokens_[place->second] = std::move(token);
  }

  const AddedToken* find(const std::string& content) const {
    const auto place = places_.find(content);
    return place == places_.end() ? nullptr : &tokens_[place->second];
  }

  const std::vector<AddedToken>& all() const { return tokens_; }

 private:
  std::vector<AddedToken> tokens_;
  std::map<std::string, size_t> places_;
};

}  // namespace

SpecialTokens load_tokens(const TokenSources& sources, const TokenizerClass& tokenizer_class, AddedTokens& added) {
  const Roles roles(sources, tokenizer_class);
  const std::vector<AddedToken> special = roles.tokens();
  TokenList list;
  if (tokenizer_class.rebuild == nullptr) {
    for (const Setting& item : added_in_tokenizer_file(sources)) list.add(read_token(item, false));
  }
  for (auto& [written_id, token] : numbered_tokens(sources, special)) {
    const AddedToken* known = list.find(token.content);
    if (known != nullptr && *known == token) continue;
    token.special = token.special || roles.names(token.content);
    list.add(token);
  }
  // Of two spellings of one new token, the later decides its options.
  std::vector<AddedToken> missing;
  std::map<std::string_view, std::vector<AddedToken>> spellings;
  for (const AddedToken& token : special) {
    std::vector<AddedToken>& seen = spellings[token.content];
    if (list.find(token.content) != nullptr || std::ranges::count(seen, token) > 0) continue;
    seen.push_back(token);
    missing.push_back(token);
  }
  for (const AddedToken& token : missing) list.add(token);
  if (tokenizer_class.resets_special_tokens) {
    for (const AddedToken& token : special) list.add(AddedToken::plain(token.content, true));
  }
  for (const AddedToken& token : list.all()) added.add(token);
  return roles.contents();
}

}  // namespace drover::data::tokenizing
