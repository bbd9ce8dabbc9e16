#include "data/step_share.h"

#include <cstring>
#include <utility>

namespace drover::data {

// All are 32-bit words: the step's sequences, the first own sequence and sample, and then each own sequence.
std::string serialise_share(const SampleSet& samples, std::span<const Sequence> sequences, const Range& own) {
  const auto word = [](auto number) { return static_cast<TokenId>(number); };
  std::vector<TokenId> words = {word(sequences.size()), word(own.first),
                                word(own.count > 0 ? sequences[own.first].front() : 0)};
  for (const Sequence& sequence : sequences.subspan(own.first, own.count)) {
    words.push_back(word(sequence.size()));
    for (const int64_t index : sequence) {
      const Sample sample = samples[index];
      words.insert(words.end(), {word(sample.ids.size()), sample.next, word(sample.continues),
                                 word(sample.place.line >> 32), word(sample.place.line)});
      for (const std::span<const TokenId> tokens : {sample.ids, sample.labels})
        words.insert(words.end(), tokens.begin(), tokens.end());
    }
  }
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(TokenId)};
}

SequenceSet parse_share(const std::string& bytes) {
  std::vector<TokenId> words(bytes.size() / sizeof(TokenId));
  std::memcpy(words.data(), bytes.data(), bytes.size());
  std::span<const TokenId> rest = words;
  const auto take = [&](size_t count) { return std::exchange(rest, rest.subspan(count)).first(count); };
  const std::span<const TokenId> header = take(3);
  SequenceSet set{.sequences = std::vector<Sequence>(header[0])};
  const std::vector<TokenId> placeholder = {0};
  while (set.samples.size() < header[2]) set.samples.add({placeholder, placeholder});
  for (size_t index = header[1]; !rest.empty(); ++index) {
    for (TokenId left = take(1)[0]; left > 0; --left) {
      const std::span<const TokenId> about = take(5);
      const int64_t line = int64_t{about[3]} << 32 | static_cast<uint32_t>(about[4]);
      set.sequences[index].push_back(set.samples.size());
      set.samples.add({.ids = take(about[0]),
                       .labels = take(about[0]),
                       .place = {.line = line},
                       .next = about[1],
                       .continues = about[2] != 0});
    }
  }
  return set;
}

}  // namespace drover::data
