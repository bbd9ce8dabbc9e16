// One head's chunk of a linear recurrence, and the steps that both passes take on it. The names are those of
// backend/ops/reference_scan.cpp.
#pragma once

#include <array>
#include <cmath>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/tile.h"
#include "backend/kernels/cpu/tile_matmul.h"

namespace drover::kernels::cpu {

using PerToken = std::array<float, scan_chunk>;

// out = a b, or with a `scale`, out += scale x a b.
inline void multiply(const Tile& a, const Tile& b, const Tile& out, float scale = 0) {
  multiply_tiles({a.rows, b.columns, a.columns, a.data, a.stride, 1, b.data, b.stride, out.data, out.stride, scale != 0,
                  scale != 0 ? scale : 1});
}

// out += scale x a^T b
inline void add_transposed_product(const Tile& a, const Tile& b, const Tile& out, float scale = 1) {
  multiply_tiles(
      {a.columns, b.columns, a.rows, a.data, 1, a.stride, b.data, b.stride, out.data, out.stride, true, scale});
}

class ScanChunk {
 public:
  ScanChunk(const Scan& given, TileArena& arena)
      : scan(given),
        value_dim(scan.v.columns / scan.heads),
        group(scan.heads * scan.key_dim / scan.k.columns),
        q(arena.take(scan_chunk, scan.key_dim)),
        k(arena.take(scan_chunk, scan.key_dim)),
        v(arena.take(scan_chunk, value_dim)),
        values(arena.take(scan_chunk, value_dim)),
        between(arena.take(scan_chunk, scan_chunk)),
        scores(arena.take(scan_chunk, scan_chunk)),
        overlaps(arena.take(scan_chunk, scan_chunk)),
        keys_(arena.take(scan.key_dim, scan_chunk)) {}

  // The tokens from `first`, up to a chunk of them.
  void load(int64_t first, int64_t end, int64_t head) {
    size = std::min(scan_chunk, end - first);
    for (Tile* tile : {&q, &k, &v, &values}) tile->rows = size;
    for (Tile* tile : {&between, &scores, &overlaps}) *tile = tile->corner(size, size);
    copy_tile(block_of(scan.q, first, size, head / group * scan.key_dim, scan.key_dim), q.matrix());
    copy_tile(block_of(scan.k, first, size, head / group * scan.key_dim, scan.key_dim), k.matrix());
    copy_tile(block_of(scan.v, first, size, head * value_dim, value_dim), v.matrix());
    keys_ = transpose(k, keys_);
    // A product that became subnormal would be slow.
    const auto flushed = [](float decay) { return decay < 1e-18F ? 0 : decay; };
    for (int64_t token = 0; token < size; ++token) {
      const float decay = flushed(std::exp(scan.log_decay[(first + token) * scan.heads + head]));
      beta[token] = scan.beta[(first + token) * scan.heads + head];
      from_start[token] = token > 0 ? flushed(from_start[token - 1] * decay) : decay;
      float* const row = between[token];
      for (int64_t earlier = 0; earlier < token; ++earlier) row[earlier] = flushed(between[token - 1][earlier] * decay);
      row[token] = 1;
      std::fill(row + token + 1, row + scan_chunk, 0.0F);
    }
  }

  const float* to_end() const { return between[size - 1]; }
  float whole() const { return from_start[size - 1]; }

  void find_scores() const { decayed_product(q, scores); }
  void find_overlaps() const { decayed_product(k, overlaps); }

  // `updates` has a row for each token.
  void find_updates(const Tile& state, const Tile& updates) const {
    if (!scan.is_delta_rule) return add_scaled_rows(v, beta.data(), 0, updates);
    multiply(k, state, values);
    add_scaled_rows(values, from_start.data(), 0, values);
    add_tile(v, 1, -1, values);
    add_scaled_rows(values, beta.data(), 0, updates);
    find_overlaps();
    for (int64_t token = 1; token < size; ++token) {
      if (beta[token] != 0)
        multiply(overlaps.some_rows(token, 1).corner(1, token), updates, updates.some_rows(token, 1), -beta[token]);
    }
  }

  // `next` may be `state`.
  void advance(const Tile& state, const Tile& updates, const Tile& next) const {
    add_scaled_rows(updates, to_end(), 0, values);
    add_tile(state, whole(), 0, next);
    multiply(keys_, values, next, 1);
  }

  const Scan& scan;
  int64_t value_dim, group, size = 0;
  Tile q, k, v;
  Tile values;  // Room like `v`, which any step may overwrite.
  Tile between, scores, overlaps;
  PerToken beta{}, from_start{};

 private:
  void decayed_product(const Tile& rows, const Tile& out) const {
    multiply(rows, keys_, out);
    multiply_elements(out, between);
  }

  Tile keys_;  // k^T
};

// A worker for each thread, on its own slice of the scratch. It is built from `arguments` and an arena.
template <class Worker, class... Arguments>
std::vector<Worker> scan_workers(int threads, const Arguments&... arguments) {
  TileArena counter;
  [[maybe_unused]] const Worker sized(arguments..., counter);
  TileArena arena(scratch(threads * counter.floats()));
  std::vector<Worker> workers;
  workers.reserve(threads);
  for (int thread = 0; thread < threads; ++thread) workers.emplace_back(arguments..., arena);
  return workers;
}

inline void fill_with_zeros(const Tile& tile) { std::fill_n(tile.data, tile.rows * tile.stride, 0.0F); }

}  // namespace drover::kernels::cpu
