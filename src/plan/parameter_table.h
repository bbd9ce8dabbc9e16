// One row for each tensor of a model. Storage, loading, export, adapters and the optimizer all work from this table.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "families/description.h"
#include "kernels/quantised.h"
#include "plan/mesh.h"

namespace drover {

// A row's index: the handle by which layers ask the store for a weight.
using ParameterId = int64_t;

enum class Role {
  token_embedding,
  position_embedding,
  head,
  scalar_head,
  input_linear,   // Reads the residual stream.
  output_linear,  // Writes to it.
  router,
  bias,
  norm,
  lora_a,
  lora_b,
};

struct Initialiser {
  enum class Kind { constant, normal, uniform };

  Kind kind = Kind::constant;
  float value = 0;  // The constant, the deviation or the bound.
};

// A dimension of the model that tensor-parallel ranks split.
enum class Split { none, query, key_value, mlp, expert, vocabulary };

// `none` stands for the residual stream.
int64_t width_of(const ModelDescription& model, Split split);

// Which tensor-parallel ranks each compute only a part of a parameter's gradient.
enum class PartialGradient { none, all, key_value_sharers };

// Where a rank's part of a parameter lies in the whole.
struct Placement {
  bool is_held = true;              // It is of this pipeline stage, and neither another rank's expert nor borrowed.
  bool is_expert_parallel = false;  // It is sharded and summed only among the ranks with the same experts.
  int64_t whole_rows = 0;
  std::vector<Range> rows;  // Those of the whole that make up the part, in order.
  int64_t first_column = 0;
  PartialGradient partial_gradient = PartialGradient::none;
  Range shared_rows;          // With key_value_sharers: the rows of the part that they have in common, if not all,
  bool leads_sharers = true;  // and whether this rank is the first of them.
  bool is_sharded = false;
  Range own;           // The rows of the part that this rank updates: its shard, or all.
  int64_t copies = 1;  // The ranks that have those same rows,
  int64_t copy = 0;    // and this one's place among them.
};

struct Parameter {
  std::string name;            // As in transformers' and PEFT's state dicts.
  std::vector<int64_t> shape;  // A linear layer's matrix is [out, in].
  Role role = Role::bias;
  int64_t unit = 0;
  Initialiser initialiser;
  bool trainable = true;
  bool transposed_in_files = false;
  std::string tied_name;          // A second name for the same tensor, or empty.
  std::vector<Split> row_splits;  // One for each of the parts that its rows stack; empty if they are not split.
  int64_t row_groups = 1;         // In files, the rows are this many groups, each with its share of every part.
  Split column_split = Split::none;
  bool serves_all_parts = false;  // It is whole on each rank, which uses it for its own part of a split dimension.
  std::optional<int64_t> expert;  // The one that it belongs to.
  bool is_borrowed = false;       // Another model of the run has the same frozen tensor, and lends it.
  bool is_rounded = false;        // LoftQ takes the NF4 values of what the files hold.
  kernels::Quantisation quantisation = kernels::Quantisation::none;
  Placement placement;

  int64_t size() const;
  int64_t row_size() const { return size() / shape[0]; }  // 1 for a vector.
  bool is_quantised() const { return quantisation != kernels::Quantisation::none; }
  // In the store, whose elements are bytes where it is quantised.
  int64_t stored_row_size() const {
    return is_quantised() ? kernels::quantised_row_bytes(quantisation, shape[1]) : row_size();
  }
  int64_t stored_size() const { return shape[0] * stored_row_size(); }
  bool is_matrix() const { return shape.size() == 2; }
  bool is_block_linear() const { return role == Role::input_linear || role == Role::output_linear; }
  bool is_lora() const { return role == Role::lora_a || role == Role::lora_b; }
  bool has_row_per_token() const { return role == Role::token_embedding || role == Role::head; }
  bool is_decayed() const { return is_matrix(); }
  std::vector<int64_t> file_shape() const;
  std::string module() const { return name.substr(0, name.rfind('.')); }
};

// What the LoRA matrices of a table share.
struct LoraScaling {
  float scale = 0;
  float dropout = 0;
};

// A table describes the whole model, or with `share_of` one rank's part of it.
// Unit 0 is the embedding, then come the blocks, and the last is the final norm with the head.
// Matrices that are multiplied as one are neighbours among the matrices, and their biases among the vectors.
class ParameterTable {
 public:
  explicit ParameterTable(const ModelDescription& model);

  const std::vector<Parameter>& rows() const { return rows_; }
  int64_t size() const { return std::ssize(rows_); }
  const Parameter& operator[](ParameterId id) const { return rows_[id]; }
  std::optional<ParameterId> find(const std::string& name) const;  // By either name.
  ParameterId at(const std::string& name) const { return ids_.at(name); }

  int64_t units() const { return units_; }
  int64_t first_trainable_unit() const;  // units() if there is none.
  int64_t count_elements(bool trainable_only) const;
  // Whether the head is the embedding, which is then row 0.
  bool has_tied_head() const { return !rows_.front().tied_name.empty(); }
  const LoraScaling& lora() const { return lora_; }

  void set_trainable(ParameterId id, bool trainable) { rows_[id].trainable = trainable; }
  void set_borrowed(ParameterId id) { rows_[id].is_borrowed = true; }
  void set_rounded(ParameterId id) { rows_[id].is_rounded = true; }
  void quantise(ParameterId id, kernels::Quantisation kind) { rows_[id].quantisation = kind; }
  void set_initialiser(ParameterId id, const Initialiser& initialiser) { rows_[id].initialiser = initialiser; }
  void place(ParameterId id, std::vector<int64_t> shape, Placement placement);
  void untie_head();
  // For a linear layer, the token embedding or the head. The last two must not be tied.
  void add_lora(ParameterId target, int64_t rank, const LoraScaling& scaling);

 private:
  void add(Parameter parameter);
  void add_norm(const ModelDescription& model, const std::string& module, int64_t unit, int64_t width,
                bool serves_all_parts = false);
  void add_block(const ModelDescription& model, int64_t block);

  std::vector<Parameter> rows_;
  std::map<std::string, ParameterId> ids_;
  int64_t units_;
  LoraScaling lora_;
};

std::string lora_a_name(const std::string& module);
std::string lora_b_name(const std::string& module);
// An embedding's A is held as [vocabulary, rank], so that a token has a row, and its B is [width, rank].
std::string lora_embedding_a_name(const std::string& module);
std::string lora_embedding_b_name(const std::string& module);

}  // namespace drover
