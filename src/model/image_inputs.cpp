#include "model/image_inputs.h"

#include <ATen/ops/empty.h>

namespace drover::model {
namespace {

TowerPass make_pass(const ForwardContext& context, std::span<const TowerPass::Member> members, int64_t first_patch,
                    bool drops) {
  TowerPass pass{{members.begin(), members.end()},
                 std::make_shared<comm::Ranks>(comm::Ranks{.tensor = context.ranks.tensor})};
  int64_t tokens = 0;
  for (const TowerPass::Member& member : members) {
    pass.tiles.insert(pass.tiles.end(), member.image->tile_starts.size(), member.image->grid);
    tokens += member.feature_rows.count;
  }
  for (const data::PatchGrid& tile : pass.tiles)
    pass.tile_starts.push_back(pass.tile_starts.back() + static_cast<int32_t>(tile.patches()));
  pass.patches = {first_patch, pass.tile_starts.back()};
  const auto positions = [&] {
    std::vector<int64_t> all;
    for (const data::PatchGrid& tile : pass.tiles) {
      for (int64_t patch = 0; patch < tile.patches(); ++patch)
        all.insert(all.end(), {0, tile.row_of(patch), tile.column_of(patch)});
    }
    return all;
  };
  const auto rows = [&] {
    std::vector<int64_t> all;
    for (const TowerPass::Member& member : members) {
      for (int64_t row = member.feature_rows.first; row < member.feature_rows.end(); ++row) all.push_back(row);
    }
    return all;
  };
  const auto keys = [&] {
    std::vector<int32_t> all;
    for (const TowerPass::Member& member : members) {
      for (int64_t patch = 0; patch < member.image->patches(); ++patch)
        all.push_back(static_cast<int32_t>(random_bits(member.dropout_key, patch)));
    }
    return all;
  };
  pass.grid_positions = context.upload(3 * pass.patches.count, positions).view({-1, 3});
  pass.feature_rows = context.upload(tokens, rows);
  if (drops) pass.dropout_keys = context.upload(pass.patches.count, keys);
  return pass;
}

at::Tensor slot_of(const at::Tensor& features, int64_t slot, int64_t hidden_size) {
  return features.narrow(1, slot * hidden_size, hidden_size);
}

}  // namespace

ForwardContext TowerPass::context_within(const ForwardContext& text) const {
  return {.ops = text.ops,
          .weights = text.weights,
          .ranks = *ranks,
          .document_starts = tile_starts,
          .tokens = {0, patches.count},
          .dropout_keys = dropout_keys,
          .all_dropout_keys = dropout_keys,
          .grid_positions = grid_positions,
          .tiles = tiles,
          .is_recompute = text.is_recompute,
          .named = text.named,
          .memos = memos};
}

std::vector<data::Image> ImageInputsMaker::to_decode(std::vector<data::Image> images) const {
  if (feed_.features != nullptr)
    std::erase_if(images, [&](const data::Image& image) { return feed_.features->has(image.key); });
  return images;
}

void ImageInputsMaker::add_token_inputs(ForwardContext& context, std::span<const data::Image> images,
                                        std::span<const Range> rows, ImageInputs& inputs) const {
  const int64_t tokens = context.document_starts.back();
  // A value for each of this rank's tokens: `of_text`, or what `of_image` makes of its row of the features.
  const auto by_token = [&](auto of_text, const auto& of_image) {
    return context.own_tokens(context.upload(tokens, [&] {
      std::vector<decltype(of_text)> all(tokens, of_text);
      for (size_t index = 0; index < images.size(); ++index) {
        for (int64_t tile = 0, row = rows[index].first; tile < std::ssize(images[index].tile_starts); ++tile) {
          const Range span = images[index].tile_tokens(tile);
          for (int64_t token = span.first; token < span.end(); ++token) all[token] = of_image(row++);
        }
      }
      return all;
    }));
  };
  inputs.feature_of_token = by_token(inputs.feature_rows, std::identity());
  inputs.is_text = by_token(1.0F, [](int64_t) { return 0.0F; }).unsqueeze(1);
  if (const VisionSpec& vision = *model_.vision; vision.lookup_token) {
    context.ids = context.ids.clone();
    context.ops.add(by_token(int64_t{0}, [&](int64_t) { return *vision.lookup_token - vision.image_token; }),
                    context.ids);
  }
  if (images.front().has_grid_positions) {
    context.grid_positions = context.own_tokens(
        context.upload(3 * tokens, [&] { return data::grid_offsets(images, tokens); }).view({-1, 3}));
    context.ops.add(context.positions.unsqueeze(1), context.grid_positions);
  }
}

// Tensor-parallel ranks run the tower together, so they take from the cache only what all of them have found there.
std::vector<TowerPass::Member> ImageInputsMaker::without_cached(const ForwardContext& context,
                                                                std::vector<TowerPass::Member> members,
                                                                ImageInputs& inputs) const {
  std::vector<at::Tensor> found;
  std::vector<double> misses;
  for (const TowerPass::Member& member : members) {
    const at::Tensor& features =
        found.emplace_back(at::empty({member.feature_rows.count, model_.vision->slots * model_.hidden_size},
                                     context.weights.compute_options().device(at::kCPU)));
    misses.push_back(
        feed_.features->read(member.image->key, {static_cast<char*>(features.data_ptr()), features.nbytes()}) ? 0 : 1);
  }
  misses = context.ranks.tensor.sum(misses);
  std::vector<TowerPass::Member> left;
  for (size_t index = 0; index < members.size(); ++index) {
    if (misses[index] > 0) {
      left.push_back(members[index]);
    } else {
      inputs.cached.emplace_back(members[index].feature_rows, found[index]);
    }
  }
  return left;
}

void ImageInputsMaker::add_to(ForwardContext& context, std::span<const data::Image> images,
                              std::span<const uint64_t> dropout_keys) const {
  const auto inputs = std::make_shared<ImageInputs>();
  const bool drops = !dropout_keys.empty() && !is_frozen_;
  std::vector<Range> rows;  // For each image.
  std::map<std::string_view, Range> rows_by_key;
  std::set<int64_t> needed_rows;
  std::vector<TowerPass::Member> members;
  for (const data::Image& image : images) {
    const Range fresh{inputs->feature_rows, std::ssize(image.tile_starts) * image.grid.tokens()};
    const Range own = rows.emplace_back(drops ? fresh : rows_by_key.try_emplace(image.key, fresh).first->second);
    inputs->feature_rows = std::max(inputs->feature_rows, own.end());
    for (int64_t tile = 0; tile < std::ssize(image.tile_starts); ++tile)
      inputs->spans.push_back(image.tile_tokens(tile));
    const bool is_needed =
        runs_tower_ && (context.prefixes.are_used() || image.tokens.within(context.tokens).count > 0);
    if (is_needed && needed_rows.insert(own.first).second)
      members.push_back({&image, own, drops ? dropout_keys[rows.size() - 1] : 0});
  }
  add_token_inputs(context, images, rows, *inputs);

  if (feed_.features != nullptr && !members.empty()) members = without_cached(context, std::move(members), *inputs);
  const size_t at_once = is_frozen_ && context.ops.traits.encodes_images_apart ? 1 : members.size();
  for (size_t first = 0; first < members.size(); first += at_once) {
    inputs->passes.push_back(make_pass(context, std::span(members).subspan(first, at_once), inputs->patches, drops));
    inputs->patches = inputs->passes.back().patches.end();
  }
  inputs->feed = feed_;
  context.image_spans = inputs->spans;
  context.images = inputs;
}

at::Tensor features_of_tokens(const ForwardContext& context, int64_t slot, int64_t hidden_size) {
  return context.ops.gather_rows(slot_of(context.named->values.at(image_features), slot, hidden_size),
                                 context.images->feature_of_token);
}

void add_features_gradient(const ForwardContext& context, int64_t slot, const at::Tensor& tokens_grad) {
  if (const auto sums = context.named->gradients.find(image_features); sums != context.named->gradients.end())
    context.ops.scatter_add_rows(tokens_grad, context.images->feature_of_token,
                                 slot_of(sums->second, slot, tokens_grad.size(1)));
}

}  // namespace drover::model
