// NCCL, or RCCL, which has the same calls.
#pragma once

#include "backend/device/gpu.h"

namespace drover::backend {

class RuntimeWithNccl : public GpuRuntime {
 public:
  std::string new_communicator_id() const override;
  std::unique_ptr<Communicator> join(const std::string& id, int rank, int size) const override;

  virtual void* current_stream() const = 0;

 protected:
  static std::string nccl_version();
};

}  // namespace drover::backend
