// Shows a Tokenizer to the Python tests. Usage: data_tokenizer_probe FOLDER, then a JSON request on each input line:
//   {"encode": TEXT, "special": BOOL}    gives ids, seconds and, unless "offsets" is false, offsets in bytes
//   {"decode": IDS, "skip": BOOL}        gives the text
//   {"add": TOKEN, "special": BOOL}      gives the id
//   {"name": ROLE, "token": TOKEN}       gives the id
//   {"save": FOLDER}                     gives null
//   {"describe": true}                   gives size, named tokens, special ids, fingerprint and the seconds to load
// Each answer is one line of JSON. An InputError ends the program with code 2.
#include <iostream>

#include "base/error.h"
#include "base/json.h"
#include "base/progress.h"
#include "data/tokenizer/tokenizer.h"

namespace drover::data {
namespace {

Json encode(const Tokenizer& tokenizer, const Json& request) {
  const Stopwatch clock;
  const Encoding encoding = tokenizer.encode(request["encode"].get<std::string_view>(), request.value("special", true));
  const double seconds = clock.seconds();
  Json offsets = Json::array();
  if (request.value("offsets", true)) {
    for (const Span span : encoding.offsets) offsets.push_back({span.begin, span.end});
  }
  return {{"ids", encoding.ids}, {"offsets", std::move(offsets)}, {"seconds", seconds}};
}

Json describe(const Tokenizer& tokenizer, double load_seconds) {
  std::vector<TokenId> special;
  for (TokenId id = 0; id < tokenizer.size(); ++id) {
    if (tokenizer.is_special(id)) special.push_back(id);
  }
  return {{"size", tokenizer.size()},
          {"named", tokenizer.named_tokens()},
          {"special", special},
          {"fingerprint", tokenizer.fingerprint()},
          {"seconds", load_seconds}};
}

Json answer(Tokenizer& tokenizer, const Json& request, double load_seconds) {
  if (request.contains("encode")) return encode(tokenizer, request);
  if (request.contains("decode")) {
    return tokenizer.decode(request["decode"].get<std::vector<TokenId>>(), request.value("skip", false));
  }
  if (request.contains("add")) return tokenizer.add_token(request["add"], request.value("special", false));
  if (request.contains("name")) return tokenizer.set_named_token(request["name"], request.at("token"));
  if (request.contains("save")) {
    tokenizer.save(request["save"].get<std::string>());
    return nullptr;
  }
  return describe(tokenizer, load_seconds);
}

void serve(const fs::path& folder) {
  const Stopwatch clock;
  Tokenizer tokenizer(folder);
  const double load_seconds = clock.seconds();
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << answer(tokenizer, Json::parse(line), load_seconds).dump() << '\n';
  }
}

}  // namespace
}  // namespace drover::data

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  try {
    drover::data::serve(argc > 1 ? argv[1] : ".");
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return dynamic_cast<const drover::InputError*>(&error) != nullptr ? 2 : 1;
  }
}
