if(DROVER_WITH_MPI)
  drover_library(WITHOUT without_mpi.cpp PUBLIC drover_backend_device PRIVATE ${CMAKE_DL_LIBS})
  set_source_files_properties(
    mpi_library.cpp mpi_transport.cpp
    PROPERTIES INCLUDE_DIRECTORIES "${MPI_C_INCLUDE_DIRS}" COMPILE_DEFINITIONS
               "OMPI_SKIP_MPICXX;DROVER_MPIRUN=\"${MPIEXEC_EXECUTABLE}\";DROVER_MPI_LIBRARY=\"${MPI_mpi_LIBRARY}\"")

  # Ranks need the mpirun of the library that they load, so it stands beside the program.
  file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  file(CREATE_LINK ${MPIEXEC_EXECUTABLE} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/mpirun SYMBOLIC)
else()
  drover_library(WITHOUT mpi_library.cpp mpi_transport.cpp PUBLIC drover_backend_device)
endif()
