# What is installed keeps the paths of the libraries that it was built with. scripts/package.sh then changes those.
include(CMakePackageConfigHelpers)

set(modules)
if(DROVER_WITH_ARROW)
  set(modules drover_arrow)
  install(TARGETS drover_arrow LIBRARY DESTINATION lib/drover)
endif()
# CMake pads a search path that it must rewrite later with empty entries, which the loader takes for the current folder.
set_target_properties(drover drover_shared ${modules} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
if(DROVER_WITH_MPI)
  install(FILES ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/mpirun DESTINATION lib/drover)
endif()
install(TARGETS drover RUNTIME DESTINATION bin)
install(TARGETS drover_shared EXPORT drover LIBRARY DESTINATION lib)
install(DIRECTORY include/drover DESTINATION include)
install(FILES src/train/report/drover_wandb.py DESTINATION lib/drover)
install(FILES python/drover/functions.py DESTINATION lib/drover RENAME drover_functions.py)
install(FILES python/drover/tools.py DESTINATION lib/drover RENAME drover_tools.py)
install(FILES LICENSE README.md DESTINATION share/doc/drover)
install(DIRECTORY docs examples DESTINATION share/doc/drover USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)

install(EXPORT drover NAMESPACE drover:: FILE droverConfig.cmake DESTINATION lib/cmake/drover)
write_basic_package_version_file(droverConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/droverConfigVersion.cmake DESTINATION lib/cmake/drover)

foreach(shell bash fish)
  install(CODE "execute_process(COMMAND \"$<TARGET_FILE:drover>\" completion ${shell} COMMAND_ERROR_IS_FATAL ANY
                                OUTPUT_FILE \"${PROJECT_BINARY_DIR}/completion.${shell}\")")
endforeach()
install(FILES ${PROJECT_BINARY_DIR}/completion.bash DESTINATION share/bash-completion/completions RENAME drover)
install(FILES ${PROJECT_BINARY_DIR}/completion.fish DESTINATION share/fish/vendor_completions.d RENAME drover.fish)
