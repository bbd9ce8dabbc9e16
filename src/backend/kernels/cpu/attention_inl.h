// What attention's two passes share: the tiles, their scores, masks and buffers.
// Highway includes this once for each SIMD target, so the guard flips with the target.
#if defined(DROVER_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DROVER_ATTENTION_INL_H
#undef DROVER_ATTENTION_INL_H
#else
#define DROVER_ATTENTION_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <vector>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/tile_matmul.h"
#include "backend/kernels/cpu/tile_operands_inl.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {

// Tiles are held with a column for each query. So the softmax needs no sums across lanes, and keys and values are never
// transposed. Tiles are counted from the start of their document, which makes it independent of its neighbours.
constexpr int64_t tile_queries = std::max<int64_t>(64, hn::MaxLanes(FloatTag()));
constexpr int64_t tile_keys = 96;
// Not a power of two, which would crowd a tile's columns into a few sets of the cache.
constexpr int64_t tile_stride = tile_queries + line_floats;

// One query head of one document.
struct Head {
  int64_t start = 0;  // The document's first token.
  int64_t length = 0;
  int64_t index = 0;
};

// Some keys, and the queries of a tile that may see them. Positions are within the document.
struct Tile {
  int64_t first_key = 0;
  int64_t keys = 0;
  int64_t first_query = 0;  // That of column 0.
  int64_t begin = 0;        // Columns; `begin` is a whole number of vectors.
  int64_t end = 0;
};

// Hands out consecutive buffers. Without memory, it only adds up their sizes.
class Buffers {
 public:
  HWY_INLINE explicit Buffers(float* memory = nullptr) : memory_(memory) {}

  HWY_INLINE float* take(int64_t floats) {
    float* const buffer = memory_ ? memory_ + size_ : nullptr;
    size_ += round_up(floats, line_floats);
    return buffer;
  }
  HWY_INLINE int64_t size() const { return size_; }

 private:
  float* memory_;
  int64_t size_ = 0;
};

HWY_INLINE int64_t head_count(const Attention& attention) { return attention.q.columns / attention.head_dim; }
HWY_INLINE int64_t group_size(const Attention& attention) { return attention.q.columns / attention.k.columns; }

// Longest document first, so that the threads finish together; within a document, in order.
inline std::vector<Head> heads_by_length(const Attention& attention) {
  std::vector<Head> heads;
  if (attention.q.columns == 0) return heads;
  const std::span<const int32_t> starts = attention.document_starts;
  for (size_t next = 1; next < starts.size(); ++next) {
    if (starts[next] == starts[next - 1]) continue;
    for (int64_t index = 0; index < head_count(attention); ++index) {
      heads.push_back({starts[next - 1], starts[next] - starts[next - 1], index});
    }
  }
  std::stable_sort(heads.begin(), heads.end(), [](const Head& a, const Head& b) { return a.length > b.length; });
  return heads;
}

// Some positions of `head` in a matrix shaped like q.
HWY_INLINE Matrix query_block(const Attention& attention, const Matrix& matrix, const Head& head, int64_t first,
                              int64_t count) {
  return block_of(matrix, head.start + first, count, head.index * attention.head_dim, attention.head_dim);
}

// The same in a matrix shaped like k.
HWY_INLINE Matrix key_block(const Attention& attention, const Matrix& matrix, const Head& head, int64_t first,
                            int64_t count) {
  return query_block(attention, matrix, {head.start, head.length, head.index / group_size(attention)}, first, count);
}

// Wide enough for whole vectors, and for `transpose`.
HWY_INLINE int64_t row_stride(const Attention& attention) {
  return round_up(attention.head_dim, std::max(lanes(), line_floats));
}

// As positions within the document.
HWY_INLINE Range keys_seen(const Attention& attention, const Head& head, int64_t query) {
  const Range keys = attention.lookahead.keys_of(head.start + query, {head.start, head.length}, attention.window);
  return {keys.first - head.start, keys.count};
}

// Even, so that no tile starts in the middle of a pair of keys.
HWY_INLINE int64_t first_key_read(const Attention& attention, const Head& head, int64_t query) {
  return keys_seen(attention, head, query).first / 2 * 2;
}

