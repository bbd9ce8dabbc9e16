#include "train/objectives/reference_scores.h"

#include <cstring>
#include <numeric>

#include "base/digest.h"
#include "data/documents.h"
#include "train/step/learner.h"

namespace drover::train {
namespace {

constexpr const char* file_name = "reference.bin";

struct Entry {
  uint64_t key;
  double score;
};

template <typename Visit>
void for_each_document(const data::SampleSet& samples, std::span<const data::Sequence> sequences, const Visit& visit) {
  for (const data::Sequence& sequence : sequences) {
    for (const int64_t index : sequence) {
      const data::Sample sample = samples[index];
      for (size_t side = 0; const data::Sample& document : data::documents_of(sample))
        visit(document, data::images_of_document(sample, side++));
    }
  }
}

std::vector<uint64_t> keys_of(const data::SampleSet& samples, std::span<const data::Sequence> sequences) {
  std::vector<uint64_t> keys;
  for_each_document(samples, sequences, [&](const data::Sample& document, const std::vector<data::Image>& images) {
    Digest digest;
    digest.add(data::describe_content(images));
    for (const auto tokens : {document.ids, document.labels})
      digest.add({reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()});
    keys.push_back(std::stoull(digest.hex().substr(0, 16), nullptr, 16));
  });
  return keys;
}

}  // namespace

std::vector<double> score_documents(const LoadedModel& model, const data::SampleSet& samples,
                                    std::span<const data::Sequence> sequences) {
  const std::vector<float> scores =
      score_targets(model, split_among_ranks(model, samples, sequences, data::Purpose::evaluation));
  std::vector<double> sums;
  auto next = scores.begin();
  for_each_document(samples, sequences, [&](const data::Sample& document, const std::vector<data::Image>& /*images*/) {
    const auto first = next;
    next += document.targets();
    sums.push_back(std::accumulate(first, next, 0.0));
  });
  return sums;
}

void ReferenceScores::read(const fs::path& folder) {
  const std::string bytes = read_file(folder / file_name);
  model_ = bytes.substr(0, bytes.find('\n'));
  for (size_t at = model_.size() + 1; at + sizeof(Entry) <= bytes.size(); at += sizeof(Entry)) {
    Entry entry{};
    std::memcpy(&entry, bytes.data() + at, sizeof entry);
    scores_.emplace(entry.key, entry.score);
  }
}

void ReferenceScores::write(const fs::path& folder) const {
  std::string bytes = model_ + "\n";
  for (const auto& [key, score] : scores_) {
    const Entry entry{key, score};
    bytes.append(reinterpret_cast<const char*>(&entry), sizeof entry);
  }
  write_file(folder / file_name, bytes);
}

bool ReferenceScores::has_all(const data::SampleSet& samples, std::span<const data::Sequence> sequences) const {
  return std::ranges::all_of(keys_of(samples, sequences), [&](uint64_t key) { return scores_.contains(key); });
}

std::vector<double> ReferenceScores::of(const data::SampleSet& samples,
                                        std::span<const data::Sequence> sequences) const {
  std::vector<double> scores;
  for (const uint64_t key : keys_of(samples, sequences)) scores.push_back(scores_.at(key));
  return scores;
}

void ReferenceScores::expect_from(const LoadedModel& reference, const Place& place) {
  const std::string model = reference.initial_weights().fingerprint(false);
  if (!model_.empty() && model != model_) {
    throw InputError(
        place, "the run needs its reference model to score more samples, but the weights that it started from changed",
        "Put them back, or keep the run's length and evaluation data as they were");
  }
  model_ = model;
}

void ReferenceScores::add(const LoadedModel& reference, const data::SampleSet& samples,
                          std::span<const data::Sequence> sequences) {
  const std::vector<double> scores = score_documents(reference, samples, sequences);
  for (size_t index = 0; const uint64_t key : keys_of(samples, sequences)) scores_.emplace(key, scores[index++]);
}

}  // namespace drover::train
