#include "plan/working_bytes.h"

#include <algorithm>
#include <utility>

#include "plan/pieces.h"

namespace drover {
namespace {

// What a linear layer needs beside its input and its result.
struct LinearBytes {
  int64_t forward = 0;
  int64_t backward = 0;
};

class Counter {
 public:
  // Attention works on `spread_tokens` where some of the batch's stand for several.
  Counter(const ModelShare& share, const BatchShape& batch, int64_t spread_tokens, const Arithmetic& arithmetic)
      : model_(share.model),
        table_(share.table),
        mesh_(share.mesh.size),
        expert_ranks_(share.mesh.expert),
        batch_(batch),
        spread_tokens_(spread_tokens),
        arithmetic_(arithmetic) {}

  int64_t wide(int64_t columns) const { return 4 * batch_.tokens * columns; }
  int64_t stream() const { return wide(model_.width); }

  UnitBytes embedding() const {
    const int64_t dropping = plain_dropout(model_.width, model_.embedding_dropout);
    const auto b = table_.find(lora_embedding_b_name(model_.names.embedding));
    const int64_t rank = b ? table_[*b].shape[1] : 0;
    const int64_t adapting =
        b ? narrow(rank) + wide(rank) + (is_narrow() ? narrow(model_.width) + plain(stream()) : 0) : 0;
    if (model_.embedding_norm)
      return {stream(), 2 * stream() + plain(3 * stream()), std::max(plain(4 * stream()), adapting)};
    return {0, stream() + std::max({narrow(model_.width) + (model_.rotary ? 0 : stream()), dropping, adapting}),
            std::max(dropping, adapting)};
  }

  UnitBytes block(int64_t index) const {
    if (model_.parallel_blocks) return side_by_side(attention(index), mlp(index));
    const UnitBytes first = branch(attention(index), !model_.names.attention_output_norm.empty());
    const UnitBytes second =
        branch(model_.blocks[index].has_experts ? experts(index) : mlp(index), !model_.names.mlp_output_norm.empty());
    const int64_t saved_by_second = stream() + second.saved;  // With its input.
    return {first.saved + saved_by_second, std::max(first.forward, first.saved + stream() + second.forward),
            std::max(second.backward, first.backward - saved_by_second)};
  }

  UnitBytes head() const {
    if (model_.scalar_head) {
      const int64_t inputs = for_tokens(batch_.targets).stream();
      return {0, 2 * inputs + plain(3 * inputs), stream() + 3 * inputs + plain(4 * inputs)};
    }
    const int64_t chunk = batch_.head_chunk;
    const int64_t logits = 4 * chunk * model_.vocabulary;
    const int64_t inputs = 4 * chunk * model_.width;
    constexpr int64_t bytes_per_target = 32;  // Its row, token, weights and loss.
    const int64_t both = bytes_per_target * batch_.targets + inputs + inputs / 4 * arithmetic_.element_bytes + logits;
    const int64_t plain_extra = plain(std::max(logits, widened(model_.vocabulary * (model_.width + chunk))));
    const int64_t deriving = std::max(inputs + (is_narrow() ? logits / 2 : 0), model_.logit_cap > 0 ? logits : 0);
    const int64_t rest = plain_extra + for_tokens(chunk).rounded(model_.vocabulary, model_.width);
    const LinearBytes adapting = for_tokens(chunk).head_adapter();
    return {0, both + rest + adapting.forward, both + rest + stream() + deriving + adapting.backward};
  }

 private:
  bool is_narrow() const { return arithmetic_.element_bytes == 2; }
  int64_t narrow(int64_t columns) const { return arithmetic_.element_bytes * batch_.tokens * columns; }
  int64_t plain(int64_t bytes) const { return arithmetic_.fused ? 0 : bytes; }
  // The plain forms compute on fp32 copies, and draw dropout masks in several int64 tensors.
  int64_t widened(int64_t elements) const { return is_narrow() ? plain(4 * elements) : 0; }
  int64_t plain_dropout(int64_t columns, float chance) const { return plain(wide(columns) * (chance > 0 ? 11 : 2)); }

