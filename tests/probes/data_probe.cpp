// Usage: data_probe CAPACITY < LENGTHS
// Packs samples of these lengths by best fit, and prints the seconds that it took and the number of sequences.
#include <iostream>
#include <iterator>

#include "base/progress.h"
#include "data/packing.h"

int main(int count, char** words) try {
  if (count != 2) return 2;
  const std::vector<int64_t> lengths(std::istream_iterator<int64_t>(std::cin), {});
  const drover::Stopwatch clock;
  const size_t sequences = drover::data::pack(lengths, std::stoll(words[1]), drover::data::Packing::best_fit).size();
  std::cout << clock.seconds() << ' ' << sequences << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
