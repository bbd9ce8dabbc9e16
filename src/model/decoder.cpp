#include "model/decoder.h"

#include <array>

#include "model/layers/decode_cache.h"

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

std::unique_ptr<Unit> build_unit(const Scope& scope, const ModelSpec& model, int64_t unit) {
  const Range blocks = scope.table().block_units();
  if (!blocks.contains(unit)) return build_embedding(scope.in_unit(unit), model);
  const int64_t block = unit - blocks.first;
  return build_block(scope.in_unit(unit).in_module(model.names.blocks).in_module(std::to_string(block)),
                     model.blocks[block]);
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
  params::ParameterTable table(std::ssize(model.blocks) + 2);
  const Scope scope = Scope::declaring(table, model.hidden_size, model.linears);
  for (int64_t unit = 0; unit < table.head_unit(); ++unit) build_unit(scope, model, unit);
  std::optional<Head> head;
  std::optional<ScalarHead> scalar_head;
  build_head(scope, model, head, scalar_head);
  return table;
}

Decoder::Decoder(const ModelSpec& spec, const params::ParameterTable& table, const ops::Operations& operations,
                 const params::Weights& weights, const comm::Ranks& ranks)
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
}

const Unit& Decoder::unit(int64_t index) const {
  if (!units_.at(index)) units_[index] = build_unit(scope_, spec_, index);
  return *units_[index];
}

at::Tensor Decoder::empty(const ForwardContext& context, const NamedTensorSpec& tensor) const {
  const std::array<int64_t, 4> rows = {
      tensor.name == hidden_states ? context.residual_rows().count : context.tokens.count,
      std::ssize(context.sequence_ends), std::ssize(spec_.blocks), 1};
  return context.ids.new_empty({rows[static_cast<size_t>(tensor.rows)], tensor.columns}, at::kFloat);
}

void Decoder::start_named_tensors(const ForwardContext& context) const {
  for (const NamedTensorSpec& tensor : named_tensors_) {
    if (tensor.name == hidden_states) continue;
    context.named->values[tensor.name] = empty(context, tensor).zero_();
    if (tensor.has_gradient) context.named->gradients[tensor.name] = empty(context, tensor).zero_();
  }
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
  const auto own = [&](const at::Tensor& all) {
    return prefixes.are_used() ? operations_.gather_rows(all, prefixes.distinct)
                               : all.narrow(0, context.tokens.first, context.tokens.count);
  };
  context.ids = own(upload(batch.ids)).to(at::kLong);
  if (cache != nullptr) context.positions = cache->positions();
  if (!context.positions.defined()) context.positions = own(upload(batch.positions)).to(at::kLong);
  if (dropout) {
    context.all_dropout_keys = upload(dropout_keys(batch, *dropout));
    context.dropout_keys = own(context.all_dropout_keys);
  }
  start_named_tensors(context);
  return context;
}

}  // namespace drover::model
