#include "train/losses/targets.h"

namespace drover::train {

OwnTargets::OwnTargets(const model::Decoder& decoder, const model::ForwardContext& context,
                       const data::MicroBatch& batch)
    : first(batch.first_target) {
  const std::vector<int64_t>& prefixes = context.prefixes.rows;
  std::vector<int64_t> stream_rows, targets;
  for (int64_t document = 0, token = 0; token < std::ssize(batch.ids); ++token) {
    while (token == batch.document_starts[document + 1]) ++document;
    if (batch.targets[token] == data::not_trained) continue;
    const int64_t row = prefixes.empty() ? token : prefixes[token];
    first += row < context.tokens.first ? 1 : 0;
    if (!context.tokens.contains(row)) continue;
    stream_rows.push_back(row - context.tokens.first);
    targets.push_back(batch.targets[token]);
    documents.push_back(document);
    weights.push_back(batch.weights[token]);
  }
  rows = decoder.upload(stream_rows);
  tokens = decoder.upload(targets);
}

DeviceMeans::DeviceMeans(const model::Decoder& decoder, std::vector<std::string> names)
    : ranks_(decoder.ranks()),
      names_(std::move(names)),
      sums_(decoder.upload(std::vector<double>(2 * names_.size())).view({-1, 2})) {}

void DeviceMeans::add(const std::string& name, const at::Tensor& values, const at::Tensor& weights) const {
  if (!ranks_.tensor.leads()) return;
  const at::Tensor entry = sums_[std::ranges::find(names_, name) - names_.begin()];
  const at::Tensor wide = weights.to(at::kDouble);
  entry[0].add_(wide.mul(values).sum());
  entry[1].add_(wide.sum());
}

Means DeviceMeans::over_ranks() const {
  const std::vector<double> sums = ranks_.world.sum(ops::download<double>(sums_));
  Means means;
  for (size_t index = 0; index < names_.size(); ++index) means.add(names_[index], sums[2 * index], sums[2 * index + 1]);
  return means;
}

}  // namespace drover::train
