// The backward pass of a linear recurrence. A task is one head of one document. It first runs forward for the state at
// each chunk's start, so that nothing has to be saved.
#include <numeric>
#include <utility>

#include "backend/kernels/cpu/scan_chunk.h"

namespace drover::kernels::cpu {
namespace {

// The gradients of the logarithms of a chunk's decays. That of `between` is in a tile.
struct DecayGradients {
  PerToken from_start{}, to_end{};
  float whole = 0;
};

class BackwardWorker {
 public:
  BackwardWorker(const Scan& scan, int64_t longest, TileArena& arena)
      : chunk_(scan, arena),
        key_dim_(scan.key_dim),
        value_dim_(chunk_.value_dim),
        q_grad_(arena.take(longest, key_dim_)),
        k_grad_(arena.take(longest, key_dim_)),
        starts_(arena.take(divide_up(longest, scan_chunk) * key_dim_, value_dim_)),
        updates_(arena.take(longest, value_dim_)),
        state_grad_(arena.take(key_dim_, value_dim_)),
        transposed_state_(arena.take(value_dim_, key_dim_)),
        transposed_updates_(arena.take(value_dim_, scan_chunk)),
        incoming_(arena.take(scan_chunk, value_dim_)),
        updates_grad_(arena.take(scan_chunk, value_dim_)),
        erased_(arena.take(scan_chunk, key_dim_)),
        pairs_grad_(arena.take(scan_chunk, scan_chunk)),
        row_sums_(arena.take(1, key_dim_)) {}

  void run(int64_t start, int64_t end, int64_t head, const Matrix& out_grad, const ScanGradients& gradients) {
    const int64_t chunks = divide_up(end - start, scan_chunk);
    const auto load = [&](int64_t index) {
      chunk_.load(start + index * scan_chunk, end, head);
      return std::pair(starts_.some_rows(index * key_dim_, key_dim_),
                       updates_.some_rows(index * scan_chunk, chunk_.size));
    };
    fill_with_zeros(starts_.some_rows(0, key_dim_));
    for (int64_t index = 0; index < chunks; ++index) {
      const auto [state, updates] = load(index);
      chunk_.find_updates(state, updates);
      if (index + 1 < chunks) chunk_.advance(state, updates, state.some_rows(key_dim_, key_dim_));
    }
    fill_with_zeros(state_grad_);
    skip_grad_ = 0;
    for (int64_t index = chunks - 1; index >= 0; --index) {
      const auto [state, updates] = load(index);
      const int64_t size = chunk_.size, first = start + index * scan_chunk;
      incoming_.rows = updates_grad_.rows = erased_.rows = size;
      pairs_grad_ = pairs_grad_.corner(size, size);
      copy_tile(block_of(out_grad, first, size, head * value_dim_, value_dim_), incoming_.matrix());
      const Tile q_grad = q_grad_.some_rows(first - start, size), k_grad = k_grad_.some_rows(first - start, size);
      through_output(state, updates, q_grad, k_grad);
      through_updates(k_grad);
      write_chunk(first, head, gradients);
    }
  }

  // Heads that share a key head add up their gradients in `sums`, which has the queries' rows and then the keys'.
  void finish(int64_t start, int64_t end, int64_t head, const Tile& sums, const ScanGradients& gradients) const {
    const int64_t length = end - start, in_group = head % chunk_.group;
    for (int64_t first = 0; const auto& [own, all] : {std::pair(q_grad_, gradients.q), {k_grad_, gradients.k}}) {
      const Tile sum = sums.some_rows(std::exchange(first, length), length);
      add_tile(own.some_rows(0, length), 1, in_group == 0 ? 0 : 1, sum);
      if (in_group == chunk_.group - 1)
        copy_tile(sum.matrix(), block_of(all, start, length, head / chunk_.group * key_dim_, key_dim_));
    }
    if (gradients.skip != nullptr) gradients.skip[head] += static_cast<float>(skip_grad_);
  }

 private:
  // From the gradients of the output and of the state after the chunk, with the updates taken as given.
  void through_output(const Tile& state, const Tile& updates, const Tile& q_grad, const Tile& k_grad) {
    decays_ = {};
    log_decay_grad_ = {};
    chunk_.find_scores();
    multiply(chunk_.k, state_grad_, updates_grad_);
    add_scaled_rows(updates_grad_, chunk_.to_end(), 0, updates_grad_);
    add_transposed_product(chunk_.scores, incoming_, updates_grad_);

    multiply(updates, transpose(state_grad_, transposed_state_), k_grad);
    add_scaled_rows(k_grad, chunk_.to_end(), 0, k_grad);
    add_row_dots(chunk_.k, k_grad, decays_.to_end.data());
    multiply(incoming_, transpose(state, transposed_state_), q_grad);
    add_scaled_rows(q_grad, chunk_.from_start.data(), 0, q_grad);
    add_row_dots(chunk_.q, q_grad, decays_.from_start.data());
    fill_with_zeros(row_sums_);
    add_row_dots(state, state_grad_, row_sums_.data);
    decays_.whole = chunk_.whole() * std::reduce(row_sums_.data, row_sums_.data + key_dim_);

    transposed_updates_ = transpose(updates, transposed_updates_);
    multiply(incoming_, transposed_updates_, pairs_grad_);
    through_pairs(chunk_.scores);
    multiply(pairs_grad_, chunk_.k, q_grad, 1);
    add_transposed_product(pairs_grad_, chunk_.q, k_grad);

    add_tile(state_grad_, chunk_.whole(), 0, state_grad_);
    add_scaled_rows(incoming_, chunk_.from_start.data(), 0, chunk_.values);
    add_transposed_product(chunk_.q, chunk_.values, state_grad_);
  }

