#include "data/packing.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>

#include "base/random.h"

namespace drover::data {
namespace {

using Lengths = std::span<const int64_t>;

// The samples that no sequence has yet, by length. Of equal ones the earliest is taken first.
class Unplaced {
 public:
  explicit Unplaced(Lengths lengths) {
    for (int64_t index = std::ssize(lengths) - 1; index >= 0; --index) by_length_[lengths[index]].push_back(index);
  }

  bool empty() const { return by_length_.empty(); }
  int64_t shortest() const { return by_length_.begin()->first; }
  int64_t longest() const { return by_length_.rbegin()->first; }
  int64_t count(int64_t length) const {
    const auto found = by_length_.find(length);
    return found == by_length_.end() ? 0 : std::ssize(found->second);
  }
  // 0 if none is that short.
  int64_t longest_within(int64_t room) const {
    const auto above = by_length_.upper_bound(room);
    return above == by_length_.begin() ? 0 : std::prev(above)->first;
  }

  int64_t take(int64_t length) {
    const auto found = by_length_.find(length);
    const int64_t index = found->second.back();
    found->second.pop_back();
    if (found->second.empty()) by_length_.erase(found);
    return index;
  }

 private:
  std::map<int64_t, std::vector<int64_t>> by_length_;
};

// Longest sample first, each into the fullest sequence that has room for it.
std::vector<Sequence> pack_longest_first(Lengths lengths, int64_t capacity) {
  std::vector<Sequence> sequences;
  std::set<std::pair<int64_t, size_t>> open_sequences;  // Room left, and the sequence.
  for (Unplaced unplaced(lengths); !unplaced.empty();) {
    const int64_t length = unplaced.longest();
    const auto fit = open_sequences.lower_bound({length, 0});
    const auto [room, sequence] =
        fit == open_sequences.end() ? std::pair(capacity, sequences.size()) : open_sequences.extract(fit).value();
    if (sequence == sequences.size()) sequences.emplace_back();
    sequences[sequence].push_back(unplaced.take(length));
    if (room - length >= (unplaced.empty() ? capacity : unplaced.shortest()))
      open_sequences.emplace(room - length, sequence);
  }
  return sequences;
}

// The length to take next so that one or two samples fill `room` exactly, or failing that the longest that fits.
int64_t closing_length(const Unplaced& unplaced, int64_t room) {
  if (unplaced.count(room) > 0) return room;
  constexpr int most_tries = 64;
  int64_t shorter = unplaced.longest_within(room / 2);
  for (int tries = 0; shorter > 0 && tries < most_tries; ++tries, shorter = unplaced.longest_within(shorter - 1)) {
    if (unplaced.count(room - shorter) > (2 * shorter == room ? 1 : 0)) return shorter;
  }
  return unplaced.longest_within(room);
}

// Going by length leaves gaps where no sample is short. Here each sequence starts with the longest sample, takes
// lengths at random so that all kinds last to the end, and closes with those that fit best.
std::vector<Sequence> pack_sequence_by_sequence(Lengths lengths, int64_t capacity) {
  std::vector<int64_t> draws = RandomStream(0, "packing").permutation(std::ssize(lengths));
  std::map<int64_t, int64_t> taken_ahead;  // By length: draws that are spent, since their samples are placed.
  Unplaced unplaced(lengths);
  const auto draw_within = [&](int64_t room) -> std::optional<int64_t> {
    for (; taken_ahead[lengths[draws.back()]] > 0; draws.pop_back()) --taken_ahead[lengths[draws.back()]];
    return lengths[draws.back()] <= room ? std::optional(lengths[draws.back()]) : std::nullopt;
  };
  std::vector<Sequence> sequences;
  while (!unplaced.empty()) {
    Sequence& sequence = sequences.emplace_back();
    bool is_closing = false;
    for (int64_t room = capacity, length = unplaced.longest(); length > 0;) {
      sequence.push_back(unplaced.take(length));
      ++taken_ahead[length];
      room -= length;
      if (unplaced.empty()) break;
      const std::optional<int64_t> drawn = is_closing ? std::nullopt : draw_within(room - 2 * unplaced.shortest());
      is_closing = !drawn;
      length = drawn ? *drawn : closing_length(unplaced, room);
    }
  }
  return sequences;
}

std::vector<Sequence> pack_best_fit(Lengths lengths, int64_t capacity) {
  std::vector<Sequence> sequences = pack_longest_first(lengths, capacity);
  const int64_t tokens = std::accumulate(lengths.begin(), lengths.end(), int64_t{0},
                                         [&](int64_t sum, int64_t length) { return sum + std::min(length, capacity); });
  if (std::ssize(sequences) <= (tokens + capacity - 1) / capacity) return sequences;
  std::vector<Sequence> other = pack_sequence_by_sequence(lengths, capacity);
  return other.size() < sequences.size() ? std::move(other) : std::move(sequences);
}

}  // namespace

Packing choose_packing(bool packed, const config::Config& config) {
  if (!packed || config.has_rollouts()) return Packing::none;
  return config.sample_packing_sequentially || config.curriculum_sampling ? Packing::in_order : Packing::best_fit;
}

std::vector<Sequence> pack(Lengths lengths, int64_t capacity, Packing packing) {
  if (packing == Packing::best_fit) return pack_best_fit(lengths, capacity);
  std::vector<Sequence> sequences;
  int64_t room = 0;
  for (int64_t index = 0; index < std::ssize(lengths); ++index) {
    if (sequences.empty() || packing == Packing::none || lengths[index] > room) {
      sequences.emplace_back();
      room = capacity;
    }
    sequences.back().push_back(index);
    room -= lengths[index];
  }
  return sequences;
}

std::vector<int64_t> lengths_of(const SampleSet& samples) {
  std::vector<int64_t> lengths(samples.size());
  for (int64_t index = 0; index < samples.size(); ++index) lengths[index] = samples.length(index);
  return lengths;
}

std::vector<int64_t> lengths_of(const std::vector<Sequence>& sequences, const SampleSet& samples) {
  std::vector<int64_t> lengths(sequences.size());
  for (size_t sequence = 0; sequence < sequences.size(); ++sequence) {
    for (const int64_t index : sequences[sequence]) lengths[sequence] += samples.length(index);
  }
  return lengths;
}

}  // namespace drover::data
