// The calls that Drover makes to Open MPI. The library is loaded only for a job of several ranks, since loading it
// takes up to half a second on some processors.
#pragma once

#include <mpi.h>

namespace drover::comm {

class MpiLibrary {
  void* find(const char* name) const;  // Throws RunError.
  template <typename Pointer>
  Pointer symbol(const char* name) const {
    return reinterpret_cast<Pointer>(find(name));
  }

 public:
  decltype(&MPI_Init_thread) init_thread = symbol<decltype(init_thread)>("MPI_Init_thread");
  decltype(&MPI_Finalize) finalize = symbol<decltype(finalize)>("MPI_Finalize");
  decltype(&MPI_Comm_rank) comm_rank = symbol<decltype(comm_rank)>("MPI_Comm_rank");
  decltype(&MPI_Comm_size) comm_size = symbol<decltype(comm_size)>("MPI_Comm_size");
  decltype(&MPI_Comm_dup) comm_dup = symbol<decltype(comm_dup)>("MPI_Comm_dup");
  decltype(&MPI_Comm_split_type) comm_split_type = symbol<decltype(comm_split_type)>("MPI_Comm_split_type");
  decltype(&MPI_Comm_free) comm_free = symbol<decltype(comm_free)>("MPI_Comm_free");
  decltype(&MPI_Allgather) allgather = symbol<decltype(allgather)>("MPI_Allgather");
  decltype(&MPI_Isend) isend = symbol<decltype(isend)>("MPI_Isend");
  decltype(&MPI_Irecv) irecv = symbol<decltype(irecv)>("MPI_Irecv");
  decltype(&MPI_Recv) recv = symbol<decltype(recv)>("MPI_Recv");
  decltype(&MPI_Iprobe) iprobe = symbol<decltype(iprobe)>("MPI_Iprobe");
  decltype(&MPI_Test) test = symbol<decltype(test)>("MPI_Test");

  // What the header's macros stand for.
  MPI_Comm world = symbol<MPI_Comm>("ompi_mpi_comm_world");
  MPI_Datatype byte = symbol<MPI_Datatype>("ompi_mpi_byte");
  MPI_Info no_info = symbol<MPI_Info>("ompi_mpi_info_null");
};

const MpiLibrary& mpi();

}  // namespace drover::comm
