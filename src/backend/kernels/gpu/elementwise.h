// The kernels that treat each element of a row alone, or sum a few.
#pragma once

#include "backend/kernels/dropout.h"
#include "backend/kernels/gpu/team.h"

namespace drover::kernels::gpu {

// 0 for the elements that dropout removes from one row, and 1 / (1 - p) for the rest.
class RowDropout {
 public:
  DROVER_ANYWHERE RowDropout(const Dropout& dropout, int64_t token, uint32_t head)
      : threshold_(dropout_threshold(dropout.probability)),
        key_(dropout.probability > 0
                 ? dropout_row_key(dropout.token_keys[token], dropout.site, dropout.first_head + head)
                 : 0),
        growth_(1 / (1 - dropout.probability)) {}

  DROVER_ANYWHERE float operator()(uint32_t column) const {
    return threshold_ == 0 || dropout_keeps(key_, column, threshold_) ? growth_ : 0;
  }

 private:
  uint32_t threshold_, key_;
  float growth_;
};

template <class Team, class X, class Residual, class Out>
DROVER_ANYWHERE void dropout_add_row(const Team& team, int64_t row, int64_t columns, const Dropout& dropout, const X& x,
                                     const Residual& residual, const Out& out) {
  constexpr int step = X::step;
  const RowDropout factor(dropout, row, 0);
  share_out<step>(team, columns, [&](int column) {
    const Pack<step> values = x.get(row, column), rest = residual.exists() ? residual.get(row, column) : Pack<step>{};
    out.set(row, column, pack_of<step>([&](int lane) {
              return values[lane] * factor(dropout.first_column + column + lane) + rest[lane];
            }));
  });
}

// A task is a row.
struct DropoutAdd {
  Matrix x, residual, out;
  Dropout dropout;

  static constexpr const char* name = "DropoutAdd";
  static constexpr int team_size = 128;
  template <class C>
  using Usual = Mixes<Types<C, float, float>, Types<float, float, C>, Types<C, C, C>, Types<float, float, float>>;
  std::array<Matrix, 3> matrices() const { return {x, residual, out}; }
  bool fits_packs() const { return out.columns % pack_size == 0; }
  int64_t tasks() const { return out.rows; }

  template <class Team, class... Views>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t row, const Views&... views) const {
    dropout_add_row(team, row, out.columns, dropout, views...);
  }
};

// RoPE's cos and sin, each [rows, pairs]. Without pairs, it turns nothing.
struct Rotation {
  const float* cos = nullptr;
  const float* sin = nullptr;
  int pairs = 0;
  bool inverse = false;

  bool fits_packs() const { return pairs % pack_size == 0 && is_aligned(cos) && is_aligned(sin); }

  // One pack of pairs, of the head that starts at column `head`.
  template <class View>
  DROVER_ANYWHERE void turn(const View& x, int64_t row, int head, int pair) const {
    constexpr int step = View::step;
    const Pack<step> along = load<step>(cos + row * pairs + pair), across = load<step>(sin + row * pairs + pair);
    const Pack<step> first = x.get(row, head + pair), second = x.get(row, head + pair + pairs);
    const float sign = inverse ? -1 : 1;
    x.set(row, head + pair,
          pack_of<step>([&](int lane) { return first[lane] * along[lane] - sign * second[lane] * across[lane]; }));
    x.set(row, head + pair + pairs,
          pack_of<step>([&](int lane) { return second[lane] * along[lane] + sign * first[lane] * across[lane]; }));
  }
};

// A task is a row.
struct Rotary {
  Matrix x;
  int head_dim = 0;
  Rotation rotation;

  static constexpr const char* name = "Rotary";
  static constexpr int team_size = 128;
  template <class C>
  using Usual = Types<C>;
  std::array<Matrix, 1> matrices() const { return {x}; }
  bool fits_packs() const { return head_dim % pack_size == 0 && rotation.fits_packs(); }
  int64_t tasks() const { return x.rows; }

  template <class Team, class View>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t row, const View& view) const {
    share_out<View::step>(team, x.columns / head_dim * rotation.pairs, [&](int index) {
      rotation.turn(view, row, index / rotation.pairs * head_dim, index % rotation.pairs);
    });
  }
};

// x = limit x tanh(x / cap). A task is a row, which may end in part of a pack.
struct SoftCap {
  Matrix x;
  float cap = 1, limit = 1;

  static constexpr const char* name = "SoftCap";
  static constexpr int team_size = 512;
  template <class C>
  using Usual = Types<float>;
  std::array<Matrix, 1> matrices() const { return {x}; }
  static bool fits_packs() { return true; }
  int64_t tasks() const { return x.rows; }

  template <class Team, class View>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t row, const View& view) const {
    const auto apply = [&](const auto& in, int column) {
      auto values = in.get(row, column);
      for (float& value : values) value = limit * tanhf(value / cap);
      in.set(row, column, values);
    };
    share_out_row<View::step>(
        team, x.columns, [&](int column) { apply(view, column); }, [&](int column) { apply(AnyView{x}, column); });
  }
};

// A task is a tile, whose sums it adds atomically.
struct ColumnSums {
  Matrix x;
  float* sums = nullptr;

  static constexpr const char* name = "ColumnSums";
  static constexpr int team_size = 32, tile_rows = 32, tile_columns = team_size * pack_size;
  template <class C>
  using Usual = Mixes<Types<C>, Types<float>>;
  std::array<Matrix, 1> matrices() const { return {x}; }
  bool fits_packs() const { return x.columns % pack_size == 0; }
  int64_t tasks() const { return runs_in(x.rows, tile_rows) * runs_in(x.columns, tile_columns); }

  template <class Team, class View>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t tile, const View& view) const {
    constexpr int step = View::step;
    const int64_t across = runs_in(x.columns, tile_columns), top = tile / across * tile_rows,
                  left = tile % across * tile_columns;
    share_out<step>(team, run_length(x.columns, left, tile_columns), [&](int column) {
      Pack<step> total{};
      for (int row = 0; row < run_length(x.rows, top, tile_rows); ++row) {
        const Pack<step> values = view.get(top + row, left + column);
        for_each_lane<step>([&](int lane) { total[lane] += values[lane]; });
      }
      for_each_lane<step>([&](int lane) { team.add(sums + left + column + lane, total[lane]); });
    });
  }
};

// A task is a row of `out`.
struct SumGatheredRows {
  Matrix x, out;
  const int64_t* index = nullptr;  // [out.rows, terms]
  int terms = 0;

  static constexpr const char* name = "SumGatheredRows";
  static constexpr int team_size = 128;
  template <class C>
  using Usual = Types<C, float>;
  std::array<Matrix, 2> matrices() const { return {x, out}; }
  bool fits_packs() const { return out.columns % pack_size == 0; }
  int64_t tasks() const { return out.rows; }

  template <class Team, class From, class To>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t row, const From& from, const To& to) const {
    constexpr int step = From::step;
    share_out<step>(team, out.columns, [&](int column) {
      Pack<step> total{};
      for (int term = 0; term < terms; ++term) {
        const int64_t source = index[row * terms + term];
        if (source < 0) continue;
        const Pack<step> values = from.get(source, column);
        for_each_lane<step>([&](int lane) { total[lane] += values[lane]; });
      }
      to.set(row, column, total);
    });
  }
};

}  // namespace drover::kernels::gpu
