// A model of two blocks around the layers under test, and the ways to run it.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include <future>

#include "backend/ops/cpu_operations.h"
#include "engine/engine.h"
#include "model/layers/decode_cache.h"
#include "model/layers/mlp.h"
#include "plan/memory_walk.h"
#include "support/counting_allocator.h"
#include "support/thread_ranks.h"

namespace drover::plan {

inline at::Tensor random_tensor(at::IntArrayRef shape, std::string_view name, float stddev) {
  at::Tensor tensor = at::empty(shape);
  const RandomStream stream(1, name);
  for (uint64_t index = 0; float& value : std::span(tensor.data_ptr<float>(), tensor.numel()))
    value = stddev * static_cast<float>(stream.normal(index++));
  return tensor;
}

// Each document is one sequence.
inline data::MicroBatch batch_of(const std::vector<std::vector<data::TokenId>>& documents) {
  data::MicroBatch batch{.document_starts = {0}};
  for (const std::vector<data::TokenId>& document : documents) {
    for (int32_t position = 0; const data::TokenId id : document) {
      batch.ids.push_back(id);
      batch.positions.push_back(position++);
    }
    batch.document_starts.push_back(static_cast<int32_t>(batch.ids.size()));
    batch.sequence_ends.push_back(batch.document_starts.back());
  }
  return batch;
}

class LayerBench {
 public:
  static constexpr int64_t hidden_size = 48, vocab_size = 23;

  struct Result {
    at::Tensor output;                         // The last block's, for each token.
    std::vector<at::Tensor> gradients;         // Of each whole parameter.
    std::vector<double> planned_over_counted;  // Each rank's peak bytes.
  };

  explicit LayerBench(const std::vector<model::LayerSpec>& layers)
      : model_(model_around(layers)), table_(model::declare_parameters(model_)) {
    testing::CountingAllocator::of_this_thread();
    for (const params::Parameter& parameter : table_.parameters())
      weights_.push_back(random_tensor(parameter.shape, parameter.name, parameter.shape.size() > 1 ? 0.2F : 1.0F));
  }

  const model::ModelSpec& model() const { return model_; }
  const params::ParameterTable& table() const { return table_; }

  // The loss is the sum of the output times this. Shared prefixes take no part, so that sharing them changes nothing.
  static at::Tensor output_gradient(const data::MicroBatch& batch) {
    at::Tensor gradient = random_tensor({std::ssize(batch.ids), hidden_size}, "loss", 1);
    for (size_t document = 0; document < batch.repeated.size(); ++document)
      gradient.narrow(0, batch.document_starts[document], batch.repeated[document]).zero_();
    return gradient;
  }

  // The layers' forward passes on the reference kernels, and PyTorch's backward pass.
  Result by_autograd(data::MicroBatch batch) const {
    const at::Tensor gradient = output_gradient(batch);
    batch.repeated.clear();
    const params::LocalShard whole = params::local_shard(table_, std::vector<bool>(table_.size()), {}, {0, 0, 0, 0, 0});
    const Leaves leaves(weights_, whole.table);
    const Differentiable operations;
    const comm::Ranks alone;
    const model::Decoder decoder(model_, table_, operations, leaves, alone);
    const model::ForwardContext context = decoder.make_context(batch, std::nullopt);
    model::SavedTensors saved;
    for (int64_t unit = 0; unit < table_.head_unit(); ++unit) decoder.unit(unit).forward(context, saved);
    const at::Tensor output = context.named->values.at(model::hidden_states);
    output.backward(gradient);
    Result result{output.detach()};
    for (const at::Tensor& leaf : leaves.all)
      result.gradients.push_back(leaf.grad().defined() ? leaf.grad() : leaf.detach().mul(0));
    return result;
  }

  // A training step's schedule on the fused kernels. Data-parallel ranks all take the batch.
  Result by_engine(const data::MicroBatch& batch, const comm::Mesh& mesh = {}, int64_t recomputed_blocks = 0) const {
    Result result{at::full({std::ssize(batch.ids), hidden_size}, NAN), {}, std::vector<double>(mesh.ranks())};
    for (const at::Tensor& weight : weights_) result.gradients.push_back(at::full(weight.sizes(), NAN));
    const at::Tensor gradient = output_gradient(batch).div(mesh.data_ranks());
    testing::Mailboxes mailboxes;
    std::vector<std::future<void>> threads;
    threads.reserve(mesh.ranks());
    for (int64_t index = 0; index < mesh.ranks(); ++index) {
      threads.push_back(std::async(std::launch::async, [&, index] {
        Rank rank(*this, mailboxes, mesh, index);
        result.planned_over_counted[index] = rank.train(batch, recomputed_blocks, gradient, result.output);
        for (const params::Chunk& chunk : params::all_chunks(rank.shard.table)) {
          if (chunk.is_in_charge) rank.part_of(result.gradients, chunk).copy_(rank.store.read_gradient(chunk));
        }
      }));
    }
    for (std::future<void>& thread : threads) thread.get();
    return result;
  }

