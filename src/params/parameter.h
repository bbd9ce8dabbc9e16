// What a layer declares about one of its tensors, and what a run then decides about it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/kernels/quantised.h"
#include "comm/held_by.h"
#include "params/dimension.h"

namespace drover::params {

// An index in the table: the handle by which layers ask for a weight.
using ParameterId = int64_t;

// What LoRA, quantisation and Muon choose by.
enum class Role {
  token_embedding,
  position_embedding,
  head_bias,
  head,
  scalar_head,
  linear,  // The matrix of a linear layer in a block.
  bias,
  lora_a,
  lora_b,
  magnitude,   // DoRA's length of each row of a linear layer.
  token_rows,  // Trained in place of some rows of the token embedding or the head.
  other,
};

struct Initialiser {
  // `fan_in` is torch.nn.Linear's: uniform within 1 / sqrt(inputs). The table turns it into `uniform`.
  // The last three are for recurrent layers: the logarithm of a uniform number up to the value; that of the element's
  // index, from 1; and the inverse softplus of a time step that is log-uniform between a hundredth of the value and it.
  enum class Kind { constant, normal, uniform, fan_in, log_of_uniform, log_of_index, time_step };

  Kind kind = Kind::constant;
  float value = 0;  // The constant, the standard deviation or the bound.

  static Initialiser normal(float stddev) { return {Kind::normal, stddev}; }
  bool operator==(const Initialiser&) const = default;
};

struct Policy {
  bool is_in_compute_type = false;  // Layers get it in bf16 where the run uses that. Otherwise it is always fp32.
  bool decays = false;
  bool is_sharded = false;              // By ZeRO and FSDP, unless `partition_rules` say otherwise.
  bool is_buffer = false;               // It is loaded and saved, and never trained.
  bool is_one_matrix_for_muon = false;  // Otherwise Muon orthogonalises each of its row parts alone.
  bool is_exported_in_fp32 = false;
  bool takes_lora = true;  // Of a linear layer: whether PEFT could load an adapter on its module.

  static Policy matrix() { return {.is_in_compute_type = true, .decays = true, .is_sharded = true}; }
};

// How the parameter lies in a model's files. checkpoint/loading/file_mapping.h applies it in both directions.
struct FileMapping {
  // A tensor that holds several matrices one after another, such as those of all experts.
  struct Stack {
    std::string name;
    std::vector<int64_t> shape;
    int64_t first_row = 0;       // With all dimensions but the last flattened.
    bool is_written = false;     // Unless the base model's files have the parameter under its own name.
    std::string name_in_memory;  // In transformers, which is what an adapter goes by.
  };

  bool transposed = false;  // GPT-2's Conv1D is [in, out].
  int64_t row_groups = 1;   // The rows are interleaved: this many groups, each with its share of every row part.
  std::optional<Stack> stack;
  std::string name;        // In the base model's files, if it has another there.
  bool is_scalar = false;  // One number, which files hold without dimensions.
};

// Parameters of which each token uses only some, and which expert-parallel ranks divide among themselves.
struct ExpertPlace {
  int64_t index = 0;
  int64_t count = 0;
  int64_t per_token = 0;
};

// Which tensor-parallel ranks each compute only a part of a parameter's gradient.
enum class PartialGradient { none, all, kv_replicas };

// Where a rank's part of a parameter lies in the whole.
struct Placement {
  bool is_held = true;  // It is of this pipeline stage, and neither another rank's nor another model's.
  comm::HeldBy held_by = comm::HeldBy::all;
  int64_t whole_rows = 0;
  std::vector<Range> rows;  // Those of the whole that make up the part, in order.
  int64_t first_column = 0;
  PartialGradient partial_gradient = PartialGradient::none;
  Range shared_rows;              // With kv_replicas: the rows of the part that they have in common, if not all,
  bool leads_kv_replicas = true;  // and whether this rank is the first of them.
  bool is_sharded = false;
  Range own;           // The rows of the part that this rank updates: its shard, or all.
  int64_t copies = 1;  // The ranks that have those same rows,
  int64_t copy = 0;    // and this one's place among them.
};

// A row is one index of the first dimension.
struct Parameter {
  // Declared by its layer.
  std::string name;            // As in transformers' and PEFT's state dicts.
  std::vector<int64_t> shape;  // A linear layer's matrix is [out, in].
  Role role = Role::other;
  Initialiser initialiser;
  Policy policy;
  FileMapping file;
  // Tensor parallelism. With neither of the first two, each rank has the whole.
  std::vector<Dimension> row_parts;   // One for each part that its rows stack, such as Q, K and V. KV heads come last.
  std::optional<Dimension> columns;   // Of a matrix.
  bool has_partial_gradient = false;  // It is whole, and each rank applies it to its own part of a split dimension.
  bool is_on_residual = false;  // The same with sequence parallelism, where each rank applies it to its own tokens.
  std::optional<ExpertPlace> expert;
  std::string tied_name;  // A second name for the same tensor, or empty.
  int64_t unit = 0;
  std::string adapted_stack;  // Of a LoRA matrix that serves all matrices of a stack: that stack's name in memory.

  // Decided by the run.
  bool trainable = true;
  double rate_factor = 1;       // Its learning rate, as a multiple of the optimizer's.
  float lora_scale = 0;         // Of LoRA's A: what its product with B is multiplied by.
  std::vector<int64_t> tokens;  // Of token rows: the id of each.
  bool is_shared = false;       // Another model of the run has the same frozen tensor, and this one uses that.
  bool is_rounded = false;      // LoftQ takes the NF4 values of what the files hold.
  kernels::Quantisation quantisation = kernels::Quantisation::none;
  Placement placement;

  int64_t size() const { return shape[0] * row_size(); }
  int64_t row_size() const {  // 1 for a vector.
    int64_t elements = 1;
    for (size_t dimension = 1; dimension < shape.size(); ++dimension) elements *= shape[dimension];
    return elements;
  }
  bool is_quantised() const { return quantisation != kernels::Quantisation::none; }
  // In the store, whose elements are bytes where it is quantised.
  int64_t stored_row_size() const {
    return is_quantised() ? kernels::quantised_row_bytes(quantisation, shape[1]) : row_size();
  }
  int64_t stored_size() const { return shape[0] * stored_row_size(); }
  bool is_matrix() const { return shape.size() == 2; }
  bool is_block_linear() const { return role == Role::linear; }
  bool is_lora() const { return role == Role::lora_a || role == Role::lora_b; }
  bool is_of_adapter() const { return is_lora() || role == Role::magnitude || role == Role::token_rows; }
  bool has_row_per_token() const {
    return role == Role::token_embedding || role == Role::head || role == Role::head_bias;
  }
  std::vector<int64_t> file_shape() const {
    if (file.is_scalar) return {};
    return file.transposed ? std::vector(shape.rbegin(), shape.rend()) : shape;
  }
  std::string module() const { return name.substr(0, name.rfind('.')); }
};

}  // namespace drover::params
