// How the kernels share out their work: parts of matrices, threads and scratch memory.
#pragma once

#include <hwy/aligned_allocator.h>
#include <omp.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <new>

#include "backend/kernels/types.h"

namespace drover::kernels::cpu {

constexpr int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t step) { return divide_up(value, step) * step; }

// Floats in a cache line. Buffers of different threads start on different lines.
constexpr int64_t line_floats = 16;

constexpr int64_t bytes_of(Element element) { return element == Element::f32 ? 4 : 2; }

inline Matrix block_of(const Matrix& matrix, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  const int64_t offset = (row * matrix.stride + column) * bytes_of(matrix.element);
  return {static_cast<std::byte*>(matrix.data) + offset, matrix.element, rows, columns, matrix.stride};
}

inline Matrix float_matrix(const float* data, int64_t rows, int64_t columns, int64_t stride) {
  return {const_cast<float*>(data), Element::f32, rows, columns, stride};
}

// How many threads are worth starting for `count` items that each cost about as much as touching `cost` elements.
inline int threads_for(int64_t count, int64_t cost) {
  constexpr int64_t least_cost_per_thread = 16384;
  if (omp_in_parallel()) return 1;
  const int64_t useful = std::min(count, count * cost / least_cost_per_thread);
  return static_cast<int>(std::clamp<int64_t>(useful, 1, omp_get_max_threads()));
}

// Cuts [0, count) into `parts` even ranges and calls body(part, begin, end) for each, a thread for each part.
// One of the exceptions that they throw is passed on.
template <class Body>
void for_each_part(int parts, int64_t count, const Body& body) {
  if (parts == 1) return body(0, int64_t{0}, count);
  std::exception_ptr failure;
#pragma omp parallel for schedule(static, 1)
  for (int part = 0; part < parts; ++part) {
    try {
      body(part, count * part / parts, count * (part + 1) / parts);
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

// Calls body(row) for each row of `matrix`, over as many threads as pay.
template <class Body>
void for_each_row(const Matrix& matrix, const Body& body) {
  if (matrix.columns == 0) return;
  for_each_part(threads_for(matrix.rows, matrix.columns), matrix.rows, [&](int, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

// Calls body(thread, task) for each task, on whichever thread is free. `body` must not throw.
template <class Body>
void for_each_task(int threads, int64_t tasks, const Body& body) {
  if (threads == 1) {
    for (int64_t task = 0; task < tasks; ++task) body(0, task);
    return;
  }
#pragma omp parallel for schedule(dynamic) num_threads(threads)
  for (int64_t task = 0; task < tasks; ++task) body(omp_get_thread_num(), task);
}

// The same, and each thread then calls finish(thread, task): one at a time, in the order of the tasks.
template <class Body, class Finish>
void for_each_task(int threads, int64_t tasks, const Body& body, const Finish& finish) {
#pragma omp parallel for ordered schedule(dynamic) num_threads(threads)
  for (int64_t task = 0; task < tasks; ++task) {
    body(omp_get_thread_num(), task);
#pragma omp ordered
    finish(omp_get_thread_num(), task);
  }
}

// Memory that only grows, since fresh pages cost more than most kernels do.
class Scratch {
 public:
  // Uninitialised, and valid until the next call.
  float* floats(int64_t count) {
    if (count > capacity_) {
      capacity_ = 0;
      data_.reset();
      data_ = hwy::AllocateAligned<float>(count);
      if (!data_) throw std::bad_alloc();
      capacity_ = count;
    }
    return data_.get();
  }

 private:
  hwy::AlignedFreeUniquePtr<float[]> data_;
  int64_t capacity_ = 0;
};

// The calling thread's scratch, which all kernels share. Take it before a parallel region, and deal out slices.
inline float* scratch(int64_t floats) {
  thread_local Scratch memory;
  return memory.floats(floats);
}

}  // namespace drover::kernels::cpu
