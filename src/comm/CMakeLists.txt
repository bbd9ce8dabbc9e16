drover_library(comm PUBLIC drover_plan torch PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(drover_comm SYSTEM PRIVATE ${MPI_C_INCLUDE_DIRS})
target_compile_definitions(drover_comm PRIVATE OMPI_SKIP_MPICXX DROVER_MPIRUN="${MPIEXEC_EXECUTABLE}"
                                               DROVER_MPI_LIBRARY="${MPI_mpi_LIBRARY}")

# Ranks need the mpirun of the library that they load, so it stands beside the program.
file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
file(CREATE_LINK ${MPIEXEC_EXECUTABLE} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/mpirun SYMBOLIC)
