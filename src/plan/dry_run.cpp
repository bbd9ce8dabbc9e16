#include "plan/dry_run.h"

#include <ATen/ops/empty.h>

#include "engine/run_unit.h"
#include "model/layers/decode_cache.h"

namespace drover::plan {
namespace {

using engine::Action;

ops::MetaMemory& meta_memory() { return ops::MetaMemory::of_this_thread(); }

at::Tensor meta_vector(int64_t size, at::ScalarType type) {
  return at::empty({size}, at::TensorOptions(at::kMeta).dtype(type));
}

// The most that `work` adds to what is live when it starts.
template <typename Work>
int64_t peak_of(const Work& work) {
  const int64_t before = meta_memory().live_bytes();
  meta_memory().take_peak_bytes();
  work();
  return meta_memory().take_peak_bytes() - before;
}

comm::Ranks ranks_without_peers(const params::LocalShard& shard) {
  const comm::Mesh& mesh = shard.mesh;
  return {.context = comm::Group::without_peers(mesh.size.context, shard.at.context),
          .tensor = comm::Group::without_peers(mesh.size.tensor, shard.at.tensor),
          .experts = comm::Group::without_peers(mesh.expert, mesh.expert_index(shard.at)),
          .sequence_parallel = mesh.sequence_parallel};
}

// The ends of `count` runs that tile `tokens`, of which the first has `longest` tokens and the others are about alike.
std::vector<int32_t> ends_of_runs(int64_t tokens, int64_t count, int64_t longest) {
  std::vector<int32_t> ends = {static_cast<int32_t>(count > 1 ? longest : tokens)};
  for (int64_t run = 1; run < count; ++run)
    ends.push_back(static_cast<int32_t>(longest + even_split(tokens - longest, count - 1, run - 1).end()));
  return ends;
}

// Images that are all of the largest kind, from the first of `tokens` on.
std::vector<data::Image> images_like(const ImageLoad& load, const model::VisionSpec& vision, int64_t tokens) {
  constexpr size_t most_images = 1024;
  const int64_t merge = vision.merge, per_token = merge * merge;
  const int64_t all = std::min(tokens, load.patches / per_token);
  std::vector<data::Image> images;
  for (int64_t first = 0; first < all && images.size() < most_images; first = images.back().tokens.end()) {
    const int64_t tile = std::min(load.largest_tile / per_token, all - first);
    const int64_t tiles = std::min(load.largest_image / per_token, all - first) / tile;
    data::Image& image = images.emplace_back(data::Image{.key = std::to_string(first),
                                                         .tokens = {first, tiles * tile},
                                                         .grid = {merge, merge * tile, merge},
                                                         .has_grid_positions = vision.has_grid_positions});
    for (int64_t index = 0; index < tiles; ++index) image.tile_starts.push_back(index * tile);
  }
  return images;
}

// Blocks are alike if their specs are, and the run has adapted, frozen and quantised them in the same way.
std::map<int64_t, std::vector<int64_t>> group_alike(const model::ModelSpec& model, const params::ParameterTable& table,
                                                    const std::vector<int64_t>& units, int64_t first_trained_unit) {
  std::vector<std::vector<const params::Parameter*>> parameters(table.units());
  for (const params::Parameter& parameter : table.parameters()) parameters[parameter.unit].push_back(&parameter);
  const Range blocks = table.block_units();
  const auto of_tower = [&](int64_t unit) {
    return unit < table.embedding_unit() ? &model.vision->units[unit] : nullptr;
  };
  const auto traits = [&](const params::Parameter* it) {
    const model::TowerUnitSpec* const tower = of_tower(it->unit);
    const size_t start = tower != nullptr ? tower->module.size() : it->name.find('.', model.names.blocks.size() + 1);
    return std::tuple(std::string_view(it->name).substr(start), it->shape[0], it->size(), it->trainable,
                      it->quantisation);
  };
  const auto takes_features = [&](int64_t unit) {
    return model.vision && unit - blocks.first + 1 < model.vision->slots;
  };
  const auto have_one_spec = [&](int64_t unit, int64_t other) {
    if (of_tower(unit) != nullptr) return of_tower(other) != nullptr && of_tower(unit)->is_like(*of_tower(other));
    return blocks.contains(other) && takes_features(unit) == takes_features(other) &&
           model.blocks[other - blocks.first] == model.blocks[unit - blocks.first];
  };
  std::map<int64_t, std::vector<int64_t>> groups;
  for (const int64_t unit : units) {
    if (unit == table.head_unit()) continue;
    const auto found = std::ranges::find_if(groups, [&](const auto& group) {
      const int64_t other = group.first;
      return (other < first_trained_unit) == (unit < first_trained_unit) && have_one_spec(unit, other) &&
             std::ranges::equal(parameters[other], parameters[unit], {}, traits, traits);
    });
    groups[found == groups.end() ? unit : found->first].push_back(unit);
  }
  return groups;
}

}  // namespace

at::Tensor DryRun::MetaWeights::stacked_weight(const std::vector<params::ParameterId>& ids) const {
  const params::Parameter& first = table_[ids.front()];
  std::vector<int64_t> shape = first.shape;
  for (const params::ParameterId id : std::span(ids).subspan(1)) shape[0] += table_[id].shape[0];
  if (first.is_quantised()) return meta_memory().uncounted({shape[0], first.stored_row_size()}, at::kByte);
  return meta_memory().uncounted(shape, first.policy.is_in_compute_type ? compute_type_ : at::kFloat);
}

at::Tensor DryRun::MetaWeights::stacked_gradient(const std::vector<params::ParameterId>& ids) const {
  const bool is_trained =
      trains_ && !is_frozen && std::ranges::all_of(ids, [&](params::ParameterId id) { return table_[id].trainable; });
  return is_trained ? meta_memory().uncounted(stacked_weight(ids).sizes(), at::kFloat) : at::Tensor();
}

DryRun::DryRun(const model::ModelSpec& model, const params::LocalShard& shard, const ops::KernelChoice& kernels,
               bool trains)
    : DryRun(model, shard.table, shard.own_units(), ranks_without_peers(shard), kernels, trains) {}

DryRun::DryRun(const model::ModelSpec& model, const params::ParameterTable& table)
    : DryRun(model, table, params::units_of_rank({{0, table.units()}}, 1, 0), {}, {}, true) {}

DryRun::DryRun(const model::ModelSpec& model, const params::ParameterTable& table, const std::vector<int64_t>& units,
               comm::Ranks ranks, const ops::KernelChoice& kernels, bool trains)
    : has_head_(units.back() == table.head_unit()),
      first_trained_unit_(trains ? table.first_trainable_unit() : table.units()),
      ranks_(std::move(ranks)),
      operations_(kernels),
      weights_(table, kernels.compute_type, trains),
      decoder_(model, table, operations_, weights_, ranks_),
      alike_(group_alike(model, table, units, first_trained_unit_)) {}

model::ForwardContext DryRun::make_context(std::span<const int32_t> document_starts,
                                           std::span<const int32_t> sequence_ends, int64_t distinct_tokens,
                                           std::span<const data::Image> images) const {
  model::ForwardContext context = decoder_.empty_context();
  const int64_t tokens = document_starts.back();
  context.document_starts = document_starts;
  context.sequence_ends = sequence_ends;
  context.tokens = even_split(tokens, ranks_.context.size(), ranks_.context.rank());
  if (distinct_tokens > 0) {
    context.prefixes = {.expand = meta_vector(tokens, at::kLong), .distinct = meta_vector(distinct_tokens, at::kLong)};
    context.tokens = {0, distinct_tokens};
  }
  context.ids = meta_vector(context.tokens.count, at::kLong);
  context.positions = meta_vector(context.tokens.count, at::kLong);
  context.all_dropout_keys = meta_vector(tokens, at::kInt);
  context.dropout_keys = context.all_dropout_keys.narrow(0, 0, context.tokens.count);
  if (!images.empty()) decoder_.images()->add_to(context, images, std::vector<uint64_t>(images.size()));
  decoder_.start_named_tensors(context);
  return context;
}

// Also frees the hidden states that an earlier unit left, and their gradient.
void DryRun::give_input(int64_t unit, const model::ForwardContext& context) const {
  context.named->gradients.erase(model::hidden_states);
  context.named->values.erase(model::hidden_states);
  if (unit > 0 && unit < decoder_.table().embedding_unit()) {
    context.named->values[model::hidden_states] = context.ids.new_empty(
        {context.images ? context.images->patches : 0, decoder_.spec().vision->hidden_size}, at::kFloat);
  }
  if (unit >= decoder_.table().block_units().first)
    context.named->values[model::hidden_states] = decoder_.empty(context, decoder_.named_tensors().front());
}

void DryRun::run_head(const model::ForwardContext& context, int64_t targets, bool with_gradient) const {
  const at::Tensor x = context.all_gathered_rows(context.named->values.at(model::hidden_states));
  const at::Tensor indices = meta_memory().uncounted({targets}, at::kLong);
  if (decoder_.has_scalar_head()) {
    const at::Tensor scores = decoder_.scalar_head().forward(context, x, indices);
    if (with_gradient) context.own_rows(decoder_.scalar_head().backward(context, x, indices, scores));
  } else {
    const model::Targets all{indices, indices, meta_memory().uncounted({targets}, at::kFloat)};
    context.own_rows(decoder_.head().cross_entropy(context, x, all, {}, with_gradient).x_grad);
  }
}

UnitBytes DryRun::unit_bytes(int64_t unit, const model::ForwardContext& context) const {
  UnitBytes bytes;
  model::NamedTensors& named = *context.named;
  // Gives what `action` leaves in `saved`. The unit's output then stands for its gradient.
  const auto forward = [&](Action action, model::SavedTensors& saved) {
    give_input(0, context);
    const int64_t before = meta_memory().live_bytes();
    give_input(unit, context);
    bytes.forward = peak_of([&] { engine::run_unit(action, decoder_.unit(unit), context, saved); });
    const at::Tensor& output = named.gradients[model::hidden_states] = std::move(named.values.at(model::hidden_states));
    return meta_memory().live_bytes() - before - static_cast<int64_t>(output.nbytes());
  };
  model::SavedTensors for_recompute, saved;
  forward(Action::forward, saved);  // Makes the context's memos.
  if (unit < first_trained_unit_) return bytes;
  bytes.checkpointed = forward(Action::forward_saving_input, for_recompute);
  bytes.saved = forward(Action::forward_saving, saved);
  bytes.backward = peak_of([&] { engine::run_unit(Action::backward, decoder_.unit(unit), context, saved); });
  return bytes;
}

// The head's chunks are alike, so one stands for all.
UnitBytes DryRun::head_bytes(const BatchShape& batch, const model::ForwardContext& context) const {
  constexpr int64_t bytes_per_target = 32;  // What a loss function holds: its row, token, weights and loss.
  const int64_t targets = std::min(batch.targets, context.tokens.count);
  const int64_t at_once = decoder_.has_scalar_head() ? targets : std::min(batch.head_chunk, targets);
  give_input(decoder_.table().head_unit(), context);
  const auto peak = [&](bool with_gradient) {
    return bytes_per_target * targets + peak_of([&] { run_head(context, at_once, with_gradient); });
  };
  return {.forward = peak(false), .backward = first_trained_unit_ < decoder_.table().units() ? peak(true) : 0};
}

DryRun::Documents::Documents(const BatchShape& batch, const model::ModelSpec& model, int64_t least_tokens) {
  // More of either would take time here, and change the result very little.
  constexpr int64_t most_documents = 65536, most_sequences = 64;
  const int64_t tokens = std::clamp<int64_t>(batch.tokens, least_tokens, std::numeric_limits<int32_t>::max());
  const int64_t longest = std::clamp<int64_t>(batch.longest_document, 1, tokens);
  const int64_t documents = std::min(std::max(batch.documents, divide_rounding_up(tokens, longest)), most_documents);
  const int64_t sequences = std::clamp<int64_t>(batch.sequences, 1, most_sequences);
  starts = ends_of_runs(tokens, documents, longest);
  starts.insert(starts.begin(), 0);
  sequence_ends = ends_of_runs(tokens, sequences, divide_rounding_up(tokens, sequences));
  if (model.vision) images = images_like(batch.images, *model.vision, tokens);
}

model::ForwardContext DryRun::make_context(const Documents& documents, const BatchShape& batch) const {
  return make_context(
      documents.starts, documents.sequence_ends,
      decoder_.shares_prefixes() ? std::min<int64_t>(batch.distinct_tokens, documents.starts.back()) : 0,
      documents.images);
}

PassEffort DryRun::take_effort() const {
  return {operations_.take_effort(), ranks_.tensor.take_traffic(), ranks_.context.take_traffic(),
          ranks_.experts.take_traffic()};
}

std::vector<UnitEffort> DryRun::effort(const BatchShape& batch) const {
  const Documents documents(batch, decoder_.spec(), ranks_.context.size());
  const model::ForwardContext context = make_context(documents, batch);
  const int64_t head = decoder_.table().head_unit();
  std::vector<UnitEffort> units(head + 1);
  operations_.route_evenly(true);
  for (const auto& [first, all] : alike_) {
    model::SavedTensors saved;
    give_input(first, context);
    take_effort();
    engine::run_unit(Action::forward_saving, decoder_.unit(first), context, saved);
    UnitEffort each{take_effort()};
    context.named->gradients[model::hidden_states] = context.named->values.at(model::hidden_states);
    if (first >= first_trained_unit_) engine::run_unit(Action::backward, decoder_.unit(first), context, saved);
    each.backward = take_effort();
    for (const int64_t unit : all) units[unit] = each;
  }
  operations_.route_evenly(false);
  if (!has_head_) return units;
  const int64_t targets = std::clamp<int64_t>(batch.targets / ranks_.context.size(), 1, context.tokens.count);
  const int64_t at_once = decoder_.has_scalar_head()
                              ? targets
                              : std::min(operations_.traits.head_chunk(decoder_.spec().vocab_size), targets);
  give_input(head, context);
  take_effort();
  run_head(context, at_once, first_trained_unit_ <= head);
  units[head] = {.backward = take_effort(), .repeats = static_cast<double>(targets) / static_cast<double>(at_once)};
  return units;
}

ActivationBytes DryRun::activation_bytes(const BatchShape& batch) const {
  const Documents documents(batch, decoder_.spec(), ranks_.context.size());
  const int64_t before = meta_memory().live_bytes();
  const model::ForwardContext context = make_context(documents, batch);
  const int64_t head = decoder_.table().head_unit();
  ActivationBytes bytes{.hidden_states = 4 * context.residual_rows().count * decoder_.named_tensors().front().columns,
                        .units = std::vector<UnitBytes>(head + 1)};
  for (const auto& [first, all] : alike_) {
    UnitBytes of_each = unit_bytes(first, context);
    if (first < decoder_.table().embedding_unit() && context.images) {
      // The tower's hidden states stand in place of the text's.
      const int64_t more =
          std::max<int64_t>(0, 4 * context.images->patches * decoder_.spec().vision->hidden_size - bytes.hidden_states);
      of_each.forward += first > 0 ? more : 0;
      of_each.backward += more;
    }
    for (const int64_t unit : all) bytes.units[unit] = of_each;
  }
  if (has_head_) bytes.units[head] = head_bytes(batch, context);
  give_input(0, context);
  bytes.context = meta_memory().live_bytes() - before;
  bytes.scratch = operations_.take_scratch_bytes();
  return bytes;
}

int64_t DryRun::cache_bytes(int64_t tokens, int64_t sequences, bool merges_weights) const {
  constexpr std::array<int32_t, 2> one_token = {0, 1};
  model::ForwardContext context = make_context(one_token, {}, 0);
  context.splits_residual = false;
  int64_t bytes = 0;
  for (const auto& [first, all] : alike_) {
    std::optional<model::DecodeCache> cache(std::in_place, operations_, tokens, sequences, merges_weights);
    cache->begin(
        {.token_slots = context.ids, .token_slots_used = 1, .sequence_slots = context.ids, .documents = context.ids});
    context.cache = &*cache;
    model::SavedTensors nothing;
    give_input(first, context);
    engine::run_unit(Action::forward, decoder_.unit(first), context, nothing);
    const int64_t with_cache = meta_memory().live_bytes();
    cache.reset();
    bytes += std::ssize(all) * (with_cache - meta_memory().live_bytes());
  }
  return bytes;
}

double DryRun::training_flops(std::span<const int32_t> document_starts, int64_t targets, int64_t shared_tokens,
                              const std::set<int64_t>& frozen_units, std::span<const data::Image> images) const {
  const model::ForwardContext context =
      make_context(document_starts, {}, shared_tokens > 0 ? document_starts.back() - shared_tokens : 0,
                   decoder_.table().trains_tower() ? images : std::span<const data::Image>());
  operations_.take_flops();
  double flops = 0;
  for (const auto& [first, all] : alike_) {
    const auto frozen = std::ranges::count_if(all, [&](int64_t unit) { return frozen_units.contains(unit); });
    for (const bool is_frozen : {true, false}) {
      const int64_t count = is_frozen ? frozen : std::ssize(all) - frozen;
      weights_.is_frozen = is_frozen;
      if (count == 0) continue;
      model::SavedTensors saved;
      give_input(first, context);
      engine::run_unit(Action::forward_saving, decoder_.unit(first), context, saved);
      context.named->gradients[model::hidden_states] = context.named->values.at(model::hidden_states);
      if (first >= first_trained_unit_) engine::run_unit(Action::backward, decoder_.unit(first), context, saved);
      flops += static_cast<double>(count) * operations_.take_flops();
    }
  }
  give_input(decoder_.table().head_unit(), context);
  run_head(context, 1, true);
  return flops + static_cast<double>(targets) * operations_.take_flops();
}

}  // namespace drover::plan
