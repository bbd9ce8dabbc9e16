// How the ranks of a job find each other, and pass messages between their hosts' memory. One thread calls it at a time.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "comm/launch_environment.h"

namespace drover::comm {

// Throws RunError if the way to the others is lost.
class HostTransport {
 public:
  using Request = void*;

  virtual ~HostTransport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual std::vector<int64_t> ranks_on_this_host() const = 0;
  virtual size_t largest_message() const = 0;

  // Messages between two ranks with one tag arrive in order. The memory is kept until the request is complete.
  virtual Request send(const void* data, int bytes, int peer, int tag) = 0;
  virtual Request receive(void* data, int bytes, int peer, int tag) = 0;
  virtual bool is_complete(Request& request) = 0;  // Sets it to null once it is.

  // Notices travel apart from the rest, and are taken from any rank. Returns the sender, if one has come.
  virtual Request send_notice(const void* data, int bytes, int peer) = 0;
  virtual std::optional<int> take_notice(void* data, int bytes) = 0;

  // Only after a job in which all ranks succeeded.
  virtual void finalize() {}
};

// Both wait for all ranks.
std::unique_ptr<HostTransport> join_through_mpi();
std::unique_ptr<HostTransport> join_through_store(const LaunchEnvironment& launch);

// The mpirun of the library that the first one loads. Both throw InputError in a build without MPI.
std::string mpirun_path();

}  // namespace drover::comm
