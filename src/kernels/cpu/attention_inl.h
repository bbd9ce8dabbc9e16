// What attention's two passes share: the tiles, their scores, masks and buffers.
// Highway includes this once for each SIMD target, so the guard flips with the target.
#if defined(DROVER_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DROVER_ATTENTION_INL_H
#undef DROVER_ATTENTION_INL_H
#else
#define DROVER_ATTENTION_INL_H
#endif

#include <vector>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd_inl.h"
#include "kernels/cpu/tile_product.h"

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

HWY_INLINE int64_t head_count(const Attention& attention) { return attention.q.columns / attention.head_size; }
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
  return block_of(matrix, head.start + first, count, head.index * attention.head_size, attention.head_size);
}

// The same in a matrix shaped like k.
HWY_INLINE Matrix key_block(const Attention& attention, const Matrix& matrix, const Head& head, int64_t first,
                            int64_t count) {
  return query_block(attention, matrix, {head.start, head.length, head.index / group_size(attention)}, first, count);
}

HWY_INLINE int64_t first_key_seen(const Attention& attention, int64_t query) {
  return attention.window > 0 ? std::max<int64_t>(0, query + 1 - attention.window) : 0;
}

// Calls body(tile) for all the keys that `queries` positions from `first_query` on can see.
template <class Body>
HWY_INLINE void for_each_tile(const Attention& attention, int64_t first_query, int64_t queries, const Body& body) {
  // The diagonal goes in narrow steps, each of which leaves out the queries before it.
  const int64_t diagonal_step = std::max<int64_t>(16, lanes());
  const int64_t end = first_query + queries;
  for (int64_t key = first_key_seen(attention, first_query); key < end;) {
    const int64_t keys =
        key < first_query ? std::min(tile_keys, first_query - key) : std::min(diagonal_step, end - key);
    body(Tile{key, keys, first_query, std::max<int64_t>(0, key - first_query), queries});
    key += keys;
  }
}

// Turns each row of `rows` (fp32) into a column of `tile`, and fills the last vector of columns with zeros.
inline void rows_to_columns(const Matrix& rows, float* tile) {
  const hn::RebindToSigned<FloatTag> tag;
  const auto offsets = hn::Mul(hn::Iota(tag, 0), hn::Set(tag, static_cast<int32_t>(rows.stride)));
  auto* const data = static_cast<float*>(rows.data);
  const int64_t padded = round_up(rows.rows, lanes());
  std::fill(data + rows.rows * rows.stride, data + padded * rows.stride, 0.0F);
  for (int64_t row = 0; row < padded; row += lanes()) {
    for (int64_t column = 0; column < rows.columns; ++column) {
      store(hn::GatherIndex(FloatTag(), data + row * rows.stride + column, offsets), tile + column * tile_stride + row);
    }
  }
}

// Writes column i of `tile`, times factors[i], to row i of `out`.
inline void columns_to_rows(const float* tile, const float* factors, const Matrix& out) {
  const hn::RebindToSigned<FloatTag> tag;
  const auto offsets = hn::Mul(hn::Iota(tag, 0), hn::Set(tag, static_cast<int32_t>(tile_stride)));
  for (int64_t row = 0; row < out.rows; ++row) {
    const Row output(out, row);
    for_each_vector(out.columns, [&](int64_t at, int64_t count) DROVER_INLINE {
      const auto inside = hn::Min(offsets, hn::Set(tag, static_cast<int32_t>((count - 1) * tile_stride)));
      const Floats values = hn::GatherIndex(FloatTag(), tile + at * tile_stride + row, inside);
      output.set(at, count, hn::Mul(values, splat(factors[row])));
    });
  }
}

// The fp32 inputs of one head, and the steps on them that both passes take. Rows of keys, values and queries are
// `stride` apart.
struct HeadTiles {
  const Attention& attention;
  int64_t stride;
  float* keys;
  float* values;
  float* query_rows;
  float* query_columns;
  float* scores;
  float* dropout_keys;  // The bits of a word for each query.

