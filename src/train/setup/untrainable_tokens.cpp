#include "train/setup/untrainable_tokens.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <set>

#include "base/log.h"
#include "params/token_rows.h"

namespace drover::train {
namespace {

using Tokens = std::set<int64_t>;

struct Use {
  std::vector<bool> is_present;
  std::vector<bool> is_target;
};

Use use_of_tokens(const data::SampleSet& samples, int64_t vocabulary) {
  Use use{std::vector<bool>(vocabulary), std::vector<bool>(vocabulary)};
  for (int64_t index = 0; index < samples.size(); ++index) {
    const data::Sample sample = samples[index];
    for (size_t at = 0; at < sample.ids.size(); ++at) {
      use.is_present[sample.ids[at]] = true;
      if (sample.labels[at] != data::not_trained) use.is_target[sample.ids[at]] = true;
    }
    // An image's features take the place of its token's embedding.
    for (const data::Image& image : sample.images()) use.is_present[sample.ids[image.tile_tokens(0).first]] = false;
  }
  return use;
}

// The matrix of `module`, if neither it nor LoRA on it is trained.
std::optional<params::ParameterId> frozen_matrix(const params::ParameterTable& table, const std::string& module) {
  const params::ParameterId id = table.at(module + ".weight");
  const auto is_trained = [&](const params::Parameter& parameter) {
    return parameter.trainable && parameter.role != params::Role::token_rows &&
           parameter.name.starts_with(module + ".");
  };
  if (!table[id].has_row_per_token() || table[id].trainable || std::ranges::any_of(table.parameters(), is_trained))
    return {};
  return id;
}

bool has_own_row(const checkpoint::ModelSource& source, params::ParameterId matrix, int64_t token) {
  const params::ParameterTable& table = source.table();
  return std::ranges::count(params::tokens_with_own_rows(table, table[matrix].module()), token) > 0;
}

// Rows that pretraining never reached, such as Llama 3's reserved tokens, are zero or have decayed to nearly that.
std::vector<int64_t> blank_rows(const at::Tensor& matrix) {
  constexpr double blank = 1e-16;
  const at::Tensor rows = matrix.amax(1).maximum(matrix.amin(1).neg()).lt(blank).nonzero().cpu().contiguous();
  return {rows.const_data_ptr<int64_t>(), rows.const_data_ptr<int64_t>() + rows.numel()};
}

std::string token_names(const Tokens& ids, const data::TextCodec* codec) {
  constexpr size_t most_named = 8;
  std::vector<std::string> names;
  for (auto id = ids.begin(); id != ids.end() && names.size() < most_named; ++id) {
    const std::string token = codec != nullptr ? codec->tokenizer.token_of(static_cast<data::TokenId>(*id)) : "";
    names.push_back(token.empty() ? fmt::format("id {}", *id) : fmt::format("{:?}", token));
  }
  if (ids.size() > most_named) names.push_back(fmt::format("and {} more", ids.size() - most_named));
  return fmt::format("{}", fmt::join(names, ", "));
}

Tokens new_or_blank(const checkpoint::ModelSource& source, const checkpoint::InitialWeights* weights,
                    const std::set<params::ParameterId>& matrices, int64_t vocabulary) {
  Tokens tokens;
  for (int64_t token = source.first_new_token(); token < vocabulary; ++token) tokens.insert(token);
  if (weights == nullptr) return tokens;
  for (const params::ParameterId id : matrices) {
    for (const params::Chunk& chunk : params::chunks_of(source.table(), id)) {
      for (const int64_t row : blank_rows(weights->read(chunk))) tokens.insert(chunk.first_row + row);
    }
  }
  return tokens;
}

// Those of `tokens` whose row of the head is all but another's, or the mean of all, so that no hidden state picks them.
// Tokens that pretraining never saw all get the same gradient, and end up so: SmolLM2-135M's `<|im_end|>` is within
// 1.4% of others, and 14% away after tuning for chat. Ordinary tokens are about 60% from their nearest.
Tokens indistinct_tokens(const params::ParameterTable& table, params::ParameterId head,
                         const checkpoint::InitialWeights& weights, const std::vector<int64_t>& tokens) {
  constexpr double near = 0.05;
  if (tokens.empty()) return {};
  std::vector<at::Tensor> each;
  each.reserve(tokens.size());
  for (const int64_t token : tokens) each.push_back(weights.read({head, token, 1}).to(at::kFloat));
  const at::Tensor own = at::cat(each), squares = own.square().sum(1);

  constexpr float far = std::numeric_limits<float>::infinity();
  at::Tensor nearest = squares.new_full(squares.sizes(), far);  // Squared, as all distances here.
  const at::Tensor sum = at::zeros({own.size(1)}, at::kFloat);
  for (const params::Chunk& chunk : params::chunks_of(table, head)) {
    const at::Tensor rows = weights.read(chunk).to(at::kFloat);
    const at::Tensor distances = own.mm(rows.t()).mul_(-2).add_(rows.norm(2, {1}).square_()).add_(squares.unsqueeze(1));
    for (int64_t index = 0; index < std::ssize(tokens); ++index) {
      const int64_t itself = tokens[index] - chunk.first_row;
      if (itself >= 0 && itself < chunk.rows) distances[index][itself].fill_(far);
    }
    nearest = nearest.minimum(distances.amin(1));
    sum.add_(rows.sum(0));
  }
  nearest = nearest.minimum(own.sub(sum.div(table[head].shape[0])).square_().sum(1));

  Tokens found;
  for (int64_t index = 0; index < std::ssize(tokens); ++index) {
    if (nearest[index].item<double>() <= near * near * squares[index].item<double>()) found.insert(tokens[index]);
  }
  return found;
}

// The tokens that end a turn, and then the added ones that the model is to write, up to a number that takes no time.
std::vector<int64_t> markers_to_write(const data::TextCodec& codec, const Use& use) {
  constexpr size_t most = 64;
  std::vector<int64_t> tokens;
  for (const data::TokenId token : codec.end_of_turn_ids) {
    if (use.is_present[token]) tokens.push_back(token);
  }
  for (data::TokenId token = 0; token < codec.tokenizer.size() && tokens.size() < most; ++token) {
    if (use.is_target[token] && codec.tokenizer.is_added(token) && std::ranges::count(tokens, token) == 0)
      tokens.push_back(token);
  }
  return tokens;
}

std::string remedy(const checkpoint::ModelSource& source) {
  const model::ModuleNames& names = source.spec().names;
  return fmt::format("Add `{}` and `{}` to `{}`{}.",
                     source.lora() ? names.embedding.substr(names.embedding.rfind('.') + 1) : names.embedding,
                     names.head, source.lora() ? "lora_modules_to_save" : "unfrozen_parameters",
                     source.lora() ? ", or list the ids for both under `peft_trainable_token_indices`" : "");
}

// `named` are those that a warning has named already.
void warn_of_unknown_markers(const checkpoint::ModelSource& source, const checkpoint::InitialWeights* weights,
                             params::ParameterId head, const Use& use, const Tokens& named) {
  const data::TextCodec& codec = *source.codec();
  std::vector<int64_t> markers = markers_to_write(codec, use);
  std::erase_if(markers, [&](int64_t token) { return named.contains(token) || has_own_row(source, head, token); });
  const Tokens untrained = weights != nullptr ? indistinct_tokens(source.table(), head, *weights, markers) : Tokens();
  if (!untrained.empty()) {
    const bool ends_turns =
        std::ranges::any_of(codec.end_of_turn_ids, [&](data::TokenId id) { return untrained.contains(id); });
    log_warning(fmt::format(
        "the data uses tokens that the base model was never trained to write, and `{}` is frozen, so they cannot be "
        "learnt{}: {}. {}",
        source.spec().names.head, ends_turns ? " and the model will not stop" : "", token_names(untrained, &codec),
        remedy(source)));
  }

  Tokens foreign;
  for (const data::TokenId token : source.foreign_stop_tokens()) {
    if (std::ranges::count(markers, token) > 0 && !untrained.contains(token)) foreign.insert(token);
  }
  if (foreign.empty()) return;
  log_warning(fmt::format(
      "the chat template ends a turn with {}, which the base model neither stops at nor has in a template of its own. "
      "If it was never trained to write that, it will not learn to stop, since `{}` is frozen. {}",
      token_names(foreign, &codec), source.spec().names.head, remedy(source)));
}

}  // namespace

void warn_of_untrainable_tokens(const checkpoint::ModelSource& source, const checkpoint::InitialWeights* weights,
                                const data::SampleSet& samples) {
  const model::ModelSpec& model = source.spec();
  const std::optional<params::ParameterId> head = frozen_matrix(source.table(), model.names.head);
  std::set<params::ParameterId> frozen;
  for (const std::optional<params::ParameterId>& id : {frozen_matrix(source.table(), model.names.embedding), head}) {
    if (id) frozen.insert(*id);
  }
  if (frozen.empty()) return;

  const data::TextCodec* codec = source.codec();
  const int64_t vocabulary = std::max(model.vocab_size, codec != nullptr ? codec->tokenizer.size() : 0);
  Tokens untrainable = new_or_blank(source, weights, frozen, vocabulary);
  if (untrainable.empty() && codec == nullptr) return;
  const Use use = use_of_tokens(samples, vocabulary);
  std::erase_if(untrainable, [&](int64_t token) {
    return !use.is_present[token] ||
           std::ranges::all_of(frozen, [&](params::ParameterId id) { return has_own_row(source, id, token); });
  });
  if (!untrainable.empty()) {
    log_warning(
        fmt::format("the data uses tokens whose embeddings are untrained (new or near zero) and frozen, so they cannot "
                    "be learnt: {}. {}",
                    token_names(untrainable, codec), remedy(source)));
  }
  if (head && codec != nullptr) warn_of_unknown_markers(source, weights, *head, use, untrainable);
}

}  // namespace drover::train
