#include "model/layers/rope.h"
#include "model/layers/decode_cache.h"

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

}  // namespace drover::model
