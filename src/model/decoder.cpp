#include "model/decoder.h"

#include <array>

#include "model/layers/decode_cache.h"
#include "model/vision_tower.h"

namespace drover::model {
namespace {

std::vector<int32_t> dropout_keys(const data::MicroBatch& batch, const DropoutSeed& dropout) {
  std::vector<int32_t> keys;
  keys.reserve(batch.ids.size());
  for (size_t document = 0; document < batch.samples.size(); ++document) {
    const RandomStream stream(dropout.seed, "dropout",
                              {static_cast<uint64_t>(dropout.step), static_cast<uint64_t>(batch.samples[document])});
    const int32_t length = batch.document_starts[document + 1] - batch.document_starts[document];
    for (int32_t index = 0; index < length; ++index) keys.push_back(static_cast<int32_t>(stream.bits(index)));
  }
  return keys;
}

std::vector<uint64_t> image_dropout_keys(const data::MicroBatch& batch, const DropoutSeed& dropout) {
  std::vector<uint64_t> keys;
  for (const data::Image& image : batch.images) {
    const auto start = std::prev(std::ranges::upper_bound(batch.document_starts, image.tokens.first));
    const auto sample = static_cast<uint64_t>(batch.samples[start - batch.document_starts.begin()]);
    keys.push_back(RandomStream(dropout.seed, "image dropout", {static_cast<uint64_t>(dropout.step), sample})
                       .bits(image.tokens.first - *start));
  }
  return keys;
}

std::unique_ptr<Unit> build_unit(const Scope& scope, const ModelSpec& model, int64_t unit) {
  const Range blocks = scope.table().block_units();
  if (unit < scope.table().embedding_unit()) return build_tower_unit(scope.in_unit(unit), model, unit);
  if (!blocks.contains(unit)) return build_embedding(scope.in_unit(unit), model);
  const int64_t index = unit - blocks.first;
  std::unique_ptr<Unit> block = build_block(
      scope.in_unit(unit).in_module(model.names.blocks).in_module(std::to_string(index)), model.blocks[index]);
  return model.vision && index + 1 < model.vision->slots ? with_image_features(std::move(block), index + 1)
                                                         : std::move(block);
}

void build_head(const Scope& scope, const ModelSpec& model, std::optional<Head>& head,
                std::optional<ScalarHead>& scalar_head) {
  const Scope of_head = scope.in_unit(scope.table().head_unit());
  if (model.scalar_head) {
    scalar_head.emplace(of_head, model);
  } else {
    head.emplace(of_head, model);
  }
}

// A decoding step has too few tokens to split, so context-parallel and sequence-parallel ranks each take them all.
comm::Ranks with_all_tokens(comm::Ranks ranks) {
  ranks.context = {};
  ranks.sequence_parallel = false;
  return ranks;
}

}  // namespace

params::ParameterTable declare_parameters(const ModelSpec& model) {
  const int64_t tower_units = model.vision ? std::ssize(model.vision->units) : 0;
  params::ParameterTable table(tower_units + std::ssize(model.blocks) + 2, tower_units);
  const Scope scope = Scope::declaring(table, model.hidden_size, model.linears);
  for (int64_t unit = tower_units; unit < table.head_unit(); ++unit) build_unit(scope, model, unit);
  std::optional<Head> head;
  std::optional<ScalarHead> scalar_head;
  build_head(scope, model, head, scalar_head);
  // The tower runs first and is declared last, so that the text model's parameters keep their ids.
  for (int64_t unit = 0; unit < tower_units; ++unit) build_unit(scope, model, unit);
  return table;
}

Decoder::Decoder(const ModelSpec& spec, const params::ParameterTable& table, const ops::Operations& operations,
                 const params::Weights& weights, const comm::Ranks& ranks, const ImageFeed& feed)
    : spec_(spec),
      table_(table),
      operations_(operations),
      weights_(weights),
      ranks_(ranks),
      generating_ranks_(with_all_tokens(ranks)),
      scope_(Scope::on_rank(table, spec.hidden_size, spec.linears, ranks.tensor.size(), ranks.tensor.rank())),
      capabilities_(spec.capabilities()),
      named_tensors_(spec.named_tensors()),
      qat_(spec.qat),
      units_(table.head_unit()) {
  build_head(scope_, spec, head_, scalar_head_);
  if (!spec.vision) return;
  images_.emplace(spec, table, ranks.pipeline.leads(), feed);
  named_tensors_.push_back({.name = image_features,
                            .rows = NamedTensorSpec::Rows::image_tokens,
                            .columns = spec.vision->slots * spec.hidden_size,
                            .has_gradient = !images_->tower_is_frozen()});
}

const Unit& Decoder::unit(int64_t index) const {
  if (!units_.at(index)) units_[index] = build_unit(scope_, spec_, index);
  return *units_[index];
}

at::Tensor Decoder::empty(const ForwardContext& context, const NamedTensorSpec& tensor) const {
  const std::array<int64_t, 5> rows = {
      tensor.name == hidden_states ? context.residual_rows().count : context.tokens.count,
      std::ssize(context.sequence_ends), std::ssize(spec_.blocks), 1,
      (context.images ? context.images->feature_rows : 0) + 1};
  return context.ids.new_empty({rows[static_cast<size_t>(tensor.rows)], tensor.columns}, at::kFloat);
}

void Decoder::start_named_tensors(const ForwardContext& context) const {
  for (const NamedTensorSpec& tensor : named_tensors_) {
    if (tensor.name == hidden_states) continue;
    context.named->values[tensor.name] = empty(context, tensor).zero_();
    if (tensor.has_gradient) context.named->gradients[tensor.name] = empty(context, tensor).zero_();
  }
  if (!context.images) return;
  for (auto& [rows, features] : std::exchange(context.images->cached, {}))
    context.named->values.at(image_features).narrow(0, rows.first, rows.count).copy_(features);
}

SharedPrefixes Decoder::shared_prefixes_of(const data::MicroBatch& batch) const {
  if (!shares_prefixes() || std::ranges::all_of(batch.repeated, std::logical_not())) return {};
  std::vector<int64_t> rows, distinct;
  const std::vector<int32_t>& starts = batch.document_starts;
  for (size_t document = 0; document + 1 < starts.size(); ++document) {
    for (int32_t token = starts[document]; token < starts[document + 1]; ++token) {
      const int32_t index = token - starts[document];
      const bool is_repeated = index < batch.repeated[document];
      rows.push_back(is_repeated ? rows[starts[document - 1] + index] : std::ssize(distinct));
      if (!is_repeated) distinct.push_back(token);
    }
  }
  return {rows, upload(rows), upload(distinct)};
}

ForwardContext Decoder::make_context(const data::MicroBatch& batch, const std::optional<DropoutSeed>& dropout,
                                     DecodeCache* cache) const {
  ForwardContext context = empty_context(cache);
  context.document_starts = batch.document_starts;
  context.sequence_ends = batch.sequence_ends;
  context.all_positions = batch.positions;
  if (!dropout) context.prefixes = shared_prefixes_of(batch);
  const SharedPrefixes& prefixes = context.prefixes;
  context.tokens = prefixes.are_used()
                       ? Range{0, prefixes.distinct.size(0)}
                       : even_split(std::ssize(batch.ids), context.ranks.context.size(), context.ranks.context.rank());
  context.ids = context.own_tokens(upload(batch.ids)).to(at::kLong);
  if (cache != nullptr) context.positions = cache->positions();
  if (!context.positions.defined()) context.positions = context.own_tokens(upload(batch.positions)).to(at::kLong);
  if (dropout) {
    context.all_dropout_keys = upload(dropout_keys(batch, *dropout));
    context.dropout_keys = context.own_tokens(context.all_dropout_keys);
  }
  if (!batch.images.empty())
    images_.value().add_to(context, batch.images,
                           dropout ? image_dropout_keys(batch, *dropout) : std::vector<uint64_t>());
  start_named_tensors(context);
  return context;
}

}  // namespace drover::model
