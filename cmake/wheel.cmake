# Installs the wheel's native files: a prefix that runs from any folder, given glibc and the libraries of PyTorch.

# For a PyTorch without CUDA. The linker finds its gpu_runtime() first, and so needs nothing of CUDA's.
add_executable(drover-cpu src/backend/device/without_gpu.cpp)
set_target_properties(drover-cpu PROPERTIES DROVER_WITHOUT_GPU ON)
target_link_libraries(drover-cpu PRIVATE drover_cli drover_api)
target_link_options(drover-cpu PRIVATE LINKER:--as-needed)
set_target_properties(drover_shared PROPERTIES EXCLUDE_FROM_ALL ON)

install(TARGETS drover drover-cpu RUNTIME DESTINATION bin)
install(TARGETS drover_arrow LIBRARY DESTINATION lib/drover)
install(FILES src/train/report/drover_wandb.py DESTINATION lib/drover)
install(FILES python/drover/functions.py DESTINATION lib/drover RENAME drover_functions.py)
install(FILES python/drover/tools.py DESTINATION lib/drover RENAME drover_tools.py)
install(DIRECTORY ${DROVER_WHEEL_PARTS}/mpi/ DESTINATION . USE_SOURCE_PERMISSIONS
        REGEX "/mpi/(include|lib/python[0-9.]*|lib/libmpi.so|share/(doc|man))$" EXCLUDE)

# The launcher compares this with the installed PyTorch.
file(READ ${DROVER_TORCH}/version.py facts)
string(REGEX MATCH "__version__ = '([^']*)'.*\ncuda[^\n]* = '([^']*)'" facts "${facts}")
file(WRITE ${PROJECT_BINARY_DIR}/torch.json "{\"version\": \"${CMAKE_MATCH_1}\", \"cuda\": \"${CMAKE_MATCH_2}\"}\n")
install(FILES ${PROJECT_BINARY_DIR}/torch.json DESTINATION .)
file(WRITE ${PROJECT_BINARY_DIR}/packaged "This file tells Drover to use the MPI of this folder.\n")
install(FILES ${PROJECT_BINARY_DIR}/packaged DESTINATION lib/drover)

install(CODE "execute_process(COMMAND \"${CMAKE_PREFIX_PATH}/bin/python\" \"${PROJECT_SOURCE_DIR}/scripts/carry_libraries.py\"
                                      \"\${CMAKE_INSTALL_PREFIX}\" \"${CMAKE_PREFIX_PATH}\" \"${DROVER_WHEEL_PARTS}\"
                              COMMAND_ERROR_IS_FATAL ANY)")
