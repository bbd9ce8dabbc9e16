// Character properties and normal forms, on top of utf8proc.
#include "data/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>

namespace drover::data::tokenizing {
namespace {

struct CodeRange {
  char32_t first;
  char32_t last;
};

// `tokenizers` normalises by Unicode 9. These characters, up to Unicode 17, came later with a decomposition or a
// combining class, and so have neither there.
constexpr CodeRange unknown_to_normal_forms[] = {
    {0x07FD, 0x07FD},   {0x0897, 0x089F},   {0x08CA, 0x08D3},   {0x09FE, 0x09FE},   {0x0C3C, 0x0C3C},
    {0x0D3B, 0x0D3C},   {0x0EBA, 0x0EBA},   {0x1715, 0x1715},   {0x1ABF, 0x1ADD},   {0x1AE0, 0x1AEB},
    {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},   {0xA7F1, 0xA7F4},   {0xA82C, 0xA82C},   {0xAB69, 0xAB69},
    {0x105C9, 0x105C9}, {0x105E4, 0x105E4}, {0x10781, 0x10785}, {0x10787, 0x107B0}, {0x107B2, 0x107BA},
    {0x10D24, 0x10D27}, {0x10D69, 0x10D6D}, {0x10EAB, 0x10EAC}, {0x10EFA, 0x10EFB}, {0x10EFD, 0x10EFF},
    {0x10F46, 0x10F50}, {0x10F82, 0x10F85}, {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11383, 0x11383},
    {0x11385, 0x11385}, {0x1138E, 0x1138E}, {0x11391, 0x11391}, {0x113C5, 0x113C5}, {0x113C7, 0x113C8},
    {0x113CE, 0x113D0}, {0x1145E, 0x1145E}, {0x11839, 0x1183A}, {0x11938, 0x11938}, {0x1193D, 0x1193E},
    {0x11943, 0x11943}, {0x119E0, 0x119E0}, {0x11A34, 0x11A34}, {0x11A47, 0x11A47}, {0x11A99, 0x11A99},
    {0x11D42, 0x11D42}, {0x11D44, 0x11D45}, {0x11D97, 0x11D97}, {0x11F41, 0x11F42}, {0x16121, 0x16128},
    {0x1612F, 0x1612F}, {0x16D68, 0x16D6A}, {0x16FF0, 0x16FF1}, {0x1CCD6, 0x1CCF9}, {0x1E030, 0x1E06D},
    {0x1E08F, 0x1E08F}, {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE}, {0x1E2EC, 0x1E2EF}, {0x1E4EC, 0x1E4EF},
    {0x1E5EE, 0x1E5EF}, {0x1E6E3, 0x1E6E3}, {0x1E6E6, 0x1E6E6}, {0x1E6EE, 0x1E6EF}, {0x1E6F5, 0x1E6F5},
    {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9}};

// Its punctuation is that of Unicode 8, which lacks these.
constexpr CodeRange later_punctuation[] = {
    {0x061D, 0x061D},   {0x09FD, 0x09FD},   {0x0A76, 0x0A76},   {0x0C77, 0x0C77},   {0x0C84, 0x0C84},
    {0x1B4E, 0x1B4F},   {0x1B7D, 0x1B7F},   {0x2E43, 0x2E4F},   {0x2E52, 0x2E5D},   {0x10D6E, 0x10D6E},
    {0x10EAD, 0x10EAD}, {0x10ED0, 0x10ED0}, {0x10F55, 0x10F59}, {0x10F86, 0x10F89}, {0x113D4, 0x113D5},
    {0x113D7, 0x113D8}, {0x1144B, 0x1144F}, {0x1145A, 0x1145B}, {0x1145D, 0x1145D}, {0x11660, 0x1166C},
    {0x116B9, 0x116B9}, {0x1183B, 0x1183B}, {0x11944, 0x11946}, {0x119E2, 0x119E2}, {0x11A3F, 0x11A46},
    {0x11A9A, 0x11A9C}, {0x11A9E, 0x11AA2}, {0x11B00, 0x11B09}, {0x11BE1, 0x11BE1}, {0x11C41, 0x11C45},
    {0x11C70, 0x11C71}, {0x11EF7, 0x11EF8}, {0x11F43, 0x11F4F}, {0x11FFF, 0x11FFF}, {0x12FF1, 0x12FF2},
    {0x16D6D, 0x16D6F}, {0x16E97, 0x16E9A}, {0x16FE2, 0x16FE2}, {0x1E5FF, 0x1E5FF}, {0x1E95E, 0x1E95F}};

bool contains(std::span<const CodeRange> ranges, char32_t code) {
  const auto range = std::ranges::lower_bound(ranges, code, {}, &CodeRange::last);
  return range != ranges.end() && range->first <= code;
}

constexpr char32_t first_combining_mark = 0x300;

int combining_class(char32_t code) {
  if (code < first_combining_mark) return 0;
  const int value = utf8proc_get_property(code)->combining_class;
  return value == 0 || contains(unknown_to_normal_forms, code) ? 0 : value;
}

std::optional<char32_t> compose_pair(char32_t starter, char32_t next) {
  constexpr char32_t before_hangul_finals = 0x11A7;  // Some versions of utf8proc swallow it after a syllable.
  if (next < first_combining_mark || next == before_hangul_finals) return std::nullopt;
  std::array<utf8proc_int32_t, 2> pair{static_cast<utf8proc_int32_t>(starter), static_cast<utf8proc_int32_t>(next)};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  if (utf8proc_normalize_utf32(pair.data(), 2, options) != 1) return std::nullopt;
  if (contains(unknown_to_normal_forms, pair[0])) return std::nullopt;
  return pair[0];
}

struct Sequence {
  size_t size;
  bool is_whole;
};

// The longest run of bytes at `at` that could start a character, or else one byte.
Sequence sequence_at(std::string_view bytes, size_t at) {
  const auto lead = static_cast<unsigned char>(bytes[at]);
  if (lead < 0xC2 || lead > 0xF4) return {1, lead < 0x80};
  const size_t wanted = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  int lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  size_t size = 1;
  for (; size < wanted && at + size < bytes.size(); ++size) {
    const auto byte = static_cast<unsigned char>(bytes[at + size]);
    if (byte < lowest || byte > highest) break;
    lowest = 0x80;
    highest = 0xBF;
  }
  return {size, size == wanted};
}

constexpr char32_t first_stand_in = 0x100;
constexpr size_t stand_in_count = 68;

constexpr bool is_printable_byte(char32_t byte) {
  return (byte >= '!' && byte <= '~') || (byte >= 0xA1 && byte <= 0xFF && byte != 0xAD);
}

struct ByteAlphabet {
  std::array<char32_t, 256> characters{};
  std::array<char, stand_in_count> unprintable_bytes{};
};

constexpr ByteAlphabet byte_alphabet = [] {
  ByteAlphabet alphabet;
  char32_t used = 0;
  for (char32_t byte = 0; byte < 256; ++byte) {
    alphabet.characters[byte] = is_printable_byte(byte) ? byte : first_stand_in + used;
    if (!is_printable_byte(byte)) alphabet.unprintable_bytes[used++] = static_cast<char>(byte);
  }
  return alphabet;
}();

}  // namespace

std::string to_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data())};
}