  LinearBytes head_adapter() const {
    const auto a = table_.find(lora_a_name(model_.names.head));
    if (!a) return {};
    const float chance = table_.lora().dropout;
    const int64_t dropped = chance > 0 ? narrow(model_.width) : 0;
    const int64_t rest = narrow(table_[*a].shape[0]) + (chance > 0 ? wide(1) + plain_dropout(model_.width, chance) : 0);
    return {dropped + rest, 2 * dropped + rest};
  }

  // QAT's copies of a matrix and of its input, and the piece that is being rounded.
  int64_t rounded(int64_t outputs, int64_t inputs) const {
    if (!arithmetic_.qat.is_on()) return 0;
    const int64_t tokens = arithmetic_.qat.activation_dtype == QatFormat::none ? 0 : batch_.tokens;
    return (arithmetic_.element_bytes * (outputs + tokens) + 9 * rows_per_piece(std::max(outputs, tokens), inputs)) *
           inputs;
  }

  // x + dropout(layer(norm(x))), for a layer whose figures include its result.
  UnitBytes branch(const UnitBytes& layer, bool normalises_result = false) const {
    const int64_t normalised = narrow(model_.width);
    if (normalises_result) {
      const int64_t result = mesh_.tensor > 1 ? stream() : normalised;
      const int64_t adding = layer.saved + result + normalised + stream() + plain(3 * stream());
      return {layer.saved + result, std::max(normalised + layer.forward, adding),
              normalised + std::max(normalised + layer.backward - result, plain(4 * stream()))};
    }
    const int64_t dropped = is_narrow() || model_.residual_dropout > 0 ? normalised : 0;
    // Tensor-parallel ranks sum a layer's result in fp32, which then stands in its place.
    const int64_t adding =
        (mesh_.tensor > 1 ? stream() : normalised) + stream() + plain_dropout(model_.width, model_.residual_dropout);
    return {layer.saved, std::max(normalised + layer.forward, layer.saved + adding),
            normalised + dropped + std::max(layer.backward, plain(4 * stream()))};
  }

  // As one layer: each half holds its result while the other runs.
  UnitBytes side_by_side(const UnitBytes& attention, const UnitBytes& mlp) const {
    const int64_t result = narrow(model_.width);
    return branch({attention.saved + mlp.saved, std::max(attention.forward, attention.saved + result + mlp.forward),
                   std::max(mlp.backward, result + attention.backward - mlp.saved)});
  }

  LinearBytes linear(int64_t block, const std::vector<std::string>& modules) const {
    int64_t inputs = 0;
    int64_t outputs = 0;
    int64_t rank = 0;
    int64_t decoding = 0;  // The plain form's indices for a piece.
    bool is_quantised = false;
    for (const std::string& module : model_.names.in_block(block, modules)) {
      const Parameter& weight = table_[table_.at(module + ".weight")];
      inputs = weight.shape[1];
      outputs += weight.shape[0];
      is_quantised = is_quantised || weight.is_quantised();
      const int64_t per_element = weight.quantisation == kernels::Quantisation::nf4 ? 36
                                  : weight.is_quantised()                           ? 8
                                                                                    : 0;
      decoding = std::max(decoding, plain(per_element * rows_per_piece(weight.shape[0], inputs) * inputs));
      if (const auto a = table_.find(lora_a_name(module))) rank = table_[*a].shape[0];
    }
    const int64_t elements = inputs * outputs + batch_.tokens * (inputs + outputs);
    const int64_t copies = arithmetic_.fp8 ? (arithmetic_.on_gpu ? 6 : 9) * elements : widened(elements);
    const float chance = rank > 0 ? table_.lora().dropout : 0;
    const int64_t dropped = chance > 0 ? narrow(inputs) : 0;
    const int64_t rest = narrow(rank) + std::max(copies, chance > 0 ? plain_dropout(inputs, chance) : 0);
    const int64_t decoded = is_quantised ? arithmetic_.element_bytes * inputs * outputs + std::max(copies, decoding)
                                         : copies + rounded(outputs, inputs);
    return {std::max(decoded, dropped + rest), std::max(decoded, 2 * dropped + rest)};
  }

