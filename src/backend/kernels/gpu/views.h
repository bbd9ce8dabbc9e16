// How a GPU kernel reads and writes its matrices: in packs of fp32 values.
//
// A kernel lists its `matrices()`, and in `Usual<Compute>` the mixes of element types that training gives them. Each
// such mix is compiled on its own, with packs of 8 elements and 16-byte accesses. Any other mix, and any operand that
// is not aligned, takes one more instance, which works an element at a time.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <tuple>

#include "backend/kernels/anywhere.h"
#include "backend/kernels/types.h"

namespace drover::kernels::gpu {

constexpr int pack_size = 8;

template <int step>
using Pack = std::array<float, step>;

// Unrolled, so that packs stay in registers.
template <int count, class Visit>
DROVER_ANYWHERE void for_each_lane(const Visit& visit) {
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
  for (int lane = 0; lane < count; ++lane) visit(lane);
}

// The pack of value(lane).
template <int step, class Value>
DROVER_ANYWHERE Pack<step> pack_of(const Value& value) {
  Pack<step> pack;
  for_each_lane<step>([&](int lane) { pack[lane] = value(lane); });
  return pack;
}

struct alignas(16) Words {
  uint32_t words[4];

  DROVER_ANYWHERE uint8_t byte(int index) const { return static_cast<uint8_t>(words[index / 4] >> index % 4 * 8); }
};

inline bool is_aligned(const void* data) { return reinterpret_cast<uintptr_t>(data) % 16 == 0; }

// A GPU faults on an access that is not aligned, and so do these two on the host.
DROVER_ANYWHERE inline Words load_words(const void* from) {
#ifdef __CUDA_ARCH__
  return *static_cast<const Words*>(from);
#else
  if (reinterpret_cast<uintptr_t>(from) % sizeof(Words) != 0) std::abort();
  Words words;
  std::memcpy(&words, from, sizeof words);
  return words;
#endif
}

DROVER_ANYWHERE inline void store_words(void* to, const Words& words) {
#ifdef __CUDA_ARCH__
  // nvcc splits some plain assignments into four stores.
  __stwb(static_cast<uint4*>(to), make_uint4(words.words[0], words.words[1], words.words[2], words.words[3]));
#else
  if (reinterpret_cast<uintptr_t>(to) % sizeof words != 0) std::abort();
  std::memcpy(to, &words, sizeof words);
#endif
}

template <int step, class Stored>
DROVER_ANYWHERE Pack<step> load(const Stored* from) {
  if constexpr (step == 1) {
    return {static_cast<float>(*from)};
  } else if constexpr (std::is_same_v<Stored, float>) {
    const Words low = load_words(from), high = load_words(from + 4);
    return pack_of<step>(
        [&](int lane) { return std::bit_cast<float>(lane < 4 ? low.words[lane % 4] : high.words[lane % 4]); });
  } else {
    const Words pairs = load_words(from);
    return pack_of<step>([&](int lane) {
      return static_cast<float>(
          Stored(static_cast<uint16_t>(pairs.words[lane / 2] >> lane % 2 * 16), Stored::from_bits()));
    });
  }
}

template <class Stored, size_t step>
DROVER_ANYWHERE void store(Stored* to, const std::array<float, step>& pack) {
  Words words;
  if constexpr (step == 1) {
    *to = pack[0];
  } else if constexpr (std::is_same_v<Stored, float>) {
    for_each_lane<2>([&](int half) {
      for_each_lane<4>([&](int word) { words.words[word] = std::bit_cast<uint32_t>(pack[4 * half + word]); });
      store_words(to + 4 * half, words);
    });
  } else {
    for_each_lane<4>([&](int word) {
      words.words[word] = Stored(pack[2 * word]).x | static_cast<uint32_t>(Stored(pack[2 * word + 1]).x) << 16;
    });
    store_words(to, words);
  }
}

template <class Stored>
struct TypedView {
  static constexpr int step = pack_size;
  Stored* data;
  int64_t stride;

  DROVER_ANYWHERE bool exists() const { return data != nullptr; }
  DROVER_ANYWHERE Pack<step> get(int64_t row, int64_t column) const { return load<step>(data + row * stride + column); }
  DROVER_ANYWHERE void set(int64_t row, int64_t column, const Pack<step>& pack) const {
    store(data + row * stride + column, pack);
  }
};

struct AnyView {
  static constexpr int step = 1;
  Matrix matrix;

  DROVER_ANYWHERE bool exists() const { return matrix.data != nullptr; }
  DROVER_ANYWHERE Pack<1> get(int64_t row, int64_t column) const {
    const int64_t index = row * matrix.stride + column;
    if (matrix.element == Element::bf16) return load<1>(static_cast<const c10::BFloat16*>(matrix.data) + index);
    if (matrix.element == Element::f16) return load<1>(static_cast<const c10::Half*>(matrix.data) + index);
    return load<1>(static_cast<const float*>(matrix.data) + index);
  }
  DROVER_ANYWHERE void set(int64_t row, int64_t column, const Pack<1>& pack) const {
    const int64_t index = row * matrix.stride + column;
    if (matrix.element == Element::bf16) return store(static_cast<c10::BFloat16*>(matrix.data) + index, pack);
    if (matrix.element == Element::f16) return store(static_cast<c10::Half*>(matrix.data) + index, pack);
    store(static_cast<float*>(matrix.data) + index, pack);
  }
};

// The element types of a kernel's matrices, in order.
template <class... Stored>
struct Types {
  // Returns false if the matrices have other types. One without data has any.
  template <class Launch>
  static bool try_launch(const std::array<Matrix, sizeof...(Stored)>& matrices, const Launch& launch) {
    const auto typed = [&](const auto&... each) {
      if (!((each.data == nullptr || each.element == element_of<Stored>) && ...)) return false;
      launch(TypedView<Stored>{static_cast<Stored*>(each.data), each.stride}...);
      return true;
    };
    return std::apply(typed, matrices);
  }

 private:
  template <class One>
  static constexpr Element element_of = std::is_same_v<One, float>       ? Element::f32
                                        : std::is_same_v<One, c10::Half> ? Element::f16
                                                                         : Element::bf16;
};

template <class... Each>
struct Mixes {
  template <class Matrices, class Launch>
  static bool try_launch(const Matrices& matrices, const Launch& launch) {
    return (Each::try_launch(matrices, launch) || ...);
  }
};

// Calls launch(views...) once, with the fastest views that suit `work`. Its `fits_packs()` says whether all that is
// not a matrix's address or stride is a multiple of a pack.
template <class Work, class Launch>
void with_views(const Work& work, const Launch& launch) {
  const auto matrices = work.matrices();
  const bool is_packed = work.fits_packs() && std::ranges::all_of(matrices, [](const Matrix& matrix) {
                           return is_aligned(matrix.data) && (matrix.rows <= 1 || matrix.stride % pack_size == 0);
                         });
  if (is_packed && (Work::template Usual<c10::BFloat16>::try_launch(matrices, launch) ||
                    Work::template Usual<c10::Half>::try_launch(matrices, launch) ||
                    Work::template Usual<float>::try_launch(matrices, launch)))
    return;
  std::apply([&](const auto&... each) { launch(AnyView{each}...); }, matrices);
}

}  // namespace drover::kernels::gpu
