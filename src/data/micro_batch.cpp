#include "data/micro_batch.h"

#include <algorithm>
#include <numeric>

#include "base/random.h"
#include "config/config.h"
#include "data/documents.h"

namespace drover::data {
namespace {

// Where the parts after the first start. The first has two tokens or more, as in Axolotl.
std::vector<int64_t> pose_cuts(std::span<const TokenId> ids, const config::DataConfig& config) {
  const int64_t length = std::ssize(ids);
  const std::vector<int64_t>& marks = config.pose_split_on_token_ids;
  const int64_t chunks = std::min(config.pose_num_chunks, length);
  std::vector<int64_t> cuts;
  for (int64_t index = 2; index < length; ++index) {
    const int64_t chunk = length / chunks;
    const bool is_cut =
        marks.empty() ? index % chunk == 0 && index / chunk < chunks : std::ranges::count(marks, ids[index]) > 0;
    if (is_cut) cuts.push_back(index);
  }
  return cuts;
}

// Each unbroken span of targets comes to weigh 1.
void weigh_by_turn(std::span<float> weights) {
  for (auto begin = weights.begin(); (begin = std::find(begin, weights.end(), 1.0F)) != weights.end();) {
    const auto end = std::find(begin, weights.end(), 0.0F);
    std::fill(begin, end, 1.0F / static_cast<float>(end - begin));
    begin = end;
  }
}

void add_document(const Sample& sample, std::span<const Image> images, const config::Config& config, Purpose purpose,
                  MicroBatch& batch) {
  const size_t length = sample.ids.size();
  const std::vector<int32_t> positions = purpose == Purpose::training && images.empty()
                                             ? training_positions(sample, config)
                                             : positions_among(images, std::ssize(sample.ids));
  std::ranges::move(images_within(images, {0, std::ssize(sample.ids)}, std::ssize(batch.ids)),
                    std::back_inserter(batch.images));
  batch.ids.insert(batch.ids.end(), sample.ids.begin(), sample.ids.end());
  batch.positions.insert(batch.positions.end(), positions.begin(), positions.end());
  for (size_t index = 1; index <= length; ++index) {
    batch.targets.push_back(index < length ? sample.labels[index] : sample.next);
    batch.weights.push_back(batch.targets.back() == not_trained ? 0.0F : 1.0F);
  }
  if (config.loss_weighting == config::LossWeighting::turn) weigh_by_turn(std::span(batch.weights).last(length));
  batch.document_starts.push_back(static_cast<int32_t>(batch.ids.size()));
}

}  // namespace

std::vector<int32_t> training_positions(const Sample& sample, const config::Config& config) {
  std::vector<int32_t> positions = positions_among({}, std::ssize(sample.ids));
  if (!config.use_pose) return positions;
  uint64_t content = 0;
  for (const TokenId id : sample.ids) content = content * 0x100000001B3 + static_cast<uint64_t>(id) + 1;
  const RandomStream random(config.seed, "position skips", {static_cast<uint64_t>(sample.place.line), content});
  const int64_t length = std::ssize(positions);
  std::vector<int64_t> cuts = pose_cuts(sample.ids, config);
  cuts.push_back(length);
  int64_t skipped = 0;
  for (size_t part = 0; part + 1 < cuts.size(); ++part) {
    const int64_t left = std::max<int64_t>(0, config.pose_max_context_len - length - skipped);
    skipped += static_cast<int64_t>(random.bits(part) % static_cast<uint64_t>(left + 1));
    for (int64_t index = cuts[part]; index < cuts[part + 1]; ++index) positions[index] += static_cast<int32_t>(skipped);
  }
  return positions;
}

std::vector<MicroBatch> make_micro_batches(const SampleSet& samples, std::span<const Sequence> sequences,
                                           int64_t micro_batch_size, const config::Config& config, Purpose purpose) {
  std::vector<MicroBatch> batches;
  for (int64_t sequence = 0; sequence < std::ssize(sequences); ++sequence) {
    if (sequence % micro_batch_size == 0) batches.push_back({.document_starts = {0}});
    for (const int64_t index : sequences[sequence]) {
      const Sample sample = samples[index];
      for (size_t side = 0; const Sample& document : documents_of(sample)) {
        add_document(document, images_of_document(sample, side++), config, purpose, batches.back());
        batches.back().samples.push_back(index);
      }
    }
    batches.back().sequence_ends.push_back(batches.back().document_starts.back());
  }
  return batches;
}

}  // namespace drover::data
