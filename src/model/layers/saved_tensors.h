// What one unit's forward pass keeps for its backward pass, like autograd's saved tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

namespace drover::model {

// A stack. The backward pass pops in reverse, which frees the tensors.
class SavedTensors {
 public:
  void push(at::Tensor tensor) { tensors_.push_back(std::move(tensor)); }
  at::Tensor pop() { return take_last(tensors_); }
  bool empty() const { return tensors_.empty(); }

  // For a discrete choice, such as top-k experts. A recompute gets the first pass's result, and does not call `choose`.
  template <typename Choose>
  at::Tensor decide_once(const Choose& choose) {
    if (!to_replay_.empty()) return take_last(to_replay_);
    at::Tensor choice = choose();
    if (record_ != nullptr) record_->push(choice);
    return choice;
  }

  // For a first pass that will be recomputed: its choices are pushed onto `record`.
  void record_choices_in(SavedTensors& record) { record_ = &record; }
  // For the recompute: what the stack holds now are those choices.
  void replay_choices() {
    while (!empty()) to_replay_.push_back(pop());
  }

  // For a recompute: inputs that several units read. They are not offloaded, since they stay in memory anyway.
  std::map<std::string, at::Tensor> shared_inputs;

 private:
  static at::Tensor take_last(std::vector<at::Tensor>& tensors) {
    at::Tensor last = std::move(tensors.back());
    tensors.pop_back();
    return last;
  }

  std::vector<at::Tensor> tensors_;
  std::vector<at::Tensor> to_replay_;  // The next one is last.
  SavedTensors* record_ = nullptr;
};

}  // namespace drover::model
