// What a communication library must do for Drover: move tensors between pairs of ranks, in the background.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

namespace drover::comm {

// A contiguous tensor for or from one rank. Both sides name the same size.
struct P2pOp {
  int64_t peer = 0;
  at::Tensor tensor;
  bool adds = false;  // It is fp32, and is added to the receiver's tensor, in the order of the list. Both sides set
                      // this. Not on GPUs.
  int tag = 0;        // Pairs it with its other side; a Group fills it in.
};

class Transfer {
 public:
  virtual ~Transfer() = default;

  // Also for those that it follows. Only then does it let go of its tensors.
  virtual void wait() = 0;
};

class Transport {
 public:
  virtual ~Transport() = default;

  // It begins once `after`, if there is one, has ended. Peers are ranks of the job.
  virtual std::shared_ptr<Transfer> start(std::vector<P2pOp> sends, std::vector<P2pOp> receives,
                                          std::shared_ptr<Transfer> after) = 0;
};

// What a wait throws when the rank that it needs has ended. That rank's failure is the one to report.
class AnotherRankEnded : public std::exception {
 public:
  const char* what() const noexcept override { return "Another rank ended."; }
};

}  // namespace drover::comm