bool is_ascii(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](unsigned char byte) { return byte < 0x80; });
}

std::string mended_utf8(std::string_view bytes) {
  std::string text;
  for (size_t at = 0; at < bytes.size();) {
    const Sequence sequence = sequence_at(bytes, at);
    text += sequence.is_whole ? bytes.substr(at, sequence.size) : replacement_character;
    at += sequence.size;
  }
  return text;
}

bool is_whitespace(char32_t code) {
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

bool is_numeric(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO;
}

bool is_punctuation(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  const bool is_ascii_symbol = code < 0x80 && category >= UTF8PROC_CATEGORY_SM && category <= UTF8PROC_CATEGORY_SO;
  const bool was_punctuation = code == 0x166D || code == 0x111C9;
  if (is_ascii_symbol || was_punctuation) return true;
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO && !contains(later_punctuation, code);
}

size_t skip_whitespace(std::string_view text, size_t at) {
  while (at < text.size() && is_whitespace(character_at(text, at).code)) at += character_at(text, at).size;
  return at;
}

size_t skip_whitespace_backwards(std::string_view text, size_t at, size_t limit) {
  while (at > limit && is_whitespace(character_at(text, previous_character(text, at)).code)) {
    at = previous_character(text, at);
  }
  return at;
}

std::vector<Edit> decomposed(std::string_view text, Equivalence equivalence) {
  const auto options = static_cast<utf8proc_option_t>(
      equivalence == Equivalence::canonical ? UTF8PROC_DECOMPOSE : UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
  std::vector<Edit> edits;
  edits.reserve(text.size());
  std::array<utf8proc_int32_t, 32> parts{};  // The longest decomposition, of U+FDFA, has 18.
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text, at);
    at += size;
    if (size == 1 || contains(unknown_to_normal_forms, code)) {
      edits.push_back({code, 0});
      continue;
    }
    const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), options, nullptr);
    for (int i = 0; i < count; ++i) edits.push_back({static_cast<char32_t>(parts.at(i)), i == 0 ? 0 : 1});
  }
  const auto class_of = [](const Edit& edit) { return combining_class(edit.code); };
  for (auto marks = edits.begin(); marks != edits.end();) {
    marks = std::find_if(marks, edits.end(), class_of);
    const auto end = std::find_if_not(marks, edits.end(), class_of);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, class_of);
    marks = end;
  }
  return edits;
}

std::vector<Edit> composed(std::string_view text, Equivalence equivalence) {
  std::vector<Edit> edits = decomposed(text, equivalence);
  size_t kept = 0;
  std::optional<size_t> starter;
  int last_class = -1;  // Of the last mark kept since the starter: it blocks marks of that class or lower.
  for (const Edit edit : edits) {
    const int own_class = combining_class(edit.code);
    if (starter && last_class < own_class) {
      if (const auto joined = compose_pair(edits[*starter].code, edit.code)) {
        edits[*starter] = {*joined, edits[*starter].growth + edit.growth - 1};
        continue;
      }
    }
    if (own_class == 0) starter = kept;
    last_class = own_class == 0 ? -1 : own_class;
    edits[kept++] = edit;
  }
  edits.resize(kept);
  return edits;
}

std::vector<Edit> lowercased(std::string_view text) {
  constexpr char32_t dotted_capital_i = 0x130;  // The one letter whose lower case is two characters.
  constexpr char32_t dot_above = 0x307;
  std::vector<Edit> edits;
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text, at);
    at += size;
    edits.push_back({static_cast<char32_t>(utf8proc_tolower(code)), 0});
    if (code == dotted_capital_i) edits.push_back({dot_above, 1});
  }
  return edits;
}

char32_t character_for_byte(unsigned char byte) { return byte_alphabet.characters[byte]; }

std::optional<char> byte_for_character(char32_t code) {
  if (is_printable_byte(code)) return static_cast<char>(code);
  if (code < first_stand_in || code >= first_stand_in + stand_in_count) return std::nullopt;
  return byte_alphabet.unprintable_bytes[code - first_stand_in];
}

}  // namespace drover::data::tokenizing
