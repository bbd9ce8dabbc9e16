// A model as plain data. A family fills this in; nothing else knows one family from another.
#pragma once

#include "model/layers/layer.h"
#include "model/layers/norm.h"

namespace drover::model {

// hidden_states + dropout(post_norm(layer(norm(hidden_states))))
struct SublayerSpec {
  NormSpec norm;
  LayerSpec layer;
  std::optional<NormSpec> post_norm;

  bool operator==(const SublayerSpec&) const = default;
};

struct BlockSpec {
  std::vector<SublayerSpec> sublayers;
  // The sublayers then all read the block's input, and their sum has one dropout. They have no post_norm, and their
  // norms may have one name.
  bool is_parallel = false;
  float dropout = 0;

  bool operator==(const BlockSpec&) const = default;
};

// Module names as in transformers.
struct ModuleNames {
  std::string embedding;
  std::string position_embedding;  // Empty unless positions are learned.
  std::string blocks;
  std::string head = "lm_head";
  std::string step_head = "score";  // What a process reward model has in its place.

  std::string optional_prefix;       // Files saved without the head lack it.
  std::vector<std::string> buffers;  // Endings of tensors in older files that are not weights.
};

struct ModelSpec {
  std::string family;
  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t max_positions = 0;  // A hard limit only where positions are learned.
  ModuleNames names;
  LinearStyle linears;  // Its initialiser is also that of the embeddings and the head.

  float embedding_scale = 1;
  std::optional<NormSpec> embedding_norm;
  float embedding_dropout = 0;
  std::optional<int64_t> padding_token;  // Its row gets no gradient from the lookup, as in torch.nn.Embedding.

  std::vector<BlockSpec> blocks;

  NormSpec final_norm;
  bool tied_head = false;
  float logit_soft_cap = 0;       // Logits become cap x tanh(logit / cap); 0 for none.
  bool scalar_head = false;       // It gives a token one number, a reward or a value, in place of logits.
  bool classifies_steps = false;  // The scalar head has a bias, and two numbers: the logits of wrong and right.
  float head_dropout = 0;

  Qat qat;

  bool has_learned_positions() const { return !names.position_embedding.empty(); }
  // A scale of fake quantisation needs a whole row.
  bool allows_tensor_parallel() const { return !qat.is_on(); }
  Capabilities capabilities() const;
  std::vector<NamedTensorSpec> named_tensors() const;  // The hidden states first.

  // Its layers of one kind, in order.
  template <typename Spec>
  std::vector<const Spec*> layers() const {
    std::vector<const Spec*> found;
    for (const BlockSpec& block : blocks) {
      for (const SublayerSpec& sublayer : block.sublayers) {
        if (const Spec* spec = sublayer.layer.as<Spec>()) found.push_back(spec);
      }
    }
    return found;
  }
};

}  // namespace drover::model
