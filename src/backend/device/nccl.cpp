#include "backend/device/nccl.h"

#include <fmt/format.h>
#ifdef __HIP_PLATFORM_AMD__
#include <rccl/rccl.h>
using StreamHandle = hipStream_t;
#else
#include <nccl.h>
using StreamHandle = cudaStream_t;
#endif

#include "base/error.h"

namespace drover::backend {
namespace {

std::string describe(ncclResult_t result) {
  return fmt::format("NCCL failed: {}. {} NCCL_DEBUG=INFO shows more.", ncclGetErrorString(result),
                     ncclGetLastError(nullptr));
}

void check(ncclResult_t result) {
  if (result != ncclSuccess) throw RunError(describe(result));
}

// It ends only by abort(), since ncclCommDestroy would wait for ranks that may have failed.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(const RuntimeWithNccl& runtime, const std::string& id, int rank, int size)
      : runtime_(runtime), rank_(rank), size_(size) {
    ncclUniqueId unique{};
    id.copy(unique.internal, sizeof unique.internal);
    check(ncclCommInitRank(&handle_, size, unique, rank));
  }

  void start(const std::vector<Collective>& calls) override {
    check(ncclGroupStart());
    for (const Collective& call : calls) check(queue(call));
    check(ncclGroupEnd());
  }

  std::string failure() const override {
    ncclResult_t state = ncclSuccess;
    ncclCommGetAsyncError(handle_, &state);
    return state == ncclSuccess || state == ncclInProgress ? "" : describe(state);
  }

  void abort() noexcept override { ncclCommAbort(handle_); }

 private:
  ncclResult_t queue(const Collective& call) const {
    auto* const data = static_cast<char*>(call.tensor.data_ptr());
    const size_t bytes = call.tensor.nbytes(), floats = call.tensor.numel();
    const ncclDataType_t type = call.tensor.scalar_type() == at::kBFloat16 ? ncclBfloat16 : ncclFloat;
    char* const own = data + bytes / size_ * rank_;
    const int peer = static_cast<int>(call.peer);
    auto* const stream = static_cast<StreamHandle>(runtime_.current_stream());
    switch (call.kind) {
      case Collective::Kind::send:
        return ncclSend(data, bytes, ncclUint8, peer, handle_, stream);
      case Collective::Kind::receive:
        return ncclRecv(data, bytes, ncclUint8, peer, handle_, stream);
      case Collective::Kind::broadcast:
        return ncclBroadcast(data, data, bytes, ncclUint8, peer, handle_, stream);
      case Collective::Kind::reduce:
        return ncclReduce(data, data, floats, type, ncclSum, peer, handle_, stream);
      case Collective::Kind::all_reduce:
        return ncclAllReduce(data, data, floats, type, ncclSum, handle_, stream);
      case Collective::Kind::all_gather:
        return ncclAllGather(own, data, bytes / size_, ncclUint8, handle_, stream);
      case Collective::Kind::reduce_scatter:
        return ncclReduceScatter(data, own, floats / size_, type, ncclSum, handle_, stream);
    }
    return ncclInvalidUsage;
  }

  const RuntimeWithNccl& runtime_;
  size_t rank_, size_;
  ncclComm_t handle_ = nullptr;
};

}  // namespace

std::string RuntimeWithNccl::new_communicator_id() const {
  ncclUniqueId id{};
  check(ncclGetUniqueId(&id));
  return {id.internal, sizeof id.internal};
}

std::unique_ptr<Communicator> RuntimeWithNccl::join(const std::string& id, int rank, int size) const {
  return std::make_unique<NcclCommunicator>(*this, id, rank, size);
}

std::string RuntimeWithNccl::nccl_version() {
  int version = 0;
  check(ncclGetVersion(&version));
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace drover::backend