  // Turns `pairs_grad_` from the gradient of `decayed` into that of its product before the decay.
  void through_pairs(const Tile& decayed) {
    for (int64_t later = 1; later < chunk_.size; ++later) {
      float sum = 0;
      for (int64_t token = 1; token <= later; ++token) {
        sum += pairs_grad_[later][token - 1] * decayed[later][token - 1];
        log_decay_grad_[token] += sum;
      }
    }
    multiply_elements(pairs_grad_, chunk_.between);
  }

  // Leaves the gradient of `v` in the chunk's `values`.
  void through_updates(const Tile& k_grad) {
    const Tile& v_grad = chunk_.values;
    const int64_t size = chunk_.size;
    const bool is_delta_rule = chunk_.scan.is_delta_rule;
    if (is_delta_rule) chunk_.find_overlaps();
    for (int64_t token = size - 1; token >= 0; --token) {
      const Tile own = updates_grad_.some_rows(token, 1);
      if (const int64_t later = size - 1 - token; is_delta_rule && later > 0) {
        const Tile column{chunk_.overlaps[token + 1] + token, later, 1, chunk_.overlaps.stride};
        add_transposed_product(column, v_grad.some_rows(token + 1, later), own, -1);
      }
      add_tile(own, chunk_.beta[token], 0, v_grad.some_rows(token, 1));
    }
    beta_grad_ = {};
    add_row_dots(updates_grad_, chunk_.v, beta_grad_.data());
    if (!is_delta_rule) return;

    PerToken along_key{}, factors{};
    multiply(updates_grad_, transposed_state_, erased_);
    add_row_dots(chunk_.k, erased_, along_key.data());
    multiply(updates_grad_, transposed_updates_, pairs_grad_);
    for (int64_t token = 0; token < size; ++token) {
      factors[token] = -chunk_.beta[token] * chunk_.from_start[token];
      decays_.from_start[token] += factors[token] * along_key[token];
      float* const row = pairs_grad_[token];
      beta_grad_[token] -= chunk_.from_start[token] * along_key[token] +
                           std::inner_product(row, row + token, chunk_.overlaps[token], 0.0F);
      for (int64_t other = 0; other < size; ++other) row[other] = other < token ? -chunk_.beta[token] * row[other] : 0;
    }
    through_pairs(chunk_.overlaps);
    add_scaled_rows(erased_, factors.data(), 1, k_grad);
    multiply(pairs_grad_, chunk_.k, k_grad, 1);
    add_transposed_product(pairs_grad_, chunk_.k, k_grad);
    add_scaled_rows(updates_grad_, factors.data(), 0, updates_grad_);
    add_transposed_product(chunk_.k, updates_grad_, state_grad_);
  }

  void write_chunk(int64_t first, int64_t head, const ScanGradients& gradients) {
    const Scan& scan = chunk_.scan;
    const int64_t size = chunk_.size;
    if (scan.skip != nullptr) {
      PerToken dots{};
      add_row_dots(incoming_, chunk_.v, dots.data());
      skip_grad_ += std::reduce(dots.begin(), dots.end());
      add_tile(incoming_, scan.skip[head], 1, chunk_.values);
    }
    copy_tile(chunk_.values.matrix(), block_of(gradients.v, first, size, head * value_dim_, value_dim_));
    // A token's decay is a factor of every decay that reaches over it.
    std::inclusive_scan(decays_.from_start.rbegin(), decays_.from_start.rend(), decays_.from_start.rbegin());
    float before = decays_.whole;
    for (int64_t token = 0; token < size; ++token) {
      const int64_t place = (first + token) * scan.heads + head;
      gradients.log_decay[place] = log_decay_grad_[token] + decays_.from_start[token] + before;
      before += decays_.to_end[token];
      gradients.beta[place] = beta_grad_[token];
    }
  }

  ScanChunk chunk_;
  int64_t key_dim_, value_dim_;
  Tile q_grad_, k_grad_, starts_, updates_;  // For the whole document.
  Tile state_grad_, transposed_state_, transposed_updates_, incoming_, updates_grad_, erased_, pairs_grad_, row_sums_;
  DecayGradients decays_;
  PerToken log_decay_grad_{}, beta_grad_{};
  double skip_grad_ = 0;
};

}  // namespace

void scan_backward(const Scan& scan, const Matrix& out_grad, const ScanGradients& gradients) {
  if (out_grad.rows == 0 || out_grad.columns == 0) return;
  const std::span<const int32_t> starts = scan.document_starts;
  int64_t longest = 0;
  for (size_t next = 1; next < starts.size(); ++next)
    longest = std::max<int64_t>(longest, starts[next] - starts[next - 1]);
  const int64_t tasks = (std::ssize(starts) - 1) * scan.heads;
  const int threads = threads_for(tasks, out_grad.rows * out_grad.columns * scan.key_dim / tasks);
  std::vector<BackwardWorker> workers = scan_workers<BackwardWorker>(threads, scan, longest);
  thread_local Scratch memory;
  TileArena counter;
  Tile sums = counter.take(2 * longest, scan.key_dim);
  sums.data = memory.floats(counter.floats());
  for_each_task(
      threads, tasks,
      [&](int thread, int64_t task) {
        workers[thread].run(starts[task / scan.heads], starts[task / scan.heads + 1], task % scan.heads, out_grad,
                            gradients);
      },
      [&](int thread, int64_t task) {
        workers[thread].finish(starts[task / scan.heads], starts[task / scan.heads + 1], task % scan.heads, sums,
                               gradients);
      });
}

}  // namespace drover::kernels::cpu
