#include "model/layers/rope.h"
#include "model/layers/decode_cache.h"
#include "model/layers/interleave.h"

namespace drover::model {

const ops::RopeTable& rope_table(const ForwardContext& context, const RopeSpec& rope) {
  return context.memo(&rope, [&] {
    const auto upload = [&] {
      std::vector<float> all = rope.inverse_frequencies;
      all.insert(all.end(), rope.long_inverse_frequencies.begin(), rope.long_inverse_frequencies.end());
      return context.upload(all).view({-1, std::ssize(rope.inverse_frequencies)});
    };
    ops::RopeInputs inputs{context.positions,
                           context.cache != nullptr ? context.cache->constant(&rope, upload) : upload(),
                           rope.magnitude};
    if (!rope.axes.empty() && context.grid_positions.defined())
      inputs.positions = context.ops.gather_columns(context.grid_positions, context.upload(rope.axes).unsqueeze(0));
    if (rope.long_from == 0 || context.all_positions.empty()) return context.ops.rope_table(inputs);
    for (int64_t start = 0; const int32_t end : context.document_starts) {
      const Range document{start, end - start};
      start = end;
      if (document.count > 0 && context.all_positions[end - 1] >= rope.long_from)
        inputs.long_tokens.push_back(document.within(context.tokens));
    }
    return context.ops.rope_table(inputs);
  });
}

void rotate_heads(const ForwardContext& context, const RopeSpec& rope, const at::Tensor& x, int64_t head_dim,
                  bool inverse) {
  const auto& [cos, sin] = rope_table(context, rope);
  const auto reorder = [&, pairs = cos.size(1)] {
    const at::Tensor turning = x.unflatten(1, {-1, head_dim}).narrow(2, 0, 2 * pairs);
    rope.is_interleaved ? deinterleave(turning, inverse) : swap_middle_quarters(turning);
  };
  if (!rope.pairs_are_halves() && !inverse) reorder();
  context.ops.rotary(x, head_dim, cos, sin, inverse);
  if (!rope.pairs_are_halves() && inverse) reorder();
}

void scale_queries(const ForwardContext& context, const RopeSpec& rope, const at::Tensor& q) {
  if (rope.query_growth == 0) return;
  const auto scales = [&] {
    return context.ops.position_scales(context.positions, rope.query_growth, rope.query_period).to(q.scalar_type());
  };
  context.ops.scale(q, context.memo(&rope.query_growth, scales));
}

}  // namespace drover::model
