#include "checkpoint/loading/initial_weights.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "base/digest.h"
#include "base/random.h"
#include "checkpoint/files/tensor_io.h"
#include "checkpoint/loading/quantiser.h"
#include "params/stacked_lora.h"

namespace drover::checkpoint {
namespace {

bool are_equal(const StoredTensor& one, const StoredTensor& other) {
  if (one.shape != other.shape) return false;
  bool equal = true;
  source_of("", one).for_each_block([&](const Block& block) {
    equal = equal && block.values.equal(read_rows(other, block.first_row, block.values.size(0)));
  });
  return equal;
}

at::Tensor mean_row(const StoredTensor& stored) {
  const at::Tensor sum = at::zeros(at::IntArrayRef(stored.shape).slice(1), at::kDouble);
  source_of("", stored).for_each_block([&](const Block& block) { sum.add_(block.values.sum(0, false, at::kDouble)); });
  return sum.div_(stored.shape[0]);
}

// Blocks run through the flattened matrix, so they take in the ends of other rows.
at::Tensor read_nf4_rows(const StoredTensor& stored, int64_t first_row, int64_t rows) {
  constexpr int64_t block = kernels::nf4_block;
  const int64_t columns = stored.shape[1], first = first_row * columns, end = first + rows * columns;
  const int64_t from = first / block * block;
  const int64_t to = std::min(stored.shape[0] * columns, divide_rounding_up(end, block) * block);
  const at::Tensor values = read_rows(stored, from / columns, divide_rounding_up(to, columns) - from / columns)
                                .flatten()
                                .narrow(0, from % columns, to - from)
                                .to(at::kFloat, false, /*copy=*/true);
  round_to_nf4({values.data_ptr<float>(), static_cast<size_t>(to - from)});
  return values.slice(0, first - from, end - from).view({rows, columns});
}

double drawn(const params::Initialiser& start, const RandomStream& stream, int64_t index) {
  using enum params::Initialiser::Kind;
  constexpr double least_rate = 0.01, least_share = 0.01;
  if (start.kind == normal) return start.value * stream.normal(index);
  if (start.kind == log_of_index) return std::log(static_cast<double>(index + 1));
  const double unit = stream.uniform(index);
  if (start.kind == log_of_uniform) return std::log(least_rate + unit * (start.value - least_rate));
  if (start.kind == time_step) return std::log(std::expm1(start.value * std::pow(least_share, unit)));
  return start.value * (2 * unit - 1);
}

}  // namespace

InitialWeights::InitialWeights(const model::ModelSpec& model, const params::ParameterTable& table,
                               WeightSources sources, uint64_t seed)
    : table_(table), sources_(std::move(sources)), seed_(seed), padding_token_(model.padding_token) {
  for (const auto& [embedding, head] : sources_.tied_copies) {
    if (are_equal(embedding, head)) continue;
    throw InputError({head.file->path().string()},
                     "`lm_head.weight` differs from the embedding, though `tie_word_embeddings` says they are one",
                     "Set `overrides_of_model_config: {tie_word_embeddings: false}`");
  }
}

at::Tensor InitialWeights::draw(const params::Chunk& chunk) const {
  const params::Parameter& parameter = table_[chunk.id];
  std::vector<int64_t> shape = {chunk.rows};
  if (parameter.shape.size() > 1) shape.push_back(parameter.row_size());
  at::Tensor tensor = at::empty(shape, at::kFloat);
  if (parameter.initialiser.kind == params::Initialiser::Kind::constant)
    return tensor.fill_(parameter.initialiser.value);

  const RandomStream stream(seed_, parameter.name);
  float* const elements = tensor.data_ptr<float>();
  const int64_t first = chunk.first_row * parameter.row_size();
  const int64_t end = first + tensor.numel();
#pragma omp parallel for
  for (int64_t index = first; index < end; ++index) {
    elements[index - first] = static_cast<float>(drawn(parameter.initialiser, stream, index));
  }
  if (parameter.role == params::Role::token_embedding && padding_token_) {
    const int64_t row = *padding_token_ - chunk.first_row;
    if (row >= 0 && row < chunk.rows) tensor.select(0, row).zero_();
  }
  return tensor;
}

at::Tensor InitialWeights::read(const params::Chunk& chunk) const {
  const params::Parameter& parameter = table_[chunk.id];
  if (starts_.contains(chunk.id)) return starts_.at(chunk.id).narrow(0, chunk.first_row, chunk.rows);
  if (!sources_.tensors[chunk.id])
    return parameter.role == params::Role::token_rows ? replaced_rows(chunk) : draw(chunk);
  const StoredTensor& stored = *sources_.tensors[chunk.id];
  if (parameter.is_rounded) return read_nf4_rows(stored, chunk.first_row, chunk.rows);
  if (!parameter.has_row_per_token() || chunk.first_row + chunk.rows <= stored.shape[0]) {
    return read_rows(stored, chunk.first_row, chunk.rows, parameter.file.transposed);
  }
  const at::Tensor mean = mean_row(stored);
  const at::Tensor known = read_rows(stored, chunk.first_row, std::max<int64_t>(0, stored.shape[0] - chunk.first_row));
  std::vector<int64_t> shape = parameter.shape;
  shape[0] = chunk.rows;
  at::Tensor grown = known.new_empty(shape);
  grown.slice(0, 0, known.size(0)).copy_(known);
  grown.slice(0, known.size(0)).copy_(mean);
  return grown;
}

at::Tensor InitialWeights::replaced_rows(const params::Chunk& chunk) const {
  const params::Parameter& parameter = table_[chunk.id];
  const std::string module = parameter.name.substr(0, parameter.name.size() - params::token_rows_name("").size());
  const params::ParameterId frozen = table_.at(module + ".weight");
  at::Tensor rows = at::empty({chunk.rows, parameter.shape[1]}, at::kFloat), new_row;
  for (int64_t row = 0; const int64_t token : std::span(parameter.tokens).subspan(chunk.first_row, chunk.rows)) {
    const bool is_new = token >= stored(frozen).shape[0];
    if (is_new && !new_row.defined()) new_row = read({frozen, token, 1});  // All are alike, and slow to find.
    rows.narrow(0, row++, 1).copy_(is_new ? new_row : read({frozen, token, 1}));
  }
  return rows;
}

at::Tensor InitialWeights::with_lora(const params::Chunk& chunk, const at::Tensor& rows) const {
  const std::string module = table_[chunk.id].module();
  const params::ParameterId a = table_.at(params::lora_a_name(module));
  const at::Tensor b = read({table_.at(params::lora_b_name(module)), chunk.first_row, chunk.rows}).to(at::kFloat);
  return rows.to(at::kFloat).addmm(b, read({a, 0, b.size(1)}).to(at::kFloat), 1, table_[a].lora_scale);
}

at::Tensor InitialWeights::read_merged(const params::Chunk& chunk) const {
  const std::string module = table_[chunk.id].module();
  if (const auto rows = table_.find(params::lora_embedding_a_name(module));
      rows && table_[chunk.id].role == params::Role::token_embedding) {
    const at::Tensor b =
        read({table_.at(params::lora_embedding_b_name(module)), 0, table_[chunk.id].shape[1]}).to(at::kFloat);
    const at::Tensor a = read({*rows, chunk.first_row, chunk.rows}).to(at::kFloat);
    return read(chunk).to(at::kFloat).addmm(a, b.t(), 1, table_[*rows].lora_scale);
  }
  if (const auto stacked = params::find_stacked_lora(table_, table_[chunk.id])) {
    const auto [index, count, per_token] = table_[chunk.id].expert.value();
    const params::FileMapping::Stack& stack = table_[chunk.id].file.stack.value();
    const int64_t rank = table_[stacked->a].shape[0] / count, first = stack.first_row - index * stack.shape[1];
    const at::Tensor b =
        read({stacked->b, first + chunk.first_row, chunk.rows}).unflatten(1, {rank, count}).select(2, index);
    return read(chunk)
        .to(at::kFloat)
        .addmm(b.to(at::kFloat), read({stacked->a, index * rank, rank}).to(at::kFloat), 1,
               table_[stacked->a].lora_scale);
  }
  const params::Role role = table_[chunk.id].role;
  if (role == params::Role::bias || role == params::Role::head_bias) return read(chunk);
  if (const auto trained = table_.find(params::token_rows_name(module))) {
    at::Tensor rows = read(chunk).to(at::kFloat, false, /*copy=*/true);
    for (int64_t row = 0; const int64_t token : table_[*trained].tokens) {
      if (Range{chunk.first_row, chunk.rows}.contains(token))
        rows.narrow(0, token - chunk.first_row, 1).copy_(read({*trained, row, 1}));
      ++row;
    }
    return rows;
  }
  if (!table_.find(params::lora_a_name(module))) return read(chunk);
  at::Tensor rows = with_lora(chunk, read(chunk));
  if (const auto magnitude = table_.find(params::magnitude_name(module)))
    rows.mul_(read({*magnitude, chunk.first_row, chunk.rows}).to(at::kFloat).div(rows.norm(2, {1})).unsqueeze(1));
  return rows;
}

FloatType InitialWeights::type(params::ParameterId id) const {
  return sources_.tensors[id] ? sources_.tensors[id]->type.value() : FloatType::float32;
}

std::string InitialWeights::fingerprint(bool frozen_only) const {
  Digest digest;
  for (params::ParameterId id = 0; id < table_.size(); ++id) {
    const std::optional<StoredTensor>& stored = sources_.tensors[id];
    if ((frozen_only && table_[id].trainable) || !stored) continue;
    if (table_[id].is_rounded) digest.add("loftq");
    if (table_[id].quantisation == kernels::Quantisation::nf4) digest.add("nf4");
    if (table_[id].quantisation == kernels::Quantisation::int8) digest.add("int8");
    const int64_t rows = stored->encoded || stored->shape.empty() ? table_[id].shape[0] : stored->shape[0];
    for (const int64_t row : {int64_t{0}, rows / 2, rows - 1}) {
      const at::Tensor values = read_rows(*stored, row, 1).to(at::kFloat);
      digest.add({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
    }
  }
  return digest.hex();
}

}  // namespace drover::checkpoint
