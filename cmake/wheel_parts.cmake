# Points the build at the Python packages in DROVER_WHEEL_PARTS, which have no CMake packages.
set(DROVER_TORCH ${DROVER_WHEEL_PARTS}/torch)

foreach(package Arrow Parquet)
  string(TOLOWER ${package} name)
  file(GLOB library ${DROVER_WHEEL_PARTS}/pyarrow/lib${name}.so.*)
  add_library(${package}::${name}_shared SHARED IMPORTED)
  set_target_properties(${package}::${name}_shared PROPERTIES
                        IMPORTED_LOCATION ${library} INTERFACE_INCLUDE_DIRECTORIES ${DROVER_WHEEL_PARTS}/pyarrow/include)
endforeach()

set(MPI_C_INCLUDE_DIRS ${DROVER_WHEEL_PARTS}/mpi/include)
set(MPI_mpi_LIBRARY ${DROVER_WHEEL_PARTS}/mpi/lib/libmpi.so.40)
set(MPIEXEC_EXECUTABLE ${DROVER_WHEEL_PARTS}/mpi/bin/mpirun)