// Calls body(tile) for all the keys that `queries` positions from `first_query` on can see.
template <class Body>
HWY_INLINE void for_each_tile(const Attention& attention, const Head& head, int64_t first_query, int64_t queries,
                              const Body& body) {
  const bool is_causal = attention.lookahead.is_causal();
  // The diagonal goes in narrow steps, each of which leaves out the queries before it.
  const int64_t diagonal_step = std::max<int64_t>(16, lanes());
  const int64_t end = keys_seen(attention, head, first_query + queries - 1).end();
  const int64_t diagonal = is_causal ? first_query : end;
  for (int64_t key = first_key_read(attention, head, first_query); key < end;) {
    const int64_t keys = key < diagonal ? std::min(tile_keys, diagonal - key) : std::min(diagonal_step, end - key);
    body(Tile{key, keys, first_query, std::max<int64_t>(0, key - diagonal), queries});
    key += keys;
  }
}

// The buffers and steps that both passes have.
struct HeadTiles {
  const Attention& attention;
  bool paired;
  int64_t stride;        // Of the buffers that have a row for each position.
  int64_t key_stride;    // The same for keys and values that are packed along rows, which pairs shorten.
  float* keys;           // [length, key_stride], packed along rows.
  float* staging;        // [queries, stride]
  float* query_columns;  // [stride, queries]
  float* scores;         // [keys, queries]
  float* paired_tile;    // [keys, queries]
  float* dropout_keys;   // [queries], the bits of a word each.

  HWY_INLINE HeadTiles(const Attention& problem, int64_t longest, Buffers& buffers)
      : attention(problem),
        paired(target_takes_pairs && problem.q.element == Element::bf16),
        stride(row_stride(problem)),
        key_stride(cells_for(stride, paired)),
        keys(buffers.take(longest * key_stride)),
        staging(buffers.take(tile_queries * stride)),
        query_columns(buffers.take(stride * tile_stride)),
        scores(buffers.take(tile_keys * tile_stride)),
        paired_tile(buffers.take(tile_keys * tile_stride)),
        dropout_keys(buffers.take(tile_queries)) {}

  // Turns each row of `block` into a column, and fills the last vector of columns with zeros.
  void load_columns(const Matrix& block, float* columns) const {
    const int64_t padded = round_up(block.rows, lanes());
    pack_along_rows(block, paired, staging, stride);
    std::fill(staging + block.rows * stride, staging + padded * stride, 0.0F);
    transpose(staging, stride, padded, cells_for(block.columns, paired), columns, tile_stride);
  }

  void store_columns(const float* columns, const Matrix& block) const {
    transpose(columns, tile_stride, block.columns, block.rows, staging, stride);
    copy_block(float_matrix(staging, block.rows, block.columns, stride), block);
  }

  // The part of a [keys, queries] buffer that `tile` fills.
  HWY_INLINE static Matrix filled_part(const Tile& tile, const float* buffer) {
    return float_matrix(buffer + tile.begin, tile.keys, round_up(tile.end - tile.begin, lanes()), tile_stride);
  }

  void load_queries(const Head& head, int64_t first, int64_t count) const {
    load_columns(query_block(attention, attention.q, head, first, count), query_columns);
    const Dropout& dropout = attention.dropout;
    if (dropout.probability == 0) return;
    uint32_t row_keys[tile_queries] = {};
    for (int64_t query = 0; query < count; ++query) {
      row_keys[query] = dropout_row_key(dropout.token_keys[head.start + first + query], dropout.site,
                                        dropout.first_head + head.index);
    }
    std::memcpy(dropout_keys, row_keys, sizeof(row_keys));
  }

  HWY_INLINE Floats dropout_factors(const DropoutMask& mask, int64_t key, int64_t column) const {
    return mask.factors(hn::BitCast(WordTag(), load(dropout_keys + column)), splat_word(key));
  }

