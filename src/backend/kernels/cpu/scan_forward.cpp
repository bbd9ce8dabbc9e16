// The forward pass of a linear recurrence. A task is one head of one document, whose state stays in the thread's cache.
#include "backend/kernels/cpu/scan_chunk.h"

namespace drover::kernels::cpu {
namespace {

class ForwardWorker {
 public:
  ForwardWorker(const Scan& scan, TileArena& arena)
      : chunk_(scan, arena),
        state_(arena.take(scan.key_dim, chunk_.value_dim)),
        updates_(arena.take(scan_chunk, chunk_.value_dim)) {}

  // `kept` is null, or the head's state.
  void run(int64_t start, int64_t end, int64_t head, float* kept, const Matrix& out) {
    const Matrix stored = float_matrix(kept, state_.rows, state_.columns, state_.columns);
    kept != nullptr ? copy_tile(stored, state_.matrix()) : fill_with_zeros(state_);
    for (int64_t first = start; first < end; first += scan_chunk) {
      chunk_.load(first, end, head);
      const Tile updates = updates_.some_rows(0, chunk_.size), &result = chunk_.values;
      chunk_.find_updates(state_, updates);
      chunk_.find_scores();
      multiply(chunk_.q, state_, result);
      add_scaled_rows(result, chunk_.from_start.data(), 0, result);
      multiply(chunk_.scores, updates, result, 1);
      if (chunk_.scan.skip != nullptr) add_tile(chunk_.v, chunk_.scan.skip[head], 1, result);
      copy_tile(result.matrix(), block_of(out, first, chunk_.size, head * result.columns, result.columns));
      chunk_.advance(state_, updates, state_);
    }
    if (kept != nullptr) copy_tile(state_.matrix(), stored);
  }

 private:
  ScanChunk chunk_;
  Tile state_, updates_;
};

}  // namespace

void scan_forward(const Scan& scan, float* states, const Matrix& out) {
  if (out.rows == 0 || out.columns == 0) return;
  const int64_t tasks = (std::ssize(scan.document_starts) - 1) * scan.heads;
  const int64_t state_floats = scan.key_dim * out.columns / scan.heads;
  const int threads = threads_for(tasks, out.rows * out.columns * scan.key_dim / tasks);
  std::vector<ForwardWorker> workers = scan_workers<ForwardWorker>(threads, scan);
  for_each_task(threads, tasks, [&](int thread, int64_t task) {
    const int64_t document = task / scan.heads;
    workers[thread].run(scan.document_starts[document], scan.document_starts[document + 1], task % scan.heads,
                        states != nullptr ? states + task * state_floats : nullptr, out);
  });
}

}  // namespace drover::kernels::cpu