  // FlashAttention's backward pass sums the queries' gradient in fp32, with 128 further rows for each document. This is
  // what that takes beyond an fp32 copy of the queries.
  int64_t flash_workspace(int64_t heads, const Counter& attended) const {
    if (!arithmetic_.on_gpu || !is_narrow()) return 0;
    const int64_t padded_size = model_.head_size > 192 ? 256 : 32 * divide_rounding_up(model_.head_size, 32);
    const int64_t rows = std::max(batch_.tokens, attended.batch_.tokens) + 128 * batch_.documents;
    return 4 * rows * heads * (padded_size + 1) - wide(model_.query_width());
  }

  UnitBytes attention(int64_t block) const {
    const LinearBytes input = linear(block, model_.names.query_key_value);
    const LinearBytes output = linear(block, {model_.names.attention_output});
    const int64_t projected = narrow(model_.query_width() + 2 * model_.key_width());
    const int64_t normed_copy = model_.query_key_norm ? projected : 0;
    const int64_t mixed = narrow(model_.query_width());
    const int64_t saved = projected + mixed + 4 * std::max(batch_.tokens, spread_tokens_) * model_.heads;
    const int64_t result = narrow(model_.width);

    constexpr int64_t queries_per_band = 128;
    const int64_t band = 4 * model_.heads * batch_.longest_document * (queries_per_band + model_.head_size);
    const int64_t banded = band * (model_.attention_dropout > 0 ? 10 : 3) + 3 * wide(model_.query_width());
    // ATen's forms have neither our dropout nor a cap, and take heads in multiples of 16 bytes. They copy their
    // operands and results, with keys for each head.
    const bool suits_aten = model_.attention_dropout == 0 && model_.attention_cap == 0 &&
                            model_.head_size * arithmetic_.element_bytes % 16 == 0;
    const bool is_banded = !arithmetic_.fused || (arithmetic_.on_gpu && !suits_aten);
    const int64_t scores = is_banded            ? banded
                           : arithmetic_.on_gpu ? 7 * narrow(model_.query_width()) + wide(model_.query_width())
                                                : 0;
    // Context-parallel ranks hold their own heads of all tokens, and a copy of what they send.
    const int64_t heads = divide_rounding_up(model_.heads, mesh_.context);
    const int64_t key_heads = divide_rounding_up(heads * model_.key_value_heads, model_.heads);
    const Counter copied = for_tokens(mesh_.context > 1 ? mesh_.context * batch_.tokens : spread_tokens_);
    const int64_t queries = copied.narrow(heads * model_.head_size);
    const int64_t keys = copied.narrow(key_heads * model_.head_size);
    const int64_t beside = std::max(scores, mesh_.context > 1 ? queries : 0);
    const int64_t attending = 2 * queries + 2 * keys + beside;
    const int64_t deriving = 4 * queries + 4 * keys + beside + (is_banded ? 0 : flash_workspace(heads, copied));
    return {saved,
            std::max(projected + input.forward, saved + normed_copy + std::max(attending, result + output.forward)),
            normed_copy + projected + std::max(mixed + std::max(deriving, output.backward), result + input.backward)};
  }

  UnitBytes mlp(int64_t block) const {
    const LinearBytes input = linear(block, model_.names.mlp_input);
    const LinearBytes output = linear(block, {model_.names.mlp_output});
    const int64_t columns = model_.mlp_width * (model_.gated_mlp ? 2 : 1);
    const int64_t projected = narrow(columns);
    const int64_t activated = narrow(model_.mlp_width);
    const int64_t result = narrow(model_.width);
    const int64_t activating = plain(wide(columns)) + widened(batch_.tokens * columns);
    const int64_t deriving =
        plain(wide(columns) * (model_.gated_mlp ? 3 : 1)) + widened(batch_.tokens * (columns + model_.mlp_width));
    return {projected, projected + std::max(input.forward, activated + std::max(activating, result + output.forward)),
            activated + std::max({activated + output.backward, result + input.backward, deriving})};
  }

  Counter for_tokens(int64_t tokens) const {
    Counter other = *this;
    other.batch_.tokens = tokens;
    return other;
  }

