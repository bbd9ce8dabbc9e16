// The transport under mpirun and srun.
#include "base/error.h"
#include "base/own_files.h"
#include "comm/host_transport.h"
#include "comm/mpi_library.h"

namespace drover::comm {
namespace {

class MpiTransport final : public HostTransport {
 public:
  MpiTransport() {
    int level = 0;
    mpi().init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
    if (level < MPI_THREAD_SERIALIZED) throw RunError("This MPI library cannot be called from two threads in turn.");
    mpi().comm_rank(mpi().world, &rank_);
    mpi().comm_size(mpi().world, &size_);
    mpi().comm_dup(mpi().world, &notices_);
    find_neighbours();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  std::vector<int64_t> ranks_on_this_host() const override { return {neighbours_.begin(), neighbours_.end()}; }
  size_t largest_message() const override { return size_t{1} << 26; }

  Request send(const void* data, int bytes, int peer, int tag) override {
    return send_on(mpi().world, data, bytes, peer, tag);
  }

  Request receive(void* data, int bytes, int peer, int tag) override {
    MPI_Request request = nullptr;
    mpi().irecv(data, bytes, mpi().byte, peer, tag, mpi().world, &request);
    return request;
  }

  bool is_complete(Request& request) override {
    auto* own = static_cast<MPI_Request>(request);
    int complete = 0;
    mpi().test(&own, &complete, MPI_STATUS_IGNORE);
    if (complete != 0) request = nullptr;
    return complete != 0;
  }

  Request send_notice(const void* data, int bytes, int peer) override {
    return send_on(notices_, data, bytes, peer, 0);
  }

  std::optional<int> take_notice(void* data, int bytes) override {
    int has_one = 0;
    MPI_Status envelope;
    mpi().iprobe(MPI_ANY_SOURCE, 0, notices_, &has_one, &envelope);
    if (has_one == 0) return std::nullopt;
    mpi().recv(data, bytes, mpi().byte, envelope.MPI_SOURCE, 0, notices_, MPI_STATUS_IGNORE);
    return envelope.MPI_SOURCE;
  }

  void finalize() override { mpi().finalize(); }

 private:
  static Request send_on(MPI_Comm communicator, const void* data, int bytes, int peer, int tag) {
    MPI_Request request = nullptr;
    mpi().isend(data, bytes, mpi().byte, peer, tag, communicator, &request);
    return request;
  }

  void find_neighbours() {
    MPI_Comm host = nullptr;
    mpi().comm_split_type(mpi().world, MPI_COMM_TYPE_SHARED, rank_, mpi().no_info, &host);
    int count = 0;
    mpi().comm_size(host, &count);
    neighbours_.resize(count);
    mpi().allgather(&rank_, sizeof rank_, mpi().byte, neighbours_.data(), sizeof rank_, mpi().byte, host);
    mpi().comm_free(&host);
  }

  int rank_ = 0;
  int size_ = 1;
  std::vector<int> neighbours_;
  MPI_Comm notices_ = nullptr;
};

}  // namespace

std::unique_ptr<HostTransport> join_through_mpi() { return std::make_unique<MpiTransport>(); }

std::string mpirun_path() { return package_prefix() ? *package_prefix() / "bin/mpirun" : DROVER_MPIRUN; }

}  // namespace drover::comm