  // The output of each of `passes`, which share one cache.
  std::vector<at::Tensor> by_decoding(const std::vector<std::pair<data::MicroBatch, model::DecodeCache::Step>>& passes,
                                      int64_t sequences) const {
    testing::Mailboxes mailboxes;
    Rank rank(*this, mailboxes, {}, 0);
    model::DecodeCache cache(*rank.operations, 0, sequences);
    std::vector<at::Tensor> outputs;
    for (const auto& [batch, step] : passes) {
      Probe probe({}, outputs.emplace_back(at::empty({std::ssize(batch.ids), hidden_size})));
      cache.begin(step);
      rank.engine.run(engine::evaluation_schedule(rank.shard, 1), {&batch, 1}, std::nullopt, probe, &cache);
    }
    return outputs;
  }

 private:
  static model::ModelSpec model_around(const std::vector<model::LayerSpec>& layers) {
    const model::NormSpec norm{.epsilon = 1e-3F};
    model::ModelSpec model{.vocab_size = vocab_size,
                           .hidden_size = hidden_size,
                           .names = {.embedding = "embedding", .blocks = "blocks"},
                           .final_norm = norm.named("norm")};
    const model::MlpSpec small{.intermediate_size = 5, .input_names = {"gate", "up"}, .output_name = "down"};
    for (const model::LayerSpec& layer : {layers.front(), layers.back()})
      model.blocks.push_back({{{norm.named("first_norm"), layer}, {norm.named("second_norm"), small}}});
    return model;
  }

  struct Leaves final : params::Weights {
    Leaves(const std::vector<at::Tensor>& weights, const params::ParameterTable& placed) : table(placed) {
      for (const at::Tensor& weight : weights) all.push_back(weight.clone().set_requires_grad(true));
    }
    at::TensorOptions compute_options() const override { return at::TensorOptions(at::kCPU).dtype(at::kFloat); }
    at::Tensor stacked_weight(const std::vector<params::ParameterId>& ids) const override {
      std::vector<at::Tensor> parts;
      for (const params::ParameterId id : ids) {
        for (const Range& rows : table[id].placement.rows) parts.push_back(all[id].narrow(0, rows.first, rows.count));
      }
      return at::cat(parts);
    }
    at::Tensor stacked_gradient(const std::vector<params::ParameterId>& /*ids*/) const override { return {}; }
    at::Tensor batched(int64_t count, const std::function<at::Tensor(int64_t)>& matrix) const override {
      std::vector<at::Tensor> each(count);
      for (int64_t index = 0; index < count; ++index) each[index] = matrix(index).unsqueeze(0);
      return at::cat(each);
    }

    const params::ParameterTable& table;
    std::vector<at::Tensor> all;
  };

  // Attention's reference kernel overwrites what autograd saves. This is the textbook one.
  struct Differentiable final : ops::Operations {
    void attention_forward(const ops::Attention& attention, const at::Tensor& out,
                           const at::Tensor& log_sum_exp) const override {
      const int64_t tokens = out.size(0), group = attention.q.size(1) / attention.k.size(1);
      const auto by_head = [&](const at::Tensor& x, int64_t copies) {
        return x.unflatten(1, {-1, attention.head_dim}).repeat_interleave(copies, 1).transpose(0, 1);
      };
      const at::Tensor mask = at::full({tokens, tokens}, -INFINITY);
      for (int64_t start = 0; const int32_t end : attention.document_starts) {
        for (int64_t query = start; query < end; ++query)
          mask[query]
              .slice(0, attention.window > 0 ? std::max(start, query + 1 - attention.window) : start, query + 1)
              .zero_();
        start = end;
      }
      at::Tensor scores = by_head(attention.q, 1).matmul(by_head(attention.k, group).mT()).mul(attention.scale);
      if (attention.cap > 0) scores = scores.div(attention.cap).tanh().mul(attention.cap);
      log_sum_exp.copy_(scores.add(mask).logsumexp(2).t());
      out.copy_(scores.add(mask).softmax(2).matmul(by_head(attention.v, group)).transpose(0, 1).flatten(1));
    }
  };