  // out[key, query] = scale * by_key[key] . by_query[:, query], where `by_key` is packed along rows.
  void dot_products(const Tile& tile, const float* by_key, const float* by_query, float scale, float* out) const {
    multiply_tiles({.rows = tile.keys,
                    .columns = tile.end - tile.begin,
                    .depth = cells_for(attention.head_dim, paired),
                    .a = by_key + tile.first_key * key_stride,
                    .a_row_stride = key_stride,
                    .a_depth_stride = 1,
                    .b = by_query + tile.begin,
                    .b_stride = tile_stride,
                    .out = out + tile.begin,
                    .out_stride = tile_stride,
                    .scale = scale,
                    .paired = paired});
  }

  // by_query[:, query] += scale * the sum over keys of weights[key, query] by_key[key], which is packed across rows.
  void add_over_keys(const Tile& tile, const float* weights, const float* by_key, float scale, float* by_query) const {
    if (paired) pack_across_rows(filled_part(tile, weights), true, paired_tile, tile_stride);
    multiply_tiles({.rows = attention.head_dim,
                    .columns = tile.end - tile.begin,
                    .depth = cells_for(tile.keys, paired),
                    .a = by_key + cells_for(tile.first_key, paired) * stride,
                    .a_row_stride = 1,
                    .a_depth_stride = stride,
                    .b = paired ? paired_tile : weights + tile.begin,
                    .b_stride = tile_stride,
                    .out = by_query + tile.begin,
                    .out_stride = tile_stride,
                    .accumulate = true,
                    .scale = scale,
                    .paired = paired});
  }

  // Fills `scores`, with minus infinity where the query does not see the key.
  void score(const Head& head, const Tile& tile) const {
    dot_products(tile, keys, query_columns, attention.scale, scores);
    if (attention.cap > 0) cap_scores(tile);
    if (tile.first_key + tile.keys <= keys_seen(attention, head, tile.first_query).end() &&
        tile.first_key >= keys_seen(attention, head, tile.first_query + tile.end - 1).first)
      return;
    if (!attention.lookahead.is_causal()) return hide_unseen(head, tile);
    // A later key's distance wraps round to a large number.
    constexpr int64_t unlimited = std::numeric_limits<int32_t>::max();
    const Words window = splat_word(attention.window > 0 ? std::min(attention.window, unlimited) : unlimited);
    const Floats hidden = splat(-std::numeric_limits<float>::infinity());
    for (int64_t key = 0; key < tile.keys; ++key) {
      for (int64_t column = tile.begin; column < tile.end; column += lanes()) {
        const Words distance =
            hn::Iota(WordTag(), static_cast<uint32_t>(tile.first_query + column - tile.first_key - key));
        float* const at = scores + key * tile_stride + column;
        store(hn::IfThenElse(hn::RebindMask(FloatTag(), hn::Lt(distance, window)), load(at), hidden), at);
      }
    }
  }

  // Few tiles of attention that looks ahead are seen only in part, so this need not be fast.
  HWY_NOINLINE void hide_unseen(const Head& head, const Tile& tile) const {
    for (int64_t column = tile.begin; column < tile.end; ++column) {
      const Range seen = keys_seen(attention, head, tile.first_query + column);
      for (int64_t key = 0; key < tile.keys; ++key) {
        if (!seen.contains(tile.first_key + key))
          scores[key * tile_stride + column] = -std::numeric_limits<float>::infinity();
      }
    }
  }

  HWY_NOINLINE void cap_scores(const Tile& tile) const {
    for (int64_t key = 0; key < tile.keys; ++key) {
      for (int64_t column = tile.begin; column < tile.end; column += lanes()) {
        float* const at = scores + key * tile_stride + column;
        store(hn::Mul(hn::Tanh(FloatTag(), hn::Div(load(at), splat(attention.cap))), splat(attention.cap)), at);
      }
    }
  }
};

// The floats of scratch that a `AttentionPass` takes.
template <class AttentionPass>
int64_t floats_for(const Attention& attention, int64_t longest) {
  Buffers sizes;
  const AttentionPass pass(attention, longest, sizes);
  return sizes.size();
}

HWY_INLINE int threads_for_heads(const Attention& attention, int64_t tasks, int64_t longest) {
  return threads_for(tasks, longest * std::max<int64_t>(16, longest) * attention.head_dim / 8);
}

}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