  HWY_INLINE HeadTiles(const Attention& problem, int64_t longest, Buffers& buffers)
      : attention(problem),
        stride(round_up(problem.head_size, lanes())),
        keys(buffers.take(longest * stride)),
        values(buffers.take(longest * stride)),
        query_rows(buffers.take(tile_queries * stride)),
        query_columns(buffers.take(problem.head_size * tile_stride)),
        scores(buffers.take(tile_keys * tile_stride)),
        dropout_keys(buffers.take(tile_queries)) {}

  HWY_INLINE Matrix as_rows(const float* data, int64_t count) const {
    return float_matrix(data, count, attention.head_size, stride);
  }

  void load_keys(const Head& head, int64_t begin, int64_t end) const {
    copy_block(key_block(attention, attention.k, head, begin, end - begin),
               as_rows(keys + begin * stride, end - begin));
    copy_block(key_block(attention, attention.v, head, begin, end - begin),
               as_rows(values + begin * stride, end - begin));
  }

  // Fills `rows`, padding included, and `columns` with `block` times `factor`.
  void load_both_ways(const Matrix& block, float factor, float* rows, float* columns) const {
    for (int64_t row = 0; row < block.rows; ++row) {
      const Row input(block, row);
      for_each_vector(block.columns, [&](int64_t at, int64_t count) DROVER_INLINE {
        store(hn::Mul(input.get(at, count), splat(factor)), rows + row * stride + at);
      });
    }
    rows_to_columns(as_rows(rows, block.rows), columns);
  }

  // The queries carry the scale of the scores.
  void load_queries(const Head& head, int64_t first, int64_t count) const {
    load_both_ways(query_block(attention, attention.q, head, first, count), attention.scale, query_rows, query_columns);
    const Dropout& dropout = attention.dropout;
    if (dropout.probability == 0) return;
    uint32_t row_keys[tile_queries] = {};
    for (int64_t query = 0; query < count; ++query) {
      row_keys[query] = dropout_row_key(dropout.token_keys[head.start + first + query], dropout.site, head.index);
    }
    std::memcpy(dropout_keys, row_keys, sizeof(row_keys));
  }

  HWY_INLINE Floats dropout_factors(const DropoutMask& mask, int64_t key, int64_t column) const {
    return mask.factors(hn::BitCast(WordTag(), load(dropout_keys + column)), splat_word(key));
  }

  // out[key, query] = by_key[key] . by_query[:, query]
  void dot_products(const Tile& tile, const float* by_key, const float* by_query, float* out) const {
    multiply_tiles({.rows = tile.keys,
                    .columns = tile.end - tile.begin,
                    .depth = attention.head_size,
                    .a = by_key + tile.first_key * stride,
                    .a_row_stride = stride,
                    .a_depth_stride = 1,
                    .b = by_query + tile.begin,
                    .b_stride = tile_stride,
                    .out = out + tile.begin,
                    .out_stride = tile_stride});
  }

  // by_query[:, query] += the sum over keys of weights[key, query] by_key[key]
  void add_over_keys(const Tile& tile, const float* weights, const float* by_key, float* by_query) const {
    multiply_tiles({.rows = attention.head_size,
                    .columns = tile.end - tile.begin,
                    .depth = tile.keys,
                    .a = by_key + tile.first_key * stride,
                    .a_row_stride = 1,
                    .a_depth_stride = stride,
                    .b = weights + tile.begin,
                    .b_stride = tile_stride,
                    .out = by_query + tile.begin,
                    .out_stride = tile_stride,
                    .accumulate = true});
  }

  // Fills `scores`, with minus infinity where the query does not see the key.
  void score(const Tile& tile) const {
    dot_products(tile, keys, query_columns, scores);
    const bool all_earlier = tile.first_key < tile.first_query;
    if (all_earlier && tile.first_key >= first_key_seen(attention, tile.first_query + tile.end - 1)) return;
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
};

// The floats of scratch that a `Pass` takes.
template <class Pass>
int64_t floats_for(const Attention& attention, int64_t longest) {
  Buffers sizes;
  const Pass pass(attention, longest, sizes);
  return sizes.size();
}

HWY_INLINE int threads_for_heads(const Attention& attention, int64_t tasks, int64_t longest) {
  return threads_for(tasks, longest * std::max<int64_t>(16, longest) * attention.head_size / 8);
}

}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
