// Marks a function that runs on the host, and on a GPU if nvcc compiles it.
#pragma once

#ifdef __CUDACC__
#define DROVER_ANYWHERE __host__ __device__
#else
#define DROVER_ANYWHERE
#endif