  // Stands for the head: it copies the last block's output, and answers with a fixed gradient.
  struct Probe final : engine::LossFunction {
    Probe(at::Tensor given_gradient, at::Tensor given_output)
        : gradient(std::move(given_gradient)), output(std::move(given_output)) {}

    at::Tensor add_loss(const model::ForwardContext& context, const data::MicroBatch& /*batch*/, const at::Tensor& x,
                        bool with_gradient) override {
      if (context.prefixes.are_used()) {
        output.copy_(x.index_select(0, context.prefixes.expand));
        return gradient.index_select(0, context.prefixes.distinct);
      }
      const auto own = [&](const at::Tensor& all) { return all.narrow(0, context.tokens.first, context.tokens.count); };
      if (context.ranks.tensor.leads() && context.ranks.experts.leads()) own(output).copy_(x);
      return with_gradient ? own(gradient).clone() : at::Tensor();
    }

    at::Tensor gradient, output;
  };

  struct Rank {
    Rank(const LayerBench& bench, testing::Mailboxes& mailboxes, const comm::Mesh& mesh, int64_t index)
        : model(bench.model_),
          transport(mailboxes, index),
          shard(
              params::local_shard(bench.table_, std::vector<bool>(bench.table_.size()), mesh, mesh.coordinates(index))),
          ranks(testing::ranks_on_one_axis(transport, mesh, index,
                                           params::kv_replicas(bench.table_, mesh.size.tensor, shard.at.tensor))),
          store(shard, ranks, {.optimizer = config::OptimizerKind::sgd}),
          decoder(model, shard.table, *operations, store, ranks),
          engine(decoder, store, nullptr, bench.job_) {
      at::set_num_threads(1);
      for (const params::Chunk& chunk : params::all_chunks(shard.table))
        store.assign(chunk, part_of(bench.weights_, chunk));
    }

    at::Tensor part_of(const std::vector<at::Tensor>& whole, const params::Chunk& chunk) const {
      const at::Tensor rows = whole[chunk.id].narrow(0, chunk.whole_row, chunk.rows);
      const params::Parameter& own = shard.table[chunk.id];
      return rows.dim() == 1 ? rows : rows.flatten(1).narrow(1, own.placement.first_column, own.row_size());
    }

    // Returns the planned peak over the counted one.
    double train(const data::MicroBatch& batch, int64_t recomputed_blocks, const at::Tensor& gradient,
                 const at::Tensor& output) {
      const Choices choices{.recomputed_blocks = recomputed_blocks, .mesh = shard.mesh};
      const engine::Schedule schedule = planned_training(shard, choices, 1);
      const int64_t tokens = std::ssize(batch.ids), shared = std::reduce(batch.repeated.begin(), batch.repeated.end());
      params::LocalShard planned = shard;
      planned.at.replicate = 0;
      ActivationBytes bytes = DryRun(model, planned, {}, true)
                                  .activation_bytes({.tokens = tokens,
                                                     .longest_document = tokens / std::ssize(batch.sequence_ends),
                                                     .sequences = std::ssize(batch.sequence_ends),
                                                     .distinct_tokens = shared > 0 ? tokens - shared : 0});
      bytes.units.back() = {.backward = bytes.hidden_states};
      const std::vector<UnitStore> stored(shard.table.units());
      MemoryWalk walk({}, stored, choices);
      walk.follow(schedule, bytes);

      testing::CountingAllocator::Counts& counts = *testing::CountingAllocator::of_this_thread();
      counts.fill = 0xFF;
      const int64_t before = counts.peak = counts.live;
      Probe probe(gradient, output);
      engine.run(schedule, {&batch, 1}, std::nullopt, probe);
      return static_cast<double>(walk.peak().total()) / static_cast<double>(counts.peak - before);
    }

    const model::ModelSpec& model;
    testing::ThreadTransport transport;
    params::LocalShard shard;
    comm::Ranks ranks;
    std::unique_ptr<ops::Operations> operations = ops::make_cpu_operations();
    params::Store store;
    model::Decoder decoder;
    engine::Engine engine;
  };

  model::ModelSpec model_;
  params::ParameterTable table_;
  std::vector<at::Tensor> weights_;
  comm::Job job_;
};

}  // namespace drover::plan
