#include "generate/generator.h"

#include <algorithm>
#include <numeric>

#include "generate/sampling.h"
#include "layers/key_value_cache.h"

namespace drover {
namespace {

// Runs `ids`, which follow the `cached` tokens, and returns the last one's logits on the host.
at::Tensor next_logits(const Decoder& decoder, const std::vector<TokenId>& ids, int32_t cached, KeyValueCache& cache) {
  MicroBatch batch{.ids = ids, .document_starts = {0, static_cast<int32_t>(ids.size())}};
  batch.positions.resize(ids.size());
  std::iota(batch.positions.begin(), batch.positions.end(), cached);
  Pass pass = decoder.begin_pass(batch, std::nullopt);
  pass.cache = &cache;

  at::Tensor stream;
  for (const auto& unit : decoder.units()) {
    Tape discarded;
    stream = unit->forward(pass, stream, discarded);
  }
  return decoder.head().logits(pass, stream.slice(0, -1)).cpu();
}

}  // namespace

bool generate(const Decoder& decoder, const std::vector<TokenId>& prompt, const GenerationOptions& options,
              const RandomStream& random, const std::function<void(TokenId)>& on_token) {
  const int64_t blocks = std::ssize(decoder.units()) - 1;
  KeyValueCache cache(blocks);
  std::vector<TokenId> ids = prompt;
  int32_t cached = 0;
  for (int64_t index = 0; index < options.max_new_tokens; ++index) {
    if (cached == decoder.angles_change_at()) {
      cache = KeyValueCache(blocks);
      cached = 0;
    }
    const at::Tensor logits = next_logits(decoder, {ids.begin() + cached, ids.end()}, cached, cache);
    const TokenId token = sample_token({logits.const_data_ptr<float>(), static_cast<size_t>(logits.numel())},
                                       options.temperature, random.uniform(index));
    if (std::ranges::count(options.stop_tokens, token) > 0) return true;
    on_token(token);
    cached = static_cast<int32_t>(ids.size());
    ids.push_back(token);
  }
  return false;
}

}  // namespace drover