  // Where routing decides how many picks reach this rank, it is the most that can.
  UnitBytes experts(int64_t block) const {
    const ExpertsDescription& experts = model_.experts;
    const int64_t own = divide_rounding_up(experts.count, expert_ranks_);
    // Each row's capacity is rounded up.
    const int64_t for_one = std::min(batch_.tokens, experts.capacity(batch_.tokens * mesh_.context) + batch_.rows);
    const auto picks_for = [&](int64_t count) { return std::min(batch_.tokens * experts.per_token, count * for_one); };
    const Counter taken = for_tokens(expert_ranks_ * picks_for(own));
    const Counter busiest = for_tokens(expert_ranks_ * for_one);
    const LinearBytes input = busiest.linear(block, model_.names.in_expert(0, model_.names.expert_input));
    const LinearBytes output = busiest.linear(block, model_.names.in_expert(0, {model_.names.expert_output}));

    const int64_t tokens = taken.narrow(model_.width);
    const int64_t travelling = expert_ranks_ > 1 ? for_tokens(picks_for(experts.count)).narrow(model_.width) : 0;
    const int64_t activated = taken.narrow(experts.width);
    const int64_t elements = taken.batch_.tokens * experts.width;
    const int64_t saved = wide(experts.count) + 2 * activated + taken.narrow(1);
    const int64_t lists = taken.wide(1);  // Dropout keys, or the weights' gradient.
    const int64_t places = wide(2 * experts.per_token + 2);
    const int64_t summing = std::max(tokens + travelling, (expert_ranks_ > 1 ? travelling : tokens) + places +
                                                              stream() + narrow(model_.width) + plain(2 * stream()));
    const int64_t forward = std::max({tokens + input.forward, activated + plain(8 * elements) + widened(2 * elements),
                                      activated + tokens + output.forward, summing});
    const int64_t backward = std::max(
        {tokens + 2 * activated + output.backward, 2 * activated + plain(24 * elements) + widened(3 * elements),
         2 * tokens + input.backward, summing, stream() + wide(3 * experts.count) - 2 * activated});
    const int64_t grouping = arithmetic_.on_gpu ? std::max(2 * activated, tokens) : 0;  // The product's own result.
    return {saved, saved + lists + forward + grouping, lists + backward + grouping};
  }

  const ModelDescription& model_;
  const ParameterTable& table_;
  Axes mesh_;
  int64_t expert_ranks_;
  BatchShape batch_;
  int64_t spread_tokens_;
  Arithmetic arithmetic_;
};

}  // namespace

WorkingBytes working_bytes(const ModelShare& share, BatchShape batch, const Arithmetic& arithmetic) {
  const bool spreads = batch.distinct_tokens > 0 && share.skips_repeats();
  const int64_t spread_tokens = spreads ? std::exchange(batch.tokens, batch.distinct_tokens) : 0;
  batch.tokens = divide_rounding_up(batch.tokens, share.mesh.size.context);
  batch.targets = std::min(batch.targets, batch.tokens);
  batch.head_chunk = std::min(batch.head_chunk, batch.tokens);
  const Counter counter(share, batch, spread_tokens, arithmetic);
  constexpr int64_t words_per_token = 5;  // An int64 id and position, and a dropout key.
  int64_t turns = 0;                      // A cosine and a sine for each frequency.
  for (const auto* rotary : {&share.model.rotary, &share.model.window_rotary}) {
    if (*rotary) turns += 2 * std::ssize((*rotary)->inverse_frequencies);
  }
  WorkingBytes bytes{counter.wide(words_per_token + turns), counter.stream()};
  const int64_t tally_rows = 3 * batch.rows + std::ssize(share.model.blocks) + 1;
  bytes.inputs += 4 * tally_rows * share.model.experts.count;
  bytes.units.resize(share.table.units());
  // Blocks of one size are alike, and counting each would be most of a large model's planning time.
  std::vector<int64_t> weights(share.table.units());
  for (const Parameter& row : share.table.rows()) weights[row.unit] += row.size();
  for (int64_t unit = share.units.first; unit < share.units.end(); ++unit) {
    if (unit == 0 || unit == share.table.units() - 1) {
      bytes.units[unit] = unit == 0 ? counter.embedding() : counter.head();
    } else {
      const bool repeats = unit > std::max<int64_t>(share.units.first, 1) && weights[unit] == weights[unit - 1];
      bytes.units[unit] = repeats ? bytes.units[unit - 1] : counter.block(unit - 1);
    }
  }
  return bytes;
}

}  // namespace drover
